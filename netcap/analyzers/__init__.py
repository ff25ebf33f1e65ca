"""Computes a model's measures and bounds, and puts them into a report."""
