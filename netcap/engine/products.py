"""Products of a weight matrix, read tile by tile, with columns of signed values or of masses."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from netcap.engine import threads
from netcap.engine.logs import log_abs, log_sum, peak
from netcap.weights.matrices import Matrix, Tile
from netcap.weights.tensors import BLOCK_ENTRIES, Array

# A sum above this has lost nothing that matters to terms that underflowed.
_TRUSTED_SUM = 1e-250
_WORK_FOR_THREADS = 2**22
_FEW_COLUMNS = 8
_CANDIDATES = 24
_LONG_COLUMN = 256
_LARGEST_TILE = 2**19


class Product:
    """W · columns, where `columns` has the shape (groups, W's columns, count)."""

    combine: np.ufunc = np.add
    zero = 0.0

    def __init__(self, columns: Array) -> None:
        self.columns = columns

    def partial(self, weights: Array, tile: Tile) -> Array:
        """The share of one tile."""
        return np.asarray(weights.astype(np.float64, copy=False) @ self.columns[tile.groups, tile.columns])


class PowerProduct(Product):
    """Σ |w|^p · mass in plain float64."""

    def __init__(self, columns: Array, p: float) -> None:
        self.columns, self.p = columns, p
        # For a few columns, the BLAS spends longer on repacking the weights than on one product for each column.
        few = columns.shape[2] <= _FEW_COLUMNS and len(columns) == 1 and columns.shape[1] >= _LONG_COLUMN
        self.vectors = np.ascontiguousarray(columns[0].T) if few else None

    def partial(self, weights: Array, tile: Tile) -> Array:
        powers = _raised(_magnitudes(weights), self.p)
        if self.vectors is None:
            return np.asarray(powers @ self.columns[tile.groups, tile.columns])
        return np.array([np.dot(powers[0], vector[tile.columns]) for vector in self.vectors]).T[None]


class LogProduct(Product):
    """The same sum in logarithms: rows and columns are scaled, and a sum that may have underflowed is redone."""

    combine = np.logaddexp
    zero = -np.inf

    def __init__(self, columns: Array, p: float) -> None:
        self.columns, self.p = columns, p
        self.log_scales = peak(columns, axis=1)
        self.scaled = np.exp(columns - self.log_scales)
        self.live = columns.max(axis=1, keepdims=True) > -np.inf

    def partial(self, weights: Array, tile: Tile) -> Array:
        magnitudes = _magnitudes(weights)
        largest = magnitudes.max(axis=2, keepdims=True)
        powers = _raised(magnitudes / np.where(largest > 0, largest, 1.0), self.p)
        sums = powers @ self.scaled[tile.groups, tile.columns]
        logs: Array = log_abs(sums) + self.p * log_abs(largest) + self.log_scales[tile.groups]
        doubtful = np.argwhere((sums < _TRUSTED_SUM) & (largest > 0) & self.live[tile.groups])
        if len(doubtful):
            log_powers, columns = self.p * log_abs(magnitudes), self.columns[tile.groups, tile.columns]
            for chunk in np.array_split(doubtful, 1 + len(doubtful) * weights.shape[2] // BLOCK_ENTRIES):
                group, row, column = chunk.T
                logs[group, row, column] = log_sum(log_powers[group, row] + columns[group, :, column], axis=1)
        return logs


class LargestProduct(Product):
    """log max |w| · mass: the sum at p = ∞. No BLAS does this, so it tries only the terms that can be the largest."""

    combine = np.maximum
    zero = -np.inf

    def __init__(self, columns: Array, parts: Sequence[slice]) -> None:
        """The columns of one part are about multiples of one another, which makes this quick but not less exact."""
        self.columns, self.parts = columns, parts
        self.peaks = peak(columns, axis=1)
        self.ceilings = [(columns[:, :, part] - self.peaks[:, :, part]).max(axis=2) for part in parts]

    def partial(self, weights: Array, tile: Tile) -> Array:
        logs = log_abs(weights.astype(np.float64, order="C"))
        results = []
        for part, ceilings in zip(self.parts, self.ceilings, strict=True):
            columns = self.columns[tile.groups, tile.columns, part]
            if len(logs) > 1 or logs.shape[2] < 2 * _CANDIDATES or columns.shape[2] <= _FEW_COLUMNS:
                results.append(_largest_of_all(logs, columns))
                continue
            best, limits = _largest_of_candidates(logs[0], columns[0], ceilings[tile.groups, tile.columns][0])
            # NaN, from a weight that is not finite, fails this too.
            doubtful = ~(best >= limits[:, None] + self.peaks[tile.groups, 0, part]).all(axis=1)
            if doubtful.any():
                best[doubtful] = _largest_of_all(logs[:, doubtful], columns)[0]
            results.append(best[None])
        return np.concatenate(results, axis=2)


def _largest_of_all(logs: Array, columns: Array) -> Array:
    columns = np.ascontiguousarray(columns.transpose(2, 0, 1))
    step = max(1, BLOCK_ENTRIES // logs.size)
    parts = [(logs + columns[i : i + step, :, None]).max(axis=3) for i in range(0, len(columns), step)]
    return np.concatenate(parts).transpose(1, 2, 0)


def _largest_of_candidates(logs: Array, columns: Array, ceilings: Array) -> tuple[Array, Array]:
    """For each row, the largest of its most promising terms, and the most that any other term can promise."""
    promises = logs + ceilings
    ranked = np.argpartition(promises, -_CANDIDATES - 1, axis=1)[:, -_CANDIDATES - 1 :]
    rows = np.arange(len(logs))
    best = np.full((len(logs), columns.shape[1]), -np.inf)
    for candidates in ranked[:, 1:].T:
        terms = columns[candidates]
        terms += logs[rows, candidates, None]
        np.maximum(best, terms, out=best)
    return best, promises[rows, ranked[:, 0]]


def _magnitudes(weights: Array) -> Array:
    """|w| in float64. It is quicker to widen last, but the least whole number of a type has no |w| in that type."""
    if weights.dtype == np.float32:
        return np.asarray(np.abs(weights).astype(np.float64))
    return np.asarray(np.abs(weights, dtype=np.float64))


def _raised(magnitudes: Array, p: float) -> Array:
    """In place where possible. A general power is many times slower than a square or a root."""
    if p == 1.5:
        return np.multiply(magnitudes, np.sqrt(magnitudes), out=magnitudes)
    if p != 1:
        magnitudes **= p
    return magnitudes


def multiply(matrix: Matrix, products: Sequence[Product]) -> list[Array]:
    """Every product, of shape (groups, rows, count), from one reading of the weights."""
    count = sum(product.columns.shape[2] for product in products)
    if matrix.tensor.size * (count + 16) <= _WORK_FOR_THREADS:
        everything = matrix.one_tile()
        weights = matrix.read(everything)
        return [product.partial(weights, everything) for product in products]
    # With many columns, a tile needs more rows to repay reading them. The threads need at least two tiles.
    entries = min(max(BLOCK_ENTRIES, count * matrix.columns), _LARGEST_TILE, matrix.tensor.size - 1)
    tiles = matrix.tiles(entries)
    step = -(-len(tiles) // threads.MOST_THREADS)
    tasks = [tiles[i : i + step] for i in range(0, len(tiles), step)]

    shapes = [(matrix.groups, matrix.rows, product.columns.shape[2]) for product in products]
    totals = [np.empty(shape) for shape in shapes]

    def fill_rows(task: list[Tile]) -> None:
        for tile in task:
            weights = matrix.read(tile)
            for product, total in zip(products, totals, strict=True):
                total[tile.groups, tile.rows] = product.partial(weights, tile)

    def add_columns(task: list[Tile]) -> list[Array]:
        sums = [np.full(shape, product.zero) for product, shape in zip(products, shapes, strict=True)]
        for tile in task:
            weights = matrix.read(tile)
            for product, total in zip(products, sums, strict=True):
                product.combine(total, product.partial(weights, tile), out=total)
        return sums

    if not matrix.transposed:
        threads.each(fill_rows, tasks)
        return totals
    # These tiles all add to the same rows, so each task keeps sums of its own.
    by_task = threads.each(add_columns, tasks)
    return [reduce(product.combine, shares) for product, *shares in zip(products, *by_task, strict=True)]
