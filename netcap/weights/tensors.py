"""Handles on stored tensors, which are read a block at a time."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netcap.errors import NetcapError
from netcap.options import Shape
from netcap.weights.stored import StoredFile

Array = NDArray[Any]

BLOCK_ENTRIES = 2**18


class Tensor(ABC):
    """A handle on a constant array, which need not be in memory."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type_name(self) -> str:
        return self.dtype.name

    @abstractmethod
    def read(self, start: int, stop: int) -> Array:
        """The entries from start to stop, in row-major order."""

    def whole(self) -> Array:
        return self.read(0, self.size).reshape(self.shape)

    def blocks(self) -> Iterator[Array]:
        """All entries in row-major order, a bounded number at a time."""
        for first in range(0, self.size, BLOCK_ENTRIES):
            yield self.read(first, min(first + BLOCK_ENTRIES, self.size))

    def converted(self, dtype: np.dtype[Any]) -> Tensor:
        """The same entries in another type, converted when they are read."""
        return self if dtype == self.dtype else _ConvertedTensor(self, dtype)

    def finite(self) -> Array:
        """Values in float64 that broadcast to the whole tensor, refused if any is not finite."""
        values = compact(self.whole()).astype(np.float64)
        if not np.isfinite(values).all():
            raise self.not_finite()
        return values

    def row_blocks(self) -> Iterator[tuple[slice, Array]]:
        """Consecutive rows of the first axis, as matrices of float64."""
        width = self.size // self.shape[0]
        step = max(1, BLOCK_ENTRIES // width)
        for first in range(0, self.shape[0], step):
            last = min(first + step, self.shape[0])
            yield slice(first, last), self.read(first * width, last * width).astype(np.float64).reshape(-1, width)

    def not_finite(self) -> NetcapError:
        return NetcapError(
            f"tensor {self.name!r} holds NaN or infinite values",
            "Training has probably diverged; use an earlier checkpoint.",
        )


class _ConvertedTensor(Tensor):
    def __init__(self, base: Tensor, dtype: np.dtype[Any]) -> None:
        self.name, self.shape, self.dtype, self.base = base.name, base.shape, dtype, base

    def read(self, start: int, stop: int) -> Array:
        return self.base.read(start, stop).astype(self.dtype)


class ArrayTensor(Tensor):
    """An array in memory."""

    def __init__(self, name: str, values: Array) -> None:
        self.name, self.values, self.shape, self.dtype = name, values, values.shape, values.dtype

    def read(self, start: int, stop: int) -> Array:
        if self.values.flags.c_contiguous:
            return self.values.reshape(-1)[start:stop]
        return self.values.flat[start:stop]

    def whole(self) -> Array:
        return self.values


class FileTensor(Tensor):
    """Little-endian entries at an offset of a file."""

    def __init__(self, name: str, shape: Shape, dtype: np.dtype[Any], file: StoredFile, offset: int) -> None:
        self.name, self.shape, self.dtype, self.file, self.offset = name, shape, dtype, file, offset

    def read(self, start: int, stop: int) -> Array:
        raw = np.empty((stop - start) * self.dtype.itemsize, np.uint8)
        if not self.file.read_into(raw.data, self.offset + start * self.dtype.itemsize):
            raise NetcapError(f"{self.file.path.name} ends within tensor {self.name!r}", "Download or save it again.")
        return raw.view(self.dtype)


class DerivedTensor(Tensor):
    """A tensor whose rows are computed from the same rows of another, when they are read."""

    def __init__(self, base: Tensor, derive: Callable[[Array, slice], Array]) -> None:
        self.name, self.shape, self.dtype = base.name, base.shape, np.dtype(np.float64)
        self.base, self.derive = base, derive

    def read(self, start: int, stop: int) -> Array:
        width = self.size // self.shape[0]
        first, last = start // width, -(-stop // width)
        rows = self.base.read(first * width, last * width).astype(np.float64).reshape(-1, *self.shape[1:])
        with np.errstate(all="ignore"):
            derived = self.derive(rows, slice(first, last))
        return derived.reshape(-1)[start - first * width : stop - first * width]


class RearrangedTensor(Tensor):
    """Another tensor with its entries in another order. Reading any part reads all of it."""

    def __init__(self, base: Tensor, shape: Shape, rearrange: Callable[[Array], Array]) -> None:
        self.name, self.shape, self.dtype = base.name, shape, base.dtype
        self.base, self.rearrange = base, rearrange

    def read(self, start: int, stop: int) -> Array:
        return self.whole().flat[start:stop]

    def whole(self) -> Array:
        return self.rearrange(self.base.whole()).reshape(self.shape)

    def blocks(self) -> Iterator[Array]:
        return ArrayTensor(self.name, np.ascontiguousarray(self.whole())).blocks()

    def converted(self, dtype: np.dtype[Any]) -> Tensor:
        # The rearranging stays outermost, where a Matrix sees it and does it once.
        return RearrangedTensor(self.base.converted(dtype), self.shape, self.rearrange)


class TransposedTensor(RearrangedTensor):
    """A transposed matrix. A Matrix sees through it, and still reads the stored rows in blocks."""

    def __init__(self, base: Tensor) -> None:
        super().__init__(base, base.shape[::-1], np.transpose)

    def converted(self, dtype: np.dtype[Any]) -> Tensor:
        return TransposedTensor(self.base.converted(dtype))


def compact(values: Array) -> Array:
    """An array that broadcasts to this one, with each axis that only repeats one entry cut to size 1."""
    return np.asarray(values[tuple(slice(None) if stride else slice(1) for stride in values.strides)])
