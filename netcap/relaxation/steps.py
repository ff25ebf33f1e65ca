"""A step carries intervals forward through an operation, and a linear bound back.

Every tensor is a matrix here, with a row for each entry and a column for each example. A step reads its node's
inputs stacked into one. The rules are stated for exact arithmetic; `network` adds float64's error to each. For that,
a radius must be at least WIDENING times the sizes of all numbers that went into its centre.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from netcap.graph.windows import PADDING, Taps
from netcap.relaxation.intervals import Intervals
from netcap.weights.tensors import Array

# The intervals of a step's own parameters, by their names.
OwnIntervals = Mapping[str, Intervals]


class IntervalStep(ABC):
    # Whether its arithmetic may round, so that its radius must grow.
    rounds: ClassVar[bool] = True

    @abstractmethod
    def forward(self, x: Intervals, own: OwnIntervals) -> Intervals: ...

    @abstractmethod
    def backward(self, x: Intervals, y: Intervals, own: OwnIntervals, weights: Array) -> tuple[Array | None, Array]:
        """Weights for x, or None for none, and a slack for each example. For every network of the cell,

        weights · (y - y.centre) ≥ weights for x · (x - x.centre) - slack.
        """

    def sensitivities(self, x: Intervals, own: OwnIntervals, weights: Array) -> dict[str, Array]:
        """How fast the examples' total slack grows with the radius of each parameter."""
        return {}

    @property
    def terms(self) -> int:
        """The most numbers that it adds up for one entry, forward or on the way back to x."""
        return 1


class LinearStep(IntervalStep):
    """A step that is a linear map and a shift, once its parameters are at their centres."""

    @abstractmethod
    def transposed(self, own: OwnIntervals, weights: Array) -> Array:
        """The weights for x that give the same sum as these do for the result, but for the shift."""


def dot(first: Array, second: Array) -> Array:
    """The inner product of each pair of columns."""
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
    def _transposed(self) -> Windows:
        return Windows(Taps(self.table.reshape(-1, 1)).transposed(self.rows).positions.T.copy(), self.table.size)

    def gather(self, x: Array, padding: float = 0.0) -> Array:
        """What each tap reads, of shape (taps, outputs, examples)."""
        if not self._in_order:
            x = x.take(self.table.ravel(), 0, mode="wrap")
            x[self._padded] = padding
        return x.reshape(*self.table.shape, -1)

    def scatter(self, gathered: Array) -> Array:
        """For each row of x, the sum over the places that read it."""
        parts = self._transposed.gather(gathered.reshape(self.table.size, -1))
        return np.asarray(parts[0] if len(parts) == 1 else parts.sum(0))
