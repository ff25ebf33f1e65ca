"""The steps that compute each entry from one entry, or from none."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from netcap.graph.activations import ActivationFunction
from netcap.graph.columns import OneHot
from netcap.relaxation.intervals import WIDENING, Intervals
from netcap.relaxation.lines import enclosing_lines, line_where
from netcap.relaxation.steps import IntervalStep, LinearStep, OwnIntervals, Windows, dot
from netcap.weights.tensors import Array


@dataclass(frozen=True, eq=False)
class Entrywise(IntervalStep):
    # For each parameter, which of its entries each row of the result gets.
    entries: Mapping[str, Array]

    def spread(self, own: OwnIntervals, name: str) -> Intervals:
        return Intervals(*(each.reshape(-1, 1)[self.entries[name]] for each in own[name]))

    def collected(self, name: str, by_row: Array) -> Array:
        """Sums the rows of each entry. Rows that share one move together, so that their effects may cancel."""
        return self._sharers[name].scatter(by_row)

    def first_order_slack(self, x: Intervals, own: OwnIntervals, weights: Array) -> Array:
        gradients = self.gradients(x, own, weights)
        return np.asarray(sum(own[name].radius.ravel() @ np.abs(each) for name, each in gradients.items()))

    def sensitivities(self, x: Intervals, own: OwnIntervals, weights: Array) -> dict[str, Array]:
        return {name: np.abs(each).sum(1)[None] for name, each in self.gradients(x, own, weights).items()}

    @abstractmethod
    def gradients(self, x: Intervals, own: OwnIntervals, weights: Array) -> dict[str, Array]:
        """The gradient for each entry of each parameter, and each example."""

    @cached_property
    def _sharers(self) -> dict[str, Windows]:
        return {name: Windows(entries[None], int(entries.max()) + 1) for name, entries in self.entries.items()}


class IntervalConstant(Entrywise):
    """A constant. Its x has no rows."""

    def forward(self, x: Intervals, own: OwnIntervals) -> Intervals:
        return Intervals(*(each.repeat(x.centre.shape[1], 1) for each in self.spread(own, "values")))

    def backward(self, x: Intervals, y: Intervals, own: OwnIntervals, weights: Array) -> tuple[Array | None, Array]:
        return None, self.first_order_slack(x, own, weights)

    def gradients(self, x: Intervals, own: OwnIntervals, weights: Array) -> dict[str, Array]:
        return {"values": self.collected("values", weights)}


class ScaleAndShift(Entrywise, LinearStep):
    """x · scale + shift."""

    def forward(self, x: Intervals, own: OwnIntervals) -> Intervals:
        centre, radius = x
        if "scale" in own:
            scale = self.spread(own, "scale")
            radius = scale.radius * np.abs(centre) + (np.abs(scale.centre) + scale.radius) * radius
            centre = scale.centre * centre
        if "shift" in own:
            shift = self.spread(own, "shift")
            centre, radius = centre + shift.centre, radius + shift.radius
        return Intervals(centre, radius)

    def backward(self, x: Intervals, y: Intervals, own: OwnIntervals, weights: Array) -> tuple[Array | None, Array]:
        slack = self.first_order_slack(x, own, weights)
        if "scale" in own:
            slack = slack + dot(np.abs(weights), self.spread(own, "scale").radius * x.radius)
        return self.transposed(own, weights), slack

    def transposed(self, own: OwnIntervals, weights: Array) -> Array:
        return weights * self.spread(own, "scale").centre if "scale" in own else weights

    def gradients(self, x: Intervals, own: OwnIntervals, weights: Array) -> dict[str, Array]:
        return {name: self.collected(name, weights * x.centre if name == "scale" else weights) for name in own}


@dataclass(frozen=True, eq=False)
class ActivationRelaxation(Entrywise):
    """An activation, with a row of parameters for each row of x. Only a PRelu's slopes have intervals."""

    function: ActivationFunction

    def forward(self, x: Intervals, own: OwnIntervals) -> Intervals:
        function = self._at_centre(own)
        ends = x.centre - x.radius, x.centre + x.radius
        low, high = map(function, ends) if function.never_decreases else function.range_on(*ends)
        rounding = WIDENING * (1 + function.largest_slope) * (np.abs(x.centre) + x.radius)
        radius = (high - low) / 2 + rounding
        return Intervals((low + high) / 2, radius + self._slope_spread(x, own) if own else radius)

    def backward(self, x: Intervals, y: Intervals, own: OwnIntervals, weights: Array) -> tuple[Array | None, Array]:
        function = self._at_centre(own)
        line = line_where(weights >= 0, *enclosing_lines(function, x, y, function.slopes))
        slack = dot(weights, y.centre - line.height)
        return weights * line.slope, slack + dot(np.abs(weights), self._slope_spread(x, own)) if own else slack

    def gradients(self, x: Intervals, own: OwnIntervals, weights: Array) -> dict[str, Array]:
        return {name: self.collected(name, np.abs(weights * np.minimum(x.centre, 0))) for name in own}

    def _at_centre(self, own: OwnIntervals) -> ActivationFunction:
        return replace(self.function, **{name: self.spread(own, name).centre for name in own}) if own else self.function

    def _slope_spread(self, x: Intervals, own: OwnIntervals) -> Array:
        """How far another slope of the cell can move the result."""
        return np.asarray(self.spread(own, "alpha").radius * np.maximum(x.radius - x.centre, 0))


@dataclass(frozen=True, eq=False)
class ExactConstant(IntervalStep):
    """A constant without an interval, such as the -inf that pads a max-pool."""

    values: Array
    rounds = False

    def forward(self, x: Intervals, own: OwnIntervals) -> Intervals:
        centre = self.values.repeat(x.centre.shape[1], 1)
        return Intervals(centre, np.zeros(centre.shape))

    def backward(self, x: Intervals, y: Intervals, own: OwnIntervals, weights: Array) -> tuple[Array | None, Array]:
        return None, np.zeros(())


@dataclass(frozen=True, eq=False)
class Imputation(IntervalStep):
    """Puts an exact value in place of each NaN."""

    values: Array
    rounds = False

    def forward(self, x: Intervals, own: OwnIntervals) -> Intervals:
        missing = np.isnan(x.centre)
        return Intervals(np.where(missing, self.values, x.centre), np.where(missing, 0.0, x.radius))

    def backward(self, x: Intervals, y: Intervals, own: OwnIntervals, weights: Array) -> tuple[Array | None, Array]:
        return np.where(y.radius > 0, weights, 0.0), np.zeros(())


@dataclass(frozen=True, eq=False)
class Encoding(IntervalStep):
    """A one-hot encoding. If an index is not exact, any of its units may be 0 or 1."""

    encoding: OneHot
    rounds = False

    def forward(self, x: Intervals, own: OwnIntervals) -> Intervals:
        units = self.encoding.compute(x.centre.T).reshape(x.centre.shape[1], -1).T
        inexact = (x.radius != 0).repeat(len(self.encoding.categories), 0)
        return Intervals(np.ascontiguousarray(units), inexact.astype(np.float64))

    def backward(self, x: Intervals, y: Intervals, own: OwnIntervals, weights: Array) -> tuple[Array | None, Array]:
        return None, dot(np.abs(weights), y.radius)
