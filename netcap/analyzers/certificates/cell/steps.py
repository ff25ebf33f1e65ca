"""The rules that carry intervals forward through an operation, and a linear bound back.

Every tensor is a matrix here, with a row for each entry and a column for each example. A step reads its node's
inputs stacked into one. The rules are stated for exact arithmetic; `intervals` adds float64's error to each. For that,
a radius must be at least WIDENING times the sizes of all numbers that went into its centre.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from netcap.analyzers.certificates.cell.bends import Line, either, enclosing_lines, flat, slope_between
from netcap.analyzers.certificates.cell.grid import WIDENING, Intervals
from netcap.graph.activations import ActivationFunction
from netcap.graph.windows import PADDING, Taps
from netcap.weights.tensors import Array

# The intervals of a step's own parameters, by their names.
Own = Mapping[str, Intervals]


class Step(ABC):
    @abstractmethod
    def forward(self, x: Intervals, own: Own) -> Intervals: ...

    @abstractmethod
    def backward(self, x: Intervals, y: Intervals, own: Own, weights: Array) -> tuple[Array | None, Array]:
        """Weights for x, or None for none, and a loss for each example. For every network of the cell,

        weights · (y - y.centre) ≥ weights for x · (x - x.centre) - loss.
        """

    def sensitivities(self, x: Intervals, own: Own, weights: Array) -> dict[str, Array]:
        """How fast the examples' total loss grows with the radius of each parameter."""
        return {}

    @property
    def terms(self) -> int:
        """The most numbers that it adds up for one entry, forward or on the way back to x."""
        return 1


def dot(first: Array, second: Array) -> Array:
    """For each example."""
    return np.asarray(np.einsum("ij,ij->j", first, second))


@dataclass(frozen=True, eq=False)
class Windows:
    """For each tap and each output, the row of x that it reads, or PADDING."""

    table: Array
    rows: int

    @cached_property
    def _in_order(self) -> bool:
        return self.table.size == self.rows and bool((self.table.ravel() == np.arange(self.rows)).all())

    @cached_property
    def _padded(self) -> Array:
        return np.flatnonzero(self.table == PADDING)

    @cached_property
    def _way_back(self) -> Windows:
        return Windows(Taps(self.table.reshape(-1, 1)).transposed(self.rows).positions.T.copy(), self.table.size)

    def gather(self, x: Array, padding: float = 0.0) -> Array:
        """Of shape (taps, outputs, examples)."""
        if not self._in_order:
            x = x.take(self.table.ravel(), 0, mode="wrap")
            x[self._padded] = padding
        return x.reshape(*self.table.shape, -1)

    def scatter(self, gathered: Array) -> Array:
        """For each row of x, the sum over the places that read it."""
        parts = self._way_back.gather(gathered.reshape(self.table.size, -1))
        return np.asarray(parts[0] if len(parts) == 1 else parts.sum(0))


@dataclass(frozen=True, eq=False)
class Windowed(Step):
    windows: Windows

    @property
    def terms(self) -> int:
        table = self.windows.table
        return max(len(table), int(np.bincount(table[table != PADDING]).max(initial=0)))


class Move(Windowed):
    """Its windows have one tap."""

    def forward(self, x: Intervals, own: Own) -> Intervals:
        return Intervals(self.windows.gather(x.centre)[0], self.windows.gather(x.radius)[0])

    def backward(self, x: Intervals, y: Intervals, own: Own, weights: Array) -> tuple[Array | None, Array]:
        return self.windows.scatter(weights), np.zeros(())


@dataclass(frozen=True, eq=False)
class Mix(Windowed):
    """A sum over each window, with a fixed factor for each place of its table."""

    factors: Array

    def forward(self, x: Intervals, own: Own) -> Intervals:
        centre, radius = self.windows.gather(x.centre), self.windows.gather(x.radius + WIDENING * np.abs(x.centre))
        return Intervals(
            np.einsum("to,toe->oe", self.factors, centre), np.einsum("to,toe->oe", np.abs(self.factors), radius)
        )

    def backward(self, x: Intervals, y: Intervals, own: Own, weights: Array) -> tuple[Array | None, Array]:
        return self.windows.scatter(self.factors[..., None] * weights), np.zeros(())


@dataclass(frozen=True, eq=False)
class Largest(Windowed):
    """The largest entry of each window or, with the sign -1, the least."""

    sign: int = 1

    def forward(self, x: Intervals, own: Own) -> Intervals:
        low, high = (self.windows.gather(end, -np.inf).max(0) for end in self._ends(x))
        widest = self.windows.gather(x.radius).max(0)
        return Intervals(self.sign * (low + high) / 2, (high - low) / 2 + WIDENING * widest)

    def backward(self, x: Intervals, y: Intervals, own: Own, weights: Array) -> tuple[Array | None, Array]:
        # The leader is the entry that may be largest. The result lies between it and the larger of it and all others.
        lows, highs = (self.windows.gather(end, -np.inf) for end in self._ends(x))
        high, low, others = highs[0], lows[0], np.full(weights.shape, -np.inf)
        leader = np.zeros(weights.shape, np.intp)
        for tap in range(1, len(highs)):
            leads = highs[tap] > high
            others, high = np.maximum(others, np.minimum(high, highs[tap])), np.maximum(high, highs[tap])
            leader, low = np.where(leads, tap, leader), np.where(leads, lows[tap], low)
        centre, floor, at_low = (low + high) / 2, lows.max(0), np.maximum(low, others)
        below = either(centre >= floor, Line(np.ones(()), centre), flat(floor))
        above = Line(slope_between(at_low, high, (high - low) / 2), (at_low + high) / 2)
        line = either(self.sign * weights >= 0, below, above)
        to_leaders = (leader == np.arange(len(highs))[:, None, None]) * (weights * line.slope)
        return self.windows.scatter(to_leaders), dot(weights, y.centre - self.sign * line.height)

    def _ends(self, x: Intervals) -> tuple[Array, Array]:
        centre = x.centre if self.sign > 0 else -x.centre
        return centre - x.radius, centre + x.radius


@dataclass(frozen=True, eq=False)
class Product(Windowed):
    """A convolution. Its table has a tap for each group and each column of the matrix, and an output for each place.

    The rows of its result are in the order (images, channels, positions), and the places in (images, positions).
    """

    groups: int
    images: int

    def forward(self, x: Intervals, own: Own) -> Intervals:
        weight, patches = self._by_group(own["weight"]), self._patches(x.centre)
        radius = weight.radius @ np.abs(patches)
        if x.radius.any():
            radius += (np.abs(weight.centre) + weight.radius) @ self._patches(x.radius)
        return Intervals(self._as_rows(weight.centre @ patches), self._as_rows(radius))

    def backward(self, x: Intervals, y: Intervals, own: Own, weights: Array) -> tuple[Array | None, Array]:
        weight, arriving = self._by_group(own["weight"]), self._from_rows(weights)
        examples = weights.shape[1]
        if self.windows.table.shape[1] == 1:
            loss = self._total(np.abs(arriving), weight.radius @ np.abs(self._patches(x.centre)), examples)
        else:
            loss = np.abs(self._gradients(x, weights)).reshape(examples, -1) @ weight.radius.ravel()
        if not x.radius.any():
            return None, loss
        loss += self._total(np.abs(arriving), weight.radius @ self._patches(x.radius), examples)
        return self.windows.scatter(weight.centre.swapaxes(1, 2) @ arriving), loss

    def sensitivities(self, x: Intervals, own: Own, weights: Array) -> dict[str, Array]:
        if self.windows.table.shape[1] == 1:
            total = np.abs(self._from_rows(weights)) @ np.abs(self._patches(x.centre)).swapaxes(1, 2)
        else:
            total = np.abs(self._gradients(x, weights)).sum(0)
        return {"weight": total.reshape(own["weight"].centre.shape)}

    def _gradients(self, x: Intervals, weights: Array) -> Array:
        """Of shape (examples, groups, rows, columns). All places share a weight, so that their effects may cancel."""
        arriving, patches = (
            np.ascontiguousarray(each.reshape(-1, weights.shape[1]).T).reshape(weights.shape[1], *each.shape[:2], -1)
            for each in (self._from_rows(weights), self._patches(x.centre))
        )
        return np.asarray(arriving @ patches.swapaxes(2, 3))

    def _by_group(self, weight: Intervals) -> Intervals:
        return Intervals(*(each.reshape(self.groups, -1, each.shape[1]) for each in weight))

    def _patches(self, x: Array) -> Array:
        """Of shape (groups, columns, places × examples)."""
        return self.windows.gather(x).reshape(self.groups, len(self.windows.table) // self.groups, -1)

    def _as_rows(self, result: Array) -> Array:
        by_image = result.reshape(self.groups * result.shape[1], self.images, -1).swapaxes(0, 1)
        return by_image.reshape(-1, result.shape[2] // self.windows.table.shape[1])

    def _from_rows(self, rows: Array) -> Array:
        places = self.windows.table.shape[1]
        by_channel = rows.reshape(self.images, len(rows) // places, -1).swapaxes(0, 1)
        return by_channel.reshape(self.groups, -1, places * rows.shape[1])

    @staticmethod
    def _total(first: Array, second: Array, examples: int) -> Array:
        return dot(first.reshape(-1, examples), second.reshape(-1, examples))


@dataclass(frozen=True, eq=False)
class Entrywise(Step):
    # For each parameter, which of its entries each row of the result gets.
    entries: Mapping[str, Array]

    def spread(self, own: Own, name: str) -> Intervals:
        return Intervals(*(each.reshape(-1, 1)[self.entries[name]] for each in own[name]))

    def collected(self, name: str, by_row: Array) -> Array:
        """Rows that share an entry move together, so that their effects may cancel."""
        return self._sharers[name].scatter(by_row)

    def first_order_loss(self, x: Intervals, own: Own, weights: Array) -> Array:
        gradients = self.gradients(x, own, weights)
        return np.asarray(sum(own[name].radius.ravel() @ np.abs(each) for name, each in gradients.items()))

    def sensitivities(self, x: Intervals, own: Own, weights: Array) -> dict[str, Array]:
        return {name: np.abs(each).sum(1)[None] for name, each in self.gradients(x, own, weights).items()}

    @abstractmethod
    def gradients(self, x: Intervals, own: Own, weights: Array) -> dict[str, Array]:
        """For each entry of each parameter, and each example."""

    @cached_property
    def _sharers(self) -> dict[str, Windows]:
        return {name: Windows(entries[None], int(entries.max()) + 1) for name, entries in self.entries.items()}


class Fill(Entrywise):
    """A constant. Its x has no rows."""

    def forward(self, x: Intervals, own: Own) -> Intervals:
        return Intervals(*(each.repeat(x.centre.shape[1], 1) for each in self.spread(own, "values")))

    def backward(self, x: Intervals, y: Intervals, own: Own, weights: Array) -> tuple[Array | None, Array]:
        return None, self.first_order_loss(x, own, weights)

    def gradients(self, x: Intervals, own: Own, weights: Array) -> dict[str, Array]:
        return {"values": self.collected("values", weights)}


class Scale(Entrywise):
    """x · scale + shift."""

    def forward(self, x: Intervals, own: Own) -> Intervals:
        centre, radius = x
        if "scale" in own:
            scale = self.spread(own, "scale")
            radius = scale.radius * np.abs(centre) + (np.abs(scale.centre) + scale.radius) * radius
            centre = scale.centre * centre
        if "shift" in own:
            shift = self.spread(own, "shift")
            centre, radius = centre + shift.centre, radius + shift.radius
        return Intervals(centre, radius)

    def backward(self, x: Intervals, y: Intervals, own: Own, weights: Array) -> tuple[Array | None, Array]:
        loss = self.first_order_loss(x, own, weights)
        if "scale" not in own:
            return weights, loss
        scale = self.spread(own, "scale")
        return weights * scale.centre, loss + dot(np.abs(weights), scale.radius * x.radius)

    def gradients(self, x: Intervals, own: Own, weights: Array) -> dict[str, Array]:
        return {name: self.collected(name, weights * x.centre if name == "scale" else weights) for name in own}


@dataclass(frozen=True, eq=False)
class Bend(Entrywise):
    """An activation, with a row of parameters for each row of x. Only a PRelu's slopes have intervals."""

    function: ActivationFunction

    def forward(self, x: Intervals, own: Own) -> Intervals:
        function = self._at_centre(own)
        low, high = function.range_on(x.centre - x.radius, x.centre + x.radius)
        rounding = WIDENING * (1 + function.largest_slope) * (np.abs(x.centre) + x.radius)
        radius = (high - low) / 2 + rounding
        return Intervals((low + high) / 2, radius + self._drift(x, own) if own else radius)

    def backward(self, x: Intervals, y: Intervals, own: Own, weights: Array) -> tuple[Array | None, Array]:
        line = either(weights >= 0, *enclosing_lines(self._at_centre(own), x, y))
        loss = dot(weights, y.centre - line.height)
        return weights * line.slope, loss + dot(np.abs(weights), self._drift(x, own)) if own else loss

    def gradients(self, x: Intervals, own: Own, weights: Array) -> dict[str, Array]:
        return {name: self.collected(name, np.abs(weights * np.minimum(x.centre, 0))) for name in own}

    def _at_centre(self, own: Own) -> ActivationFunction:
        return replace(self.function, **{name: self.spread(own, name).centre for name in own}) if own else self.function

    def _drift(self, x: Intervals, own: Own) -> Array:
        """How far another slope of the cell can move the result."""
        return np.asarray(self.spread(own, "alpha").radius * np.maximum(x.radius - x.centre, 0))


@dataclass(frozen=True, eq=False)
class Known(Step):
    """A constant that the code gives exactly, such as the -inf that pads a max-pool."""

    values: Array

    def forward(self, x: Intervals, own: Own) -> Intervals:
        centre = self.values.repeat(x.centre.shape[1], 1)
        return Intervals(centre, np.zeros(centre.shape))

    def backward(self, x: Intervals, y: Intervals, own: Own, weights: Array) -> tuple[Array | None, Array]:
        return None, np.zeros(())
