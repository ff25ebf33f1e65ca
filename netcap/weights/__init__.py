"""Stored tensors as lazy handles, and matrices that are read in tiles."""
