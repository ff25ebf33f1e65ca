"""Finds the known activation that a formula computes, whatever its spelling."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from netcap.graph import activations
from netcap.graph.activations import ActivationFunction
from netcap.loaders.onnx.normalize.activations.formulas import GRID, TOLERANCE, Formula
from netcap.weights.tensors import Array

_FAR = 1e30
# With a larger one, the grid would no longer cover the function's own bends.
_LARGEST_SCALE = 1e4
# Beyond this, exp(-x) is 0 beside 1, and exp(x) is still a float.
_SATURATED = 500.0
_FLOAT32_ROUNDING = 2.0**-24
# The errors with which netcap computes an activation: relative, and absolute.
_OWN_ERROR, _UNDERFLOW = 2.0**-47, 1e-300
# A slope may leave the function's range of slopes by this many times the tolerance of the values.
_SLOPE_TOLERANCES = 4
_SWISHES = (activations.Gelu(), activations.GeluTanh(), activations.Silu(), activations.Mish(), activations.HardSwish())
# PyTorch's and Keras 3's, and ONNX's default, which Keras 2 has.
_HARD_SIGMOIDS = [activations.HardSigmoid(np.array(alpha), np.array(0.5)) for alpha in (1 / 6, 0.2)]
# With coarse constants, values alone cannot tell the two forms of GELU from each other, or from a scaled SiLU.
_TELLTALES = {"gelu": "Erf", "gelu_tanh": "Tanh"}


@dataclass(frozen=True)
class Match:
    """A known activation with scales: after · function(before · x)."""

    function: ActivationFunction
    before: float = 1.0
    after: float = 1.0
    # If not, the formula only comes close to it, and may be far steeper in places.
    is_exact: bool = True

    @property
    def is_scaled(self) -> bool:
        return (self.before, self.after) != (1, 1)


@np.errstate(all="ignore")
def find_match(formula: Formula, tolerance: float) -> Match | None:
    """The activation that the formula computes, if any. The tolerance allows for rounded constants."""
    values = formula(GRID)
    for allowed in dict.fromkeys([TOLERANCE, tolerance]):
        for match in _candidates(formula):
            telltale = _TELLTALES.get(match.function.kind) if allowed > TOLERANCE else None
            if (telltale and telltale not in formula.operators) or not _fits(match, formula, GRID, values, allowed):
                continue
            points = formula.fine_grid()
            if points is None:
                return None
            if _fits_closely(match, formula, points, allowed):
                return match
    return None


def _fits(
    match: Match, formula: Formula, x: Array, values: Array, tolerance: float, noise: Array | None = None
) -> bool:
    """Without the noise of the values, this is only a quick first test."""
    if not all(1 / _LARGEST_SCALE <= scale <= _LARGEST_SCALE for scale in (match.before, match.after)):
        return False
    expected, distance = match.function(match.before * x), np.abs(match.before * x)
    size = np.abs(expected)
    # Straight pieces have no unit of their own, so an error that is small beside 1 may still be another function.
    if not isinstance(match.function, activations.Rectifier | activations.Clip):
        # Where the function passes through 0, large weights after it would show an error of any fixed size.
        shrinks = noise is not None and match.function(np.zeros(())) == 0
        size = np.maximum(size, min(1.0, 1 / match.after) * (np.minimum(distance, 1.0) if shrinks else 1.0))
    if tolerance > TOLERANCE and match.function in _SWISHES:
        # With a rounded constant, a factor such as 0.996 + erf(x) never reaches 0.
        size = np.maximum(size, distance)
    allowed = tolerance * size + (0.0 if noise is None else noise / match.after)
    wrong = ~(np.abs(values / match.after - expected) <= allowed)
    return wrong.mean() < 0.5 and bool(formula.overflows(x[wrong]).all())


def _fits_closely(match: Match, formula: Formula, x: Array, tolerance: float) -> bool:
    """Close values do not make close slopes: a step may be low and yet steep. The points must rise."""
    values, noise = formula(x), formula.noise(x)
    if not _fits(match, formula, x, values, tolerance, noise):
        return False
    # A jump that float32 rounds away, as at the threshold of PyTorch's softplus, is none.
    blur = noise + _FLOAT32_ROUNDING * np.abs(values)
    rise, width = np.diff(values), np.diff(x) * match.before * match.after
    slack = blur[:-1] + blur[1:] + _SLOPE_TOLERANCES * tolerance * match.function.largest_slope * width
    least, largest = match.function.slopes
    return not ((rise < least * width - slack) | (rise > largest * width + slack))[np.isfinite(rise)].any()


@np.errstate(all="ignore")
def is_exact(match: Match, formula: Formula, precision: float) -> bool:
    """Whether each value and each slope is the match's, but for this relative change in its argument and result.

    A tolerance of any fixed size would hide a step where the function is flat, as tanh is far from 0.
    """
    x = formula.fine_grid()
    if x is None:
        return False
    z, values = match.before * x, formula(x) / match.after
    exact, *moved = (match.function(z * factor) for factor in (1, 1 - precision, 1 + precision))
    noise = formula.noise(x) / match.after + _OWN_ERROR * np.abs(exact) + _UNDERFLOW
    if isinstance(match.function, activations.Softplus):
        # PyTorch's becomes x above a threshold, and so jumps by the rest of the tail.
        noise += np.where(np.exp(-z) < precision * z, np.exp(-z), 0.0)

    def agrees(of: Callable[[Array], Array], slack: Array) -> bool:
        errors = np.abs(of(values - exact))
        allowed = slack + sum(np.abs(of(each - exact)) + precision * np.abs(of(each)) for each in moved)
        return not (errors > allowed)[np.isfinite(errors)].any()

    return agrees(np.asarray, noise) and agrees(np.diff, noise[:-1] + noise[1:])


def _candidates(formula: Formula) -> Iterator[Match]:
    """Those without scales come first. Parameters are read off a few values; `_fits` then checks all the others."""

    def at(x: float) -> np.float64:
        return np.float64(formula(np.array(x)))

    for function in (*_SWISHES, *_HARD_SIGMOIDS, activations.Softplus(), activations.Sigmoid(), activations.Tanh()):
        yield Match(function)
    for function in (activations.Relu(), activations.Abs(), activations.Elu(np.array(1.0))):
        yield Match(function)
    far = _FAR if np.isfinite(at(_FAR)) else _SATURATED
    slope, floor, ceiling = at(far) / far, at(-far), at(far)
    if floor < ceiling:
        low, high = -math.inf if floor == -far else floor, math.inf if ceiling == far else ceiling
        if math.isfinite(low) or math.isfinite(high):
            yield Match(activations.clip(low, high))
    if slope > 0 and abs(floor / ceiling + 1) > TOLERANCE:
        leak = -floor / ceiling
        plain = {0.0: activations.Relu(), -1.0: activations.Abs()}.get(float(leak)) or activations.LeakyRelu(
            np.array(leak)
        )
        yield Match(plain, after=float(slope))
    if floor < 0 < slope:
        yield from _exponential_units(float(slope), float(-floor), formula)

    yield Match(activations.Softplus(), float(slope * math.log(2) / at(0)), float(at(0) / math.log(2)))
    for function in _SWISHES:
        # At the minimum, a small error in the position hardly changes the value, so this converges at once.
        turn = float(function.turning_points[0])
        before = turn / GRID[np.argmin(np.nan_to_num(formula(GRID), nan=math.inf))]
        for _ in range(3):
            after = at(turn / before) / function(np.array(turn))
            before = slope / after
        yield Match(function, float(before), float(after))


def _exponential_units(slope: float, depth: float, formula: Formula) -> Iterator[Match]:
    """The function is slope · x above 0, and depth · (exp(rate · x) - 1) below."""
    yield Match(activations.Elu(np.array(depth)))
    yield Match(activations.Celu(np.array(depth)))
    yield Match(activations.Selu(np.array(depth / slope), np.array(slope)))
    x = -depth / slope / 2
    rate = np.log1p(formula(np.array(x)) / depth) / x
    yield Match(activations.Elu(np.asarray(depth * rate / slope)), float(rate), float(slope / rate))
