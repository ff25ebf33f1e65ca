"""Products of a weight matrix, read tile by tile, with columns of signed values or of masses."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from netcap.graph.logs import log_abs, log_sum, peak
from netcap.graph.weights import BLOCK_ENTRIES, Array, Matrix, Tile

# A sum above this has lost nothing that matters to terms that underflowed.
_TRUSTED_SUM = 1e-250
_WORK_FOR_THREADS = 2**22
_TASKS = 8


class Product:
    """W · columns, where `columns` has the shape (groups, W's columns, count)."""

    combine: np.ufunc = np.add
    zero = 0.0

    def __init__(self, columns: Array) -> None:
        self.columns = columns

    def partial(self, weights: Array, tile: Tile) -> Array:
        """The share of one tile."""
        return np.asarray(weights.astype(np.float64, copy=False) @ self.columns[tile.groups, tile.columns])

    def finish(self, total: Array) -> None:
        """Turn complete sums into results, in place."""


class ScaledProduct(Product):
    """log Σ |w|^p · mass in plain float64, for terms that cannot leave its range. Each column has its own scale."""

    def __init__(self, columns: Array, log_scales: Array, p: float) -> None:
        self.columns, self.log_scales, self.p = columns, log_scales, p

    def partial(self, weights: Array, tile: Tile) -> Array:
        powers = np.abs(weights, dtype=np.float64)
        if self.p != 1:
            powers **= self.p
        return np.asarray(powers @ self.columns[tile.groups, tile.columns])

    def finish(self, total: Array) -> None:
        np.log(total, out=total)
        total += self.log_scales


class LogProduct(Product):
    """The same sum at any range: rows and columns are scaled, and a sum that may have underflowed is redone."""

    combine = np.logaddexp
    zero = -np.inf

    def __init__(self, columns: Array, p: float) -> None:
        self.columns, self.p = columns, p
        self.log_scales = peak(columns, axis=1)
        self.scaled = np.exp(columns - self.log_scales)
        self.live = columns.max(axis=1, keepdims=True) > -np.inf

    def partial(self, weights: Array, tile: Tile) -> Array:
        magnitudes = np.abs(weights, dtype=np.float64)
        largest = magnitudes.max(axis=2, keepdims=True)
        sums = (magnitudes / np.where(largest > 0, largest, 1.0)) ** self.p @ self.scaled[tile.groups, tile.columns]
        logs: Array = log_abs(sums) + self.p * log_abs(largest) + self.log_scales[tile.groups]
        doubtful = np.argwhere((sums < _TRUSTED_SUM) & (largest > 0) & self.live[tile.groups])
        if len(doubtful):
            log_powers, columns = self.p * log_abs(magnitudes), self.columns[tile.groups, tile.columns]
            for chunk in np.array_split(doubtful, 1 + len(doubtful) * weights.shape[2] // BLOCK_ENTRIES):
                group, row, column = chunk.T
                logs[group, row, column] = log_sum(log_powers[group, row] + columns[group, :, column], axis=1)
        return logs


class LargestProduct(Product):
    """log max |w| · mass: the sum at p = ∞."""

    combine = np.maximum
    zero = -np.inf

    def partial(self, weights: Array, tile: Tile) -> Array:
        logs = log_abs(weights.astype(np.float64, order="C"))
        columns = np.ascontiguousarray(self.columns[tile.groups, tile.columns].transpose(2, 0, 1))
        step = max(1, BLOCK_ENTRIES // logs.size)
        parts = [(logs + columns[i : i + step, :, None]).max(axis=3) for i in range(0, len(columns), step)]
        return np.concatenate(parts).transpose(1, 2, 0)


def multiply(matrix: Matrix, products: Sequence[Product]) -> list[Array]:
    """Every product, of shape (groups, rows, count), from one reading of the weights."""
    count = sum(product.columns.shape[2] for product in products)
    # With many columns, a tile needs more rows to repay reading them.
    tiles = matrix.tiles(max(BLOCK_ENTRIES, min(count, 128) * matrix.columns))
    threaded = matrix.tensor.size * (count + 16) > _WORK_FOR_THREADS
    step = -(-len(tiles) // _TASKS) if threaded else len(tiles)
    tasks = [tiles[i : i + step] for i in range(0, len(tiles), step)]

    def blank() -> list[Array]:
        return [np.full((matrix.groups, matrix.rows, each.columns.shape[2]), each.zero) for each in products]

    totals = blank()

    @np.errstate(all="ignore")
    def work(task: list[Tile]) -> list[Array]:
        # The tiles of a transposed matrix all add to the same rows, so each task keeps sums of its own.
        sums = blank() if matrix.transposed else totals
        for tile in task:
            weights = matrix.read(tile)
            for product, total in zip(products, sums, strict=True):
                target = total[tile.groups, tile.rows]
                if matrix.transposed:
                    product.combine(target, product.partial(weights, tile), out=target)
                else:
                    target[...] = product.partial(weights, tile)
                    product.finish(target)
        return sums

    shares = list((_threads(os.getpid()).map if len(tasks) > 1 else map)(work, tasks))
    if matrix.transposed:
        for i, product in enumerate(products):
            totals[i] = product.combine.reduce([share[i] for share in shares])
            product.finish(totals[i])
    return totals


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """One pool for each process, because a forked child inherits none of the threads."""
    return ThreadPoolExecutor(min(_TASKS, os.cpu_count() or 1), thread_name_prefix=f"netcap-{process}")
