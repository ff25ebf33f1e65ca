"""Sums and norms of non-negative numbers that are held as natural logarithms."""

from __future__ import annotations

import numpy as np

from netcap.weights.tensors import Array

# From this exponent on, an ℓp norm equals the maximum to the precision of float64.
ALMOST_INFINITE = 1e15


@np.errstate(divide="ignore")
def log_abs(values: Array | float) -> Array:
    return np.asarray(np.log(np.abs(values)))


def peak(logs: Array, axis: int | None = None) -> Array:
    """The largest logarithm, or 0 where all the numbers are 0, so that it can always be subtracted."""
    largest = logs.max(axis=axis, keepdims=True)
    return np.where(largest > -np.inf, largest, 0.0)


def log_sum(logs: Array, axis: int | None = None) -> Array:
    largest = peak(logs, axis)
    return np.squeeze(log_abs(np.exp(logs - largest).sum(axis=axis, keepdims=True)) + largest, axis)


def log_norm(logs: Array, p: float, axis: int | None = None, counts: Array | float = 1.0) -> Array:
    """The ℓp norm, where each number occurs `counts` times."""
    if p >= ALMOST_INFINITE:
        return np.asarray(logs.max(axis=axis))
    return log_sum(p * logs + np.log(counts), axis) / p


def log_hypot(first: Array, second: Array, p: float) -> Array:
    """The ℓp norm of each pair."""
    if p >= ALMOST_INFINITE:
        return np.asarray(np.maximum(first, second))
    return np.asarray(np.logaddexp(first, second) if p == 1 else np.logaddexp(p * first, p * second) / p)
