"""For each activation, two lines that enclose it on an interval."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from netcap.graph.activations import ActivationFunction, Rectifier, Slopes
from netcap.relaxation.intervals import Intervals
from netcap.weights.tensors import Array


class Line(NamedTuple):
    slope: Array
    # Its value at the centre of the interval.
    height: Array


def enclosing_lines(function: ActivationFunction, x: Intervals, y: Intervals, slopes: Slopes) -> tuple[Line, Line]:
    """A line below the function on x and one above, up to the rounding of float64.

    y holds its values there, and `slopes` its slopes.
    """
    low, high = x.centre - x.radius, x.centre + x.radius
    at_low, at_high = function(low), function(high)
    chord = Line(slope_between(at_low, at_high, x.radius), (at_low + at_high) / 2)
    if isinstance(function, Rectifier):
        tangent, convex = Line(function.derivative(x.centre), function(x.centre)), function.slope_below_zero <= 1
        if convex.all():
            return tangent, chord
        return line_where(convex, tangent, chord), line_where(convex, chord, tangent)
    # Both bound the distance from the chord: the first for any function with these slopes, the second if smooth.
    gap = (slopes[1] - slopes[0]) * x.radius / 2
    smooth = np.all([(kink <= low) | (kink >= high) for kink in function.kinks], axis=0)
    gap = np.where(smooth, np.minimum(gap, function.curvature * x.radius**2 / 2), gap)
    below, above = (
        line_where(gap < y.radius, Line(chord.slope, chord.height + side * gap), horizontal(y.centre + side * y.radius))
        for side in (-1, 1)
    )
    return below, above


def slope_between(at_low: Array, at_high: Array, radius: Array) -> Array:
    return np.asarray(np.divide(at_high - at_low, 2 * radius, out=np.zeros(radius.shape), where=radius > 0))


def horizontal(height: Array) -> Line:
    return Line(np.zeros(()), height)


def line_where(condition: Array, first: Line, second: Line) -> Line:
    return Line(np.where(condition, first.slope, second.slope), np.where(condition, first.height, second.height))
