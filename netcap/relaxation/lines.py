"""For each activation, two lines that enclose it on an interval."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from netcap.graph import activations
from netcap.graph.activations import ActivationFunction, Rectifier
from netcap.relaxation.intervals import Intervals
from netcap.weights.tensors import Array


class Line(NamedTuple):
    slope: Array
    # Its value at the centre of the interval.
    height: Array


class Bending(NamedTuple):
    # Away from the kinks, the second derivative is never larger in absolute value.
    curvature: Array | float
    kinks: tuple[Array | float, ...] = ()


_RECTIFIERS = (activations.Relu, activations.Abs, activations.LeakyRelu, activations.PRelu)
_BENDING: dict[type[ActivationFunction], Callable[[Any], Bending]] = {
    activations.Clip: lambda clip: Bending(0.0, (clip.low, clip.high)),
    activations.Tanh: lambda _: Bending(0.77),
    activations.Sigmoid: lambda _: Bending(0.0963),
    activations.Elu: lambda elu: Bending(np.abs(elu.alpha), (0.0,)),
    activations.Selu: lambda selu: Bending(np.abs(selu.gain * selu.alpha), (0.0,)),
    activations.Celu: lambda celu: Bending(1 / np.abs(celu.alpha)),
    activations.Softplus: lambda _: Bending(0.25),
    activations.HardSigmoid: lambda hard: Bending(0.0, (-hard.beta / hard.alpha, (1 - hard.beta) / hard.alpha)),
    activations.HardSwish: lambda _: Bending(1 / 3, (-3.0, 3.0)),
    activations.Gelu: lambda _: Bending(0.8),
    activations.GeluTanh: lambda _: Bending(0.8),
    activations.Silu: lambda _: Bending(0.5),
    activations.Mish: lambda _: Bending(0.65),
}
# All that have a rule. A subclass of one of them has none.
FUNCTIONS: tuple[type[ActivationFunction], ...] = (*_RECTIFIERS, *_BENDING)


def enclosing_lines(function: ActivationFunction, x: Intervals, y: Intervals) -> tuple[Line, Line]:
    """One below the function on x and one above, up to the rounding of float64. y holds its values there."""
    low, high = x.centre - x.radius, x.centre + x.radius
    at_low, at_high = function(low), function(high)
    chord = Line(slope_between(at_low, at_high, x.radius), (at_low + at_high) / 2)
    if type(function) in _RECTIFIERS:
        assert isinstance(function, Rectifier)
        tangent, convex = Line(function.derivative(x.centre), function(x.centre)), function.slope_below_zero <= 1
        if convex.all():
            return tangent, chord
        return either(convex, tangent, chord), either(convex, chord, tangent)
    curvature, kinks = _BENDING[type(function)](function)
    # Both bound the distance from the chord: the first for any function with these slopes, the second if smooth.
    gap = (function.slopes[1] - function.slopes[0]) * x.radius / 2
    smooth = np.all([(kink <= low) | (kink >= high) for kink in kinks], axis=0)
    gap = np.where(smooth, np.minimum(gap, curvature * x.radius**2 / 2), gap)
    below, above = (
        either(gap < y.radius, Line(chord.slope, chord.height + side * gap), flat(y.centre + side * y.radius))
        for side in (-1, 1)
    )
    return below, above


def slope_between(at_low: Array, at_high: Array, radius: Array) -> Array:
    return np.asarray(np.divide(at_high - at_low, 2 * radius, out=np.zeros(radius.shape), where=radius > 0))


def flat(height: Array) -> Line:
    return Line(np.zeros(()), height)


def either(condition: Array, first: Line, second: Line) -> Line:
    return Line(np.where(condition, first.slope, second.slope), np.where(condition, first.height, second.height))
