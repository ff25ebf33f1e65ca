"""The graph of primitives, and the walks through it."""
