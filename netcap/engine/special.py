"""Special functions that numpy lacks, right to the precision of float64."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from netcap.weights.tensors import Array

# Beyond this reach, the normal distribution function is within 1e-18 of 0 or 1.
_REACH = 9
_POINTS_PER_UNIT = 128
_TERMS = 6


def softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(0.0, x))


def logistic(x: Array) -> Array:
    return np.asarray(np.exp(-softplus(-x)))


def normal_density(x: Array) -> Array:
    return np.asarray(np.exp(-x * x / 2) / math.sqrt(2 * math.pi))


@cache
def _taylor_coefficients() -> list[Array]:
    """Of the normal distribution function, around each point of a grid."""
    points = np.arange(-_REACH * _POINTS_PER_UNIT, _REACH * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    derivatives = [np.array([math.erfc(-point / math.sqrt(2)) / 2 for point in points]), normal_density(points)]
    for order in range(2, _TERMS):
        derivatives.append(-points * derivatives[-1] - (order - 2) * derivatives[-2])
    return [derivative / math.factorial(order) for order, derivative in enumerate(derivatives)]


def normal_cdf(x: Array) -> Array:
    """With an absolute error below 1e-15. Calling math.erf on each entry takes ten times as long."""
    within = np.clip(x, -_REACH, _REACH)
    nearest = np.rint(np.nan_to_num(within) * _POINTS_PER_UNIT)
    index, distance = nearest.astype(np.intp) + _REACH * _POINTS_PER_UNIT, within - nearest / _POINTS_PER_UNIT
    total = np.zeros(np.shape(x))
    for coefficients in reversed(_taylor_coefficients()):
        total = total * distance + coefficients[index]
    return np.where(x < -_REACH, 0.0, total)
