"""Tensors that ONNX does not store one entry after the other. Each is expanded a block at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from netcap import limits
from netcap.errors import NetcapError
from netcap.options import Shape
from netcap.weights.tensors import Array, Tensor


class SparseTensor(Tensor):
    """A tensor that stores only some values. An index is a position in row-major order, or a row of coordinates."""

    def __init__(self, name: str, shape: Shape, values: Tensor, indices: Tensor) -> None:
        self.name, self.shape, self.dtype = name, shape, values.dtype
        # The file is small whatever the shape, so only this bounds the work.
        limits.SPARSE_ENTRIES.check(self.size, "it")
        positions = _positions(indices, values.size, shape)
        if positions is None or len(np.unique(positions)) < values.size:
            raise NetcapError("its sparse indices do not fit its values and shape", "Export the model again.")
        order = np.argsort(positions)
        self.positions, self.values = positions[order], values.whole().reshape(-1)[order]

    def read(self, start: int, stop: int) -> Array:
        first, last = np.searchsorted(self.positions, [start, stop])
        dense = np.zeros(stop - start, self.dtype)
        dense[self.positions[first:last] - start] = self.values[first:last]
        return dense


def _positions(indices: Tensor, count: int, shape: Shape) -> Array | None:
    """None for indices of another type, number or range than the tensor needs."""
    if indices.dtype.kind != "i" or indices.shape not in ((count,), (count, len(shape))):
        return None
    sizes = shape if len(indices.shape) == 2 else (int(np.prod(shape)),)
    try:
        return np.asarray(np.ravel_multi_index(tuple(indices.whole().reshape(count, len(sizes)).T), sizes))
    except ValueError:
        return None


class PackedTensor(Tensor):
    """Entries of 2, 4 or 8 bits in a tensor of bytes, each byte's first entry in its lowest bits."""

    def __init__(self, packed: Tensor, shape: Shape, dtype: np.dtype[Any], bits: int) -> None:
        self.name, self.shape, self.dtype, self.packed, self.bits = packed.name, shape, dtype, packed, bits

    def read(self, start: int, stop: int) -> Array:
        per_byte = 8 // self.bits
        first = start // per_byte
        packed = self.packed.read(first, -(-stop // per_byte))
        entries = np.empty((len(packed), per_byte), np.uint8)
        for place in range(per_byte):
            entries[:, place] = (packed >> (place * self.bits)) & (2**self.bits - 1)
        # A narrow type of ml_dtypes has one entry in the lowest bits of each byte.
        return entries.reshape(-1)[start - first * per_byte : stop - first * per_byte].view(self.dtype)
