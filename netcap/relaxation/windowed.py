"""The steps that read several entries for each of their own: moves, sums, pools and convolutions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netcap.graph.windows import PADDING
from netcap.relaxation.intervals import WIDENING, Intervals
from netcap.relaxation.lines import Line, horizontal, line_where, slope_between
from netcap.relaxation.steps import IntervalStep, LinearStep, OwnIntervals, Windows, dot
from netcap.weights.tensors import Array


@dataclass(frozen=True, eq=False)
class Windowed(IntervalStep):
    windows: Windows

    @property
    def terms(self) -> int:
        table = self.windows.table
        return max(len(table), int(np.bincount(table[table != PADDING]).max(initial=0)))


class Move(Windowed, LinearStep):
    """Copies entries: its windows have one tap."""

    rounds = False

    def forward(self, x: Intervals, own: OwnIntervals) -> Intervals:
        return Intervals(self.windows.gather(x.centre)[0], self.windows.gather(x.radius)[0])

    def backward(self, x: Intervals, y: Intervals, own: OwnIntervals, weights: Array) -> tuple[Array | None, Array]:
        return self.transposed(own, weights), np.zeros(())

    def transposed(self, own: OwnIntervals, weights: Array) -> Array:
        return self.windows.scatter(weights)


@dataclass(frozen=True, eq=False)
class WeightedSum(Windowed, LinearStep):
    """A sum over each window, with a fixed factor for each place of its table."""

    factors: Array

    def forward(self, x: Intervals, own: OwnIntervals) -> Intervals:
        centre, radius = self.windows.gather(x.centre), self.windows.gather(x.radius + WIDENING * np.abs(x.centre))
        return Intervals(
            np.einsum("to,toe->oe", self.factors, centre), np.einsum("to,toe->oe", np.abs(self.factors), radius)
        )

    def backward(self, x: Intervals, y: Intervals, own: OwnIntervals, weights: Array) -> tuple[Array | None, Array]:
        return self.transposed(own, weights), np.zeros(())

    def transposed(self, own: OwnIntervals, weights: Array) -> Array:
        return self.windows.scatter(self.factors[..., None] * weights)


@dataclass(frozen=True, eq=False)
class Extreme(Windowed):
    """The largest entry of each window or, with the sign -1, the least."""

    sign: int = 1

    def forward(self, x: Intervals, own: OwnIntervals) -> Intervals:
        low, high = (self.windows.gather(end, -np.inf).max(0) for end in self._ends(x))
        widest = self.windows.gather(x.radius).max(0)
        return Intervals(self.sign * (low + high) / 2, (high - low) / 2 + WIDENING * widest)

    def backward(self, x: Intervals, y: Intervals, own: OwnIntervals, weights: Array) -> tuple[Array | None, Array]:
        # The leader is the entry that may be largest. The result lies between it and the larger of it and all others.
        lows, highs = (self.windows.gather(end, -np.inf) for end in self._ends(x))
        high, low, others = highs[0], lows[0], np.full(weights.shape, -np.inf)
        leader = np.zeros(weights.shape, np.intp)
        for tap in range(1, len(highs)):
            leads = highs[tap] > high
            others, high = np.maximum(others, np.minimum(high, highs[tap])), np.maximum(high, highs[tap])
            leader, low = np.where(leads, tap, leader), np.where(leads, lows[tap], low)
        centre, floor, at_low = (low + high) / 2, lows.max(0), np.maximum(low, others)
        below = line_where(centre >= floor, Line(np.ones(()), centre), horizontal(floor))
        above = Line(slope_between(at_low, high, (high - low) / 2), (at_low + high) / 2)
        line = line_where(self.sign * weights >= 0, below, above)
        to_leaders = (leader == np.arange(len(highs))[:, None, None]) * (weights * line.slope)
        return self.windows.scatter(to_leaders), dot(weights, y.centre - self.sign * line.height)

    def _ends(self, x: Intervals) -> tuple[Array, Array]:
        centre = x.centre if self.sign > 0 else -x.centre
        return centre - x.radius, centre + x.radius


@dataclass(frozen=True, eq=False)
class MatrixProduct(Windowed, LinearStep):
    """A convolution. Its table has a tap for each group and each column of the matrix, and an output for each place.

    The rows of its result are in the order (images, channels, positions), and the places in (images, positions).
    """

    groups: int
    images: int

    def forward(self, x: Intervals, own: OwnIntervals) -> Intervals:
        weight, patches = self._by_group(own["weight"]), self._patches(x.centre)
        radius = weight.radius @ np.abs(patches)
        if x.radius.any():
            radius += (np.abs(weight.centre) + weight.radius) @ self._patches(x.radius)
        return Intervals(self._as_rows(weight.centre @ patches), self._as_rows(radius))

    def backward(self, x: Intervals, y: Intervals, own: OwnIntervals, weights: Array) -> tuple[Array | None, Array]:
        weight, arriving = self._by_group(own["weight"]), self._from_rows(weights)
        examples = weights.shape[1]
        if self.windows.table.shape[1] == 1:
            slack = self._total(np.abs(arriving), weight.radius @ np.abs(self._patches(x.centre)), examples)
        else:
            slack = np.abs(self._gradients(x, weights)).reshape(examples, -1) @ weight.radius.ravel()
        if not x.radius.any():
            return None, slack
        slack += self._total(np.abs(arriving), weight.radius @ self._patches(x.radius), examples)
        return self.transposed(own, weights), slack

    def transposed(self, own: OwnIntervals, weights: Array) -> Array:
        return self.windows.scatter(self._by_group(own["weight"]).centre.swapaxes(1, 2) @ self._from_rows(weights))

    def sensitivities(self, x: Intervals, own: OwnIntervals, weights: Array) -> dict[str, Array]:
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
