"""Bounds on all values of a network whose inputs and parameters lie in intervals: interval arithmetic forward, and
linear bounds on the way back (Zhang et al. 2018)."""
