"""Writes limits that models known to be good pass with room to spare, each with its reason."""
