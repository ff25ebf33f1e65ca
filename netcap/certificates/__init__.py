"""Bounds on the true error of a classifier."""
