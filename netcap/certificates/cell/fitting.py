"""Chooses the grid for one matrix of parameters: few bits, and narrow intervals where they matter."""

from __future__ import annotations

import math

import numpy as np

from netcap.certificates.cell.codes import integer_bits
from netcap.certificates.cell.grid import SIZE_SHAPES, ParameterGrid, SizeDistribution, offset_bits, steps_of
from netcap.certificates.cell.signs import SignCode, fitted_sign_code
from netcap.weights.tensors import Array

_OFFSETS = np.array([*range(-24, -6, 3), *range(-6, 7), *range(9, 64, 3)])
_OFFSET_BITS = np.array([integer_bits(offset) for offset in _OFFSETS.tolist()])
# No band or exact step is below the largest entry by more than this many halvings, and no step by twice as many.
_FINEST = 34
# Smaller matrices are treated as if they reached 2 to this power, so that no step underflows.
_LEAST_TOP = -200


class GridFitter:
    """Fits grids to one matrix, and caches what does not depend on the prices."""

    def __init__(self, values: Array) -> None:
        self.values, self.sizes = values, np.abs(values)
        # 2 to this power exceeds every size.
        self.top = max(math.frexp(self.sizes.max())[1], _LEAST_TOP)
        self._sign_codes: dict[int | None, SignCode] = {}
        self._points = self._grid_of_points()

    def fitted(self, prices: Array) -> ParameterGrid:
        """The grid with the least sum of its bits and of each entry's radius times its price."""
        likeliest = min([None, *range(self.top - _FINEST, self.top + 1)], key=lambda band: self._estimate(band, prices))
        grids = [self._points] if self._points else []
        for band in dict.fromkeys([likeliest, None]):
            grids.append(self._grid(band, *self._steps(self._signs(band) != 0, prices), points=False))
        return min(grids, key=lambda grid: grid.bits + float((prices * grid.intervals.radius).sum()))

    def _signs(self, band: int | None) -> Array:
        return np.where(self.sizes > (0 if band is None else 2.0**band), np.sign(self.values), 0).astype(np.int8)

    def _step_exponent(self, count: int, total_price: float) -> int:
        """Halving a step costs one bit for each entry, and saves half of the price of its radius."""
        best = 2 * (math.log2(2 * max(count, 1) / math.log(2)) - math.log2(max(total_price, 1e-300)))
        return round(min(max(best, 2 * (self.top - 2 * _FINEST)), 2 * self.top))

    def _estimate(self, band: int | None, prices: Array) -> float:
        width = 0.0 if band is None else 2.0**band
        present = self.sizes > width
        count, price = int(present.sum()), float(prices[present].sum())
        in_band = width * float(prices[~present].sum())
        if not count:
            return in_band
        step = math.pow(2, self._step_exponent(count, price) / 2)
        places = -sum(part * math.log2(part / present.size) for part in (count, present.size - count) if part)
        each = 1 + float(_estimated_size_bits(self.sizes[present].mean(), np.array(step)))
        return in_band + places + count * each + price * step / 2

    def _steps(self, present: Array, prices: Array) -> tuple[int, Array, Array]:
        """The step's exponent and the offsets of rows and columns, each in turn the best for the others."""
        offsets = [np.zeros(length, np.int32) for length in present.shape]
        places, own_prices = np.nonzero(present), prices[present]
        exponent = self._step_exponent(len(own_prices), float(own_prices.sum()))
        if not len(own_prices):
            return exponent, offsets[0], offsets[1]
        for axis in (0, 1, 0, 1):
            others = np.ldexp(2.0 ** (exponent / 2), offsets[1 - axis][places[1 - axis]])
            tried = np.multiply.outer(2.0**_OFFSETS, others)
            by_entry = _estimated_size_bits(self.sizes[present], tried) + own_prices * tried / 2
            costs = np.array([np.bincount(places[axis], row, present.shape[axis]) for row in by_entry])
            best = (costs + _OFFSET_BITS[:, None]).argmin(0)
            gain = costs[_OFFSETS == 0].sum() - costs[best, np.arange(len(best))].sum()
            offsets[axis][:] = _OFFSETS[best] if gain > offset_bits(_OFFSETS[best]) else 0
            weighted = own_prices * 2.0 ** (offsets[0][places[0]] + offsets[1][places[1]])
            exponent = self._step_exponent(len(own_prices), float(weighted.sum()))
        return exponent, offsets[0], offsets[1]

    def _grid_of_points(self) -> ParameterGrid | None:
        """If all entries are multiples of a power of 2, they can be given exactly."""
        for power in range(self.top, self.top - _FINEST, -1):
            if not (self.sizes % 2.0**power).any():
                rows, columns = (np.zeros(length, np.int32) for length in self.sizes.shape)
                return self._grid(None, 2 * power, rows, columns, points=True)
        return None

    def _grid(self, band: int | None, exponent: int, rows: Array, columns: Array, points: bool) -> ParameterGrid:
        signs, steps = self._signs(band), steps_of(exponent, rows, columns)
        if band not in self._sign_codes:
            self._sign_codes[band] = fitted_sign_code(signs)
        counts = np.maximum(np.ceil(self.sizes / steps), 1)
        tail = _fitted_sizes(counts[signs != 0], np.add.outer(rows, columns)[signs != 0])
        return ParameterGrid(signs, counts, exponent, rows, columns, band, points, self._sign_codes[band], tail)


def _fitted_sizes(counts: Array, offsets: Array) -> SizeDistribution:
    if not len(counts):
        return SizeDistribution()
    tails = []
    for follows_offsets in (False, True) if offsets.any() else (False,):
        sizes = np.ldexp(counts - 0.5, 0 if follows_offsets else offsets)
        for shape in SIZE_SHAPES:
            tails.append(SizeDistribution(round(2 * math.log2(np.mean(sizes**shape)) / shape), shape, follows_offsets))
    return min(tails, key=lambda tail: tail.bits(counts, offsets))


def _estimated_size_bits(typical_size: Array | float, steps: Array) -> Array:
    return np.asarray(np.log2(1 + 2 * typical_size / steps))
