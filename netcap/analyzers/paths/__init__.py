"""Compares two networks by the products of the weights along their paths."""
