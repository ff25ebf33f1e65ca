"""Signed numbers of any size, with all the digits of float64, which logarithms would lose where terms cancel.

A tensor is a sum of bands. Band k holds numbers between 2^-256 and 2^256, which stand for 2^(512 k) times as much. So
a product of three of them is still a float64. Nearly every network needs only band 0.
"""

from __future__ import annotations

from collections.abc import Iterable
from fractions import Fraction
from functools import reduce

import numpy as np

from netcap.engine.runs import Runs, combine
from netcap.weights.tensors import Array, Tensor

Bands = dict[int, Runs]

_BITS = 512


def _split(values: Array) -> dict[int, Array]:
    exponents = np.frexp(values)[1]
    lowest, highest = ((int(each) + _BITS // 2) // _BITS for each in (exponents.min(), exponents.max()))
    if lowest == highest == 0:
        return {0: values}
    own = (exponents + _BITS // 2) // _BITS
    return {band: np.ldexp(np.where(own == band, values, 0), -band * _BITS) for band in range(lowest, highest + 1)}


def banded(terms: Iterable[tuple[int, Runs]]) -> Bands:
    """The sum of the terms, each of which is given with its band, and may have outgrown it."""
    bands: Bands = {}
    for band, term in terms:
        for step, values in _split(term.values).items():
            if values.any():
                part, key = term.with_values(values), band + step
                bands[key] = combine(np.add, bands[key], part) if key in bands else part
    return bands


def times(x: Bands, y: Bands) -> Bands:
    """The product, entry by entry and in the shape of y."""
    return banded((i + j, combine(np.multiply, x[i].reshaped(y[j].shape), y[j])) for i in x for j in y)


def product_of(factors: Iterable[Runs]) -> Bands:
    return reduce(times, (banded([(0, factor)]) for factor in factors))


def total(x: Bands) -> Fraction:
    return sum((Fraction(part.total()) * Fraction(2) ** (band * _BITS) for band, part in x.items()), Fraction())


def bands_of(tensor: Tensor) -> set[int]:
    """The bands in which a stored tensor may have entries."""
    return {0} if tensor.dtype.itemsize <= 4 else {band for block in tensor.blocks() for band in _split(block)}


class BandProduct(Tensor):
    """One band of a stored tensor times one of another, entry by entry. It is computed when it is read."""

    def __init__(self, first: Tensor, first_band: int, second: Tensor, second_band: int) -> None:
        self.name, self.shape, self.dtype = first.name, first.shape, np.dtype(np.float64)
        self.factors = (first, first_band), (second, second_band)

    def read(self, start: int, stop: int) -> Array:
        first, second = self.factors
        values = _read_band(*first, start, stop).astype(np.float64)
        values *= values if first == second else _read_band(*second, start, stop)
        # Nothing overflows within bands, so one sum shows whether all entries are finite.
        if not np.isfinite(values.sum()):
            raise (second if np.isfinite(first[0].read(start, stop)).all() else first)[0].not_finite()
        return values


def _read_band(tensor: Tensor, band: int, start: int, stop: int) -> Array:
    values = tensor.read(start, stop)
    return values if values.itemsize <= 4 else _split(values).get(band, np.zeros(len(values)))
