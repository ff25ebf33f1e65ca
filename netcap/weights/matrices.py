"""A tensor seen as a matrix, which is read a tile at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from netcap.weights.tensors import Array, ArrayTensor, RearrangedTensor, Tensor, TransposedTensor


@dataclass(frozen=True)
class Tile:
    """The part of a Matrix that one contiguous read gives."""

    groups: slice
    rows: slice
    columns: slice


@dataclass(frozen=True)
class Matrix:
    """A tensor read as one (rows, columns) matrix for each group, or as the transpose of a single one."""

    tensor: Tensor
    groups: int
    rows: int
    columns: int
    transposed: bool = False

    def opened(self) -> Matrix:
        """The same matrix, ready to be read in tiles."""
        tensor = self.tensor
        if isinstance(tensor, TransposedTensor) and self.groups == 1:
            return Matrix(tensor.base, 1, self.rows, self.columns, not self.transposed).opened()
        if isinstance(tensor, RearrangedTensor):
            return replace(self, tensor=ArrayTensor(tensor.name, np.ascontiguousarray(tensor.whole())))
        return self

    def whole(self) -> Array:
        """An array of shape (groups, rows, columns), in the stored type."""
        return self.opened().read(self.one_tile())

    def one_tile(self) -> Tile:
        return Tile(slice(0, self.groups), slice(0, self.rows), slice(0, self.columns))

    def with_channels_swapped(self, taps: int) -> Matrix:
        """The transpose of a kernel, whose columns are (channels, taps). The taps stay in the columns."""
        if self.groups == 1 and taps == 1:
            return Matrix(self.tensor, 1, self.columns, self.rows, not self.transposed)
        channels = self.columns // taps

        def swapped(stored: Array) -> Array:
            values = replace(self, tensor=ArrayTensor(self.tensor.name, stored)).whole()
            return values.reshape(self.groups, self.rows, channels, taps).swapaxes(1, 2)

        tensor = RearrangedTensor(self.tensor, (self.groups * channels, self.rows * taps), swapped)
        return Matrix(tensor, self.groups, channels, self.rows * taps)

    def tiles(self, entries: int) -> list[Tile]:
        """Tiles of about this many entries, in stored order."""
        groups, rows, columns = slice(0, self.groups), slice(0, self.rows), slice(0, self.columns)
        if self.transposed:
            return [Tile(groups, rows, part) for part in _parts(self.columns, entries // self.rows)]
        if self.rows * self.columns <= entries:
            return [Tile(part, rows, columns) for part in _parts(self.groups, entries // (self.rows * self.columns))]
        parts = _parts(self.rows, entries // self.columns)
        return [Tile(group, part, columns) for group in _parts(self.groups, 1) for part in parts]

    def read(self, tile: Tile) -> Array:
        """An array of shape (groups, rows, columns), in the stored type."""
        if self.transposed:
            stored = self.tensor.read(tile.columns.start * self.rows, tile.columns.stop * self.rows)
            return stored.reshape(1, -1, self.rows).transpose(0, 2, 1)
        first = tile.groups.start * self.rows + tile.rows.start
        last = (tile.groups.stop - 1) * self.rows + tile.rows.stop
        stored = self.tensor.read(first * self.columns, last * self.columns)
        return stored.reshape(-1, tile.rows.stop - tile.rows.start, self.columns)


def _parts(length: int, longest: int) -> list[slice]:
    """One part, or if possible an even number of equal ones, so that two threads finish together."""
    if length <= longest:
        return [slice(0, length)]
    count = min(length, 2 * math.ceil(length / max(longest, 1) / 2))
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]
