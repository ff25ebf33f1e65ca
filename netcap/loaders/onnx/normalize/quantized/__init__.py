"""Reads a quantized model as the float network that it approximates, with its roundings kept for runs on data."""
