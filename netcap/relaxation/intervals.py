"""Intervals, as a centre and a radius or by their ends."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from netcap.weights.tensors import Array

# Every radius is at least this share of its number's size. That covers the rounding of constants that the loaders
# fold, and lets `network` bound float64's own error by a share of a radius.
WIDENING = 2.0**-28


class Intervals(NamedTuple):
    centre: Array
    radius: Array

    @classmethod
    def of_examples(cls, examples: Array) -> Intervals:
        """Exact values, with a row for each entry and a column for each example."""
        centre = np.ascontiguousarray(examples.reshape(len(examples), -1).T, np.float64)
        return cls(centre, np.zeros(centre.shape))


class Ends(NamedTuple):
    """Intervals by their ends, which can be cut and intersected without rounding."""

    low: Array
    high: Array

    def centred(self) -> Intervals:
        """The same intervals, up to the rounding of float64."""
        return Intervals(self.low / 2 + self.high / 2, self.high / 2 - self.low / 2)

    def columns(self, chosen: Array | slice) -> Ends:
        return Ends(self.low[:, chosen], self.high[:, chosen])

    def within(self, other: Ends) -> Ends:
        """The intersection. An end that is NaN says nothing."""
        return Ends(np.fmax(self.low, other.low), np.fmin(self.high, other.high))
