"""Turns steep points into two inputs whose slope can be checked by running the network on them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netcap.analyzers.sensitivity.lower.function import Function, Norm
from netcap.analyzers.sensitivity.lower.search import Points
from netcap.weights.tensors import Array

# Distances between the two, as parts of the box. Of those that are about equally steep, the longest is taken.
_DISTANCES = 4.0 ** -np.arange(22)
_ABOUT_EQUAL = 0.99
# A pair that only float64 can confirm is taken if the others have less than this part of its slope.
_WORTH_CONFIRMING = 0.9


@dataclass(frozen=True)
class _Precision:
    """A pair counts if rounding every tensor to so many bits moves its outputs by only this part of their distance."""

    bits: int
    tolerance: float


_SINGLE, _DOUBLE = _Precision(22, 2e-3), _Precision(44, 1e-4)


@dataclass(frozen=True)
class Witness:
    # Two rows, in float64.
    pair: Array
    slope: float
    needs_float64: bool


def witness_near(function: Function, norm: Norm, points: Points, box: tuple[float, float], whole: bool) -> Witness:
    """`whole` says that the model takes whole numbers."""
    usual = _steepest_pair(function, norm, points, box, np.int64 if whole else np.float32)
    if usual.slope >= _WORTH_CONFIRMING * points.slopes[0]:
        return usual
    fine = _steepest_pair(function, norm, points, box, np.float64)
    return usual if usual.slope >= _WORTH_CONFIRMING * fine.slope else fine


def _steepest_pair(function: Function, norm: Norm, points: Points, box: tuple[float, float], dtype: type) -> Witness:
    precision = _DOUBLE if dtype is np.float64 else _SINGLE

    def better(best: Witness, pair: Array) -> Witness:
        values = function(pair)
        rise = np.diff(values, axis=0)
        slope = float(norm.slopes(rise, np.diff(pair, axis=0))[0])
        if _ABOUT_EQUAL * slope <= best.slope:
            return best
        noise = norm.of(function(pair, precision.bits) - values).sum()
        return Witness(pair, slope, precision is _DOUBLE) if noise <= precision.tolerance * norm.of(rise)[0] else best

    corners = _representable(np.repeat(np.array(box)[:, None], function.input.size, axis=1), box, dtype)
    best = better(Witness(corners, 0.0, False), corners)
    for x, direction, steepest in zip(points.x, points.directions, points.slopes, strict=True):
        unit = direction / (np.abs(direction).max() or 1.0)
        for distance in _DISTANCES:
            reach = distance * (box[1] / 2 - box[0] / 2) * unit
            centre = np.clip(x, box[0] + np.abs(reach), box[1] - np.abs(reach))
            pair = _representable(np.array([centre - reach, centre + reach]), box, dtype)
            if best.slope >= _ABOUT_EQUAL * steepest or (pair[0] == pair[1]).all():
                break
            best = better(best, pair)
    return best


def _representable(x: Array, box: tuple[float, float], dtype: type) -> Array:
    """The nearest numbers of this type inside the box, as float64."""
    if dtype is np.int64:
        return np.clip(np.round(x), np.ceil(box[0]), np.floor(box[1])) + 0.0
    narrow: Array = np.clip(x, *box).astype(dtype)
    outside = np.abs(narrow.astype(np.float64)) > box[1]
    return np.where(outside, np.nextafter(narrow, np.zeros_like(narrow)), narrow).astype(np.float64)
