"""Tensors that store each run of equal slices once.

A mass is the same at every position of an image but near its borders, so a convolution has few distinct results to
compute, however large the image is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from netcap.options import Shape
from netcap.weights.tensors import Array

# For each position of an axis, the number of its run. None where every position is stored, or one stands for all.
Index = Array | None


# Never changed, but not frozen: a walk makes so many that freezing them costs a tenth of its time.
@dataclass(slots=True, eq=False)
class Runs:
    """A tensor of this shape for each example. `values` has the examples first, then one entry for each run."""

    values: Array
    shape: Shape
    index: tuple[Index, ...]

    @classmethod
    def of(cls, values: Array, shape: Shape) -> Runs:
        """From values whose axes, after the examples, each have the full size or size 1."""
        return cls(values, shape, (None,) * len(shape))

    @classmethod
    def shared(cls, values: Array | float, shape: Shape) -> Runs:
        """From values that broadcast to the shape, and are the same for every example."""
        array = np.asarray(values, np.float64)
        return cls(array.reshape((1,) * (1 + len(shape) - array.ndim) + array.shape), shape, (None,) * len(shape))

    def with_values(self, values: Array) -> Runs:
        return Runs(values, self.shape, self.index)

    def has_runs_of(self, other: Runs) -> bool:
        """The other's values broadcast against these as they are, and the result has these runs."""
        for own, theirs, stored in zip(self.index, other.index, other.values.shape[1:], strict=True):
            if own is not theirs and stored > 1:
                return False
        return True

    def stored(self, axis: int) -> int:
        return int(self.values.shape[axis + 1])

    def locate(self, axis: int, positions: Array) -> Array:
        """Where these positions of an axis are stored."""
        index = self.index[axis]
        if index is not None:
            return np.asarray(index[positions])
        return positions if self.stored(axis) > 1 else np.zeros_like(positions)

    def with_axis(self, axis: int, values: Array, size: int, index: Index) -> Runs:
        before, after = slice(axis), slice(axis + 1, None)
        return Runs(
            values, (*self.shape[before], size, *self.shape[after]), (*self.index[before], index, *self.index[after])
        )

    def spelled_out(self, axes: Sequence[int]) -> Runs:
        """The same tensor with every position of these axes stored."""
        result = self
        for axis in axes:
            size = self.shape[axis]
            if result.stored(axis) < size:
                values = result.values.take(result.locate(axis, np.arange(size)), axis + 1)
                result = result.with_axis(axis, values, size, None)
        return result

    def spelled_out_for(self, constants: Iterable[Array]) -> Runs:
        """The same tensor, stored so that these constants broadcast against its values."""
        varying = {axis for each in constants for axis in range(-each.ndim, 0) if each.shape[axis] > 1}
        return self.spelled_out([len(self.shape) + axis for axis in varying])

    def full(self) -> Array:
        if self.values.shape[1:] == self.shape:
            return self.values
        return self.spelled_out(range(len(self.shape))).values

    def counts(self) -> Array:
        """How many entries each stored value stands for. It broadcasts against `values`."""
        counts = np.ones(1)
        for axis, index in enumerate(self.index):
            along = np.array([self.shape[axis] // self.stored(axis)]) if index is None else np.bincount(index)
            counts = np.multiply.outer(counts, along)
        return counts

    def total(self) -> float:
        """The sum of all entries."""
        if self.values.shape[1:] == self.shape:
            return float(self.values.sum())
        return float((self.values * self.counts()).sum())

    def transposed(self, order: Sequence[int]) -> Runs:
        values = self.values.transpose(0, *(axis + 1 for axis in order))
        return Runs(values, tuple(self.shape[axis] for axis in order), tuple(self.index[axis] for axis in order))

    def reshaped(self, shape: Shape) -> Runs:
        """Axes that keep their size at either end keep their runs."""
        old = [axis for axis, size in enumerate(self.shape) if size > 1]
        new = [axis for axis, size in enumerate(shape) if size > 1]
        kept = {}
        for end in (0, -1):
            while old and new and self.shape[old[end]] == shape[new[end]]:
                kept[new.pop(end)] = old.pop(end)
        uniform = all(self.stored(axis) == 1 for axis in old)
        values = self.values if uniform else self.spelled_out(old).values
        sizes = [self.stored(kept[a]) if a in kept else 1 if uniform else size for a, size in enumerate(shape)]
        index = tuple(self.index[kept[axis]] if axis in kept else None for axis in range(len(shape)))
        return Runs(values.reshape(len(values), *sizes), shape, index)


def find_runs(*tables: Array) -> tuple[Array, Index]:
    """The first position of each run over which no table's rows change, and the index of those runs."""
    length = len(tables[0])
    changed = np.zeros(length, bool)
    changed[0] = True
    for table in tables:
        changed[1:] |= (table[1:] != table[:-1]).reshape(length - 1, math.prod(table.shape[1:])).any(axis=1)
    firsts = np.flatnonzero(changed)
    return firsts, None if len(firsts) in (1, length) else np.cumsum(changed) - 1


def aligned(tensors: Sequence[Runs], but: int | None = None) -> list[Runs]:
    """The same tensors with the same runs, so that their values broadcast together on every axis but one."""
    result = list(tensors)
    for axis, size in enumerate(tensors[0].shape):
        indices = [tensor.index[axis] for tensor in tensors if tensor.values.shape[axis + 1] > 1]
        if axis == but or all(index is None for index in indices):
            continue
        if len(indices) == 1:
            result = [tensor.with_axis(axis, tensor.values, size, indices[0]) for tensor in result]
            continue
        positions = np.arange(size)
        firsts, index = find_runs(*(tensor.locate(axis, positions) for tensor in tensors))
        for i, tensor in enumerate(result):
            values = tensor.values
            if 1 < tensor.stored(axis) < len(firsts):
                values = values.take(tensor.locate(axis, firsts), axis + 1)
            result[i] = tensor.with_axis(axis, values, size, index)
    return result


def combine(function: Callable[[Array, Array], Array], first: Runs, second: Runs) -> Runs:
    if not first.has_runs_of(second):
        first, second = aligned([first, second])
    return Runs(function(first.values, second.values), first.shape, first.index)


def concatenate(tensors: Sequence[Runs], axis: int) -> Runs:
    parts = aligned(tensors, but=axis)
    sizes = [max(along) for along in zip(*(part.values.shape for part in parts), strict=True)]
    values, located, offset = [], [], 0
    for part in parts:
        sizes[axis + 1] = part.stored(axis)
        values.append(np.broadcast_to(part.values, sizes))
        located.append(offset + part.locate(axis, np.arange(part.shape[axis])))
        offset += part.stored(axis)
    index = np.concatenate(located)
    joined = np.concatenate(values, axis + 1)
    return parts[0].with_axis(axis, joined, len(index), None if offset in (1, len(index)) else index)
