"""Which tensors are layers of units, their levels, and whether they form a chain."""
