"""The intervals that a cell gives to one matrix of parameters, and the bits that describe them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from netcap.certificates.cell.codes import FLAG, choice_bits, integer_bits
from netcap.certificates.cell.signs import SignCode
from netcap.relaxation.intervals import WIDENING, Intervals
from netcap.weights.tensors import Array

# The shapes that the distribution of sizes can have: 1 is exponential, and less has a heavier tail.
SIZE_SHAPES = (0.35, 0.5, 0.7, 1.0, 1.2, 1.5, 2.0, 3.0)


class SizeDistribution(NamedTuple):
    """The Weibull distribution by which sizes are coded: a share exp(-(t / scale)^shape) exceeds t."""

    # The scale is the step without offsets, times √2 to this power.
    exponent: int = 0
    shape: float = 1.0
    # The offsets double the scale as they do the step. That suits rows or columns in different units.
    follows_offsets: bool = False

    def bits(self, counts: Array, offsets: Array) -> float:
        """The bits for these counts. Each has the probability of its step, computed so that nothing cancels."""
        steps_per_scale = 2.0 ** (self.exponent / 2 - (0 if self.follows_offsets else offsets))
        upper = (counts / steps_per_scale) ** self.shape
        with np.errstate(divide="ignore"):
            within = -upper * np.expm1(self.shape * np.log1p(-1 / counts))
            nats = float((upper - within - np.log(-np.expm1(-within))).sum())
        return integer_bits(self.exponent) + choice_bits(len(SIZE_SHAPES)) + FLAG + nats / math.log(2)


@dataclass(frozen=True, eq=False)
class ParameterGrid:
    """An interval for each entry of a matrix.

    An entry with the sign 0 lies within ±band. Any other has a size between count - 1 and count steps.
    Without a band, an entry with the sign 0 is exactly 0. With `points`, any other is exactly count steps.
    """

    signs: Array
    # Whole numbers from 1 up, as floats. They mean nothing where the sign is 0.
    counts: Array
    # The step is √2 to this power, and twice that for each offset of the entry's row and column.
    step_exponent: int
    row_offsets: Array
    column_offsets: Array
    # The band is 2 to this power.
    band_exponent: int | None
    points: bool
    sign_code: SignCode
    tail: SizeDistribution

    @property
    def steps(self) -> Array:
        return steps_of(self.step_exponent, self.row_offsets, self.column_offsets)

    @cached_property
    def intervals(self) -> Intervals:
        half = 0.0 if self.points else self.steps / 2
        band = 0.0 if self.band_exponent is None else 2.0**self.band_exponent
        centre = self.signs * (self.counts * self.steps - half)
        radius = np.where(self.signs == 0, band, half)
        return Intervals(centre, radius + WIDENING * (np.abs(centre) + radius))

    @cached_property
    def bits(self) -> float:
        band = FLAG + (0 if self.band_exponent is None else integer_bits(self.band_exponent - self.step_exponent // 2))
        steps = integer_bits(self.step_exponent) + offset_bits(self.row_offsets) + offset_bits(self.column_offsets)
        present = self.signs != 0
        sizes = self.tail.bits(self.counts[present], np.add.outer(self.row_offsets, self.column_offsets)[present])
        return steps + band + FLAG + self.sign_code.bits(self.signs) + sizes


def steps_of(exponent: int, row_offsets: Array, column_offsets: Array) -> Array:
    return np.asarray(np.ldexp(2.0 ** (exponent / 2), np.add.outer(row_offsets, column_offsets)))


def offset_bits(offsets: Array) -> float:
    """The bits for the offsets of rows or columns, after a flag that says whether there are any."""
    return FLAG + (sum(map(integer_bits, offsets.tolist())) if offsets.any() else 0)
