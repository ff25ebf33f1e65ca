"""Examples from a user, and passes of a graph over them."""
