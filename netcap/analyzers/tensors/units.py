"""Finds the rows and columns of a matrix that are zero or nearly so, as it is read."""

from __future__ import annotations

import math

import numpy as np

from netcap.weights.tensors import Array, Tensor

# A unit is weak if its norm is below this share of the root mean square of its matrix's units.
_WEAK_BELOW = 0.1


class UnitSquares:
    """Sums the squared entries of each row and each column. A kernel's columns are its input channels."""

    def __init__(self, tensor: Tensor) -> None:
        # Flax and Keras keep a kernel's channels in its last two axes.
        is_last = tensor.name.removesuffix(":0").endswith("kernel")
        axes = (len(tensor.shape) - 2, len(tensor.shape) - 1) if is_last else (0, 1)
        self.strides = [math.prod(tensor.shape[axis + 1 :]) for axis in axes]
        self.sums = [np.zeros(tensor.shape[axis]) for axis in axes]

    def add(self, start: int, entries: Array, row_squares: Array | None = None) -> None:
        """Adds the entries from position `start` on. `row_squares` has the sums of whole rows, if they are known."""
        rows, columns = self.sums
        if row_squares is not None and self.strides[0] * len(row_squares) == len(entries):
            rows[start // self.strides[0] :][: len(row_squares)] += row_squares
            by_place = entries.reshape(len(row_squares), -1)
            columns += np.einsum("ij,ij->j", by_place, by_place).reshape(len(columns), -1).sum(axis=1)
            return
        squares = np.square(entries)
        for sums, stride in zip(self.sums, self.strides, strict=True):
            starts = np.arange(-(start % stride), len(squares), stride).clip(0)
            cells, first = np.add.reduceat(squares, starts) if stride > 1 else squares, start // stride % len(sums)
            if first + len(cells) <= len(sums):
                sums[first : first + len(cells)] += cells
            else:
                sums += np.pad(cells, (first, -(first + len(cells)) % len(sums))).reshape(-1, len(sums)).sum(axis=0)

    def include(self, other: UnitSquares) -> None:
        for own, more in zip(self.sums, other.sums, strict=True):
            own += more

    def zero_and_weak(self) -> tuple[int, int]:
        """Two sets of units, each with one bit for each row and then for each column. A unit of zeros is weak too."""
        zero = np.concatenate(self.sums) == 0
        weak = np.concatenate([sums < _WEAK_BELOW**2 * sums.mean() for sums in self.sums]) | zero
        return _bits(zero), _bits(weak)


def _bits(flags: Array) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")
