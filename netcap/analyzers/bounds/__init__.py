"""Bounds on the Rademacher complexity."""
