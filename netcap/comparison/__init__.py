"""Compares two models: which tensor of one is which of the other, and how far they lie apart."""
