"""The integers of a quantized tensor and the real values that they stand for: (integer − zero point) · scale."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np

from netcap.errors import ShapeError
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.file import element_type, is_float
from netcap.options import Shape
from netcap.weights.tensors import Array, ArrayTensor, RearrangedTensor, Tensor

_FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True)
class Levels:
    """The numbers that a quantized tensor can hold: integers, or those of a narrow float type."""

    dtype: np.dtype[Any]
    low: float
    high: float
    # The type in which a value is divided by the scale.
    precision: np.dtype[Any] = _FLOAT32

    @classmethod
    def of(cls, dtype: np.dtype[Any], saturate: bool = True) -> Levels:
        if is_float(dtype):
            largest = float(ml_dtypes.finfo(dtype).max) if saturate else math.inf  # type: ignore[no-untyped-call]
            return cls(dtype, -largest, largest)
        if "int" not in dtype.name:
            raise ShapeError(f"{dtype} is no type for quantized values")
        integers = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
        return cls(dtype, float(integers.min), float(integers.max))

    def nearest(self, values: Array, scale: Array, zero_point: Array) -> Array:
        """The nearest level to each value, in a runtime's precision, so that a tie goes the same way."""
        with np.errstate(all="ignore"):
            steps = np.asarray(values.astype(self.precision) / scale.astype(self.precision), np.float32)
            if is_float(self.dtype):
                clipped = np.asarray(np.clip(steps + zero_point, self.low, self.high))
                return clipped.astype(self.dtype).astype(np.float32)
            return np.asarray(np.clip(np.rint(steps) + zero_point, self.low, self.high))


@dataclass(frozen=True)
class IntegerGrid:
    """A scale and a zero point for the whole tensor, for each position of one axis, or for each block along it."""

    scale: Tensor
    zero_point: Tensor
    levels: Levels
    axis: int = 1
    block: int = 0

    @classmethod
    def of(
        cls, call: Call, scale: Tensor, zero_point: Tensor | None, dtype: np.dtype[Any] | None = None
    ) -> IntegerGrid:
        """The grid of a QuantizeLinear, or of a DequantizeLinear that reads integers of this type."""
        attributes = call.values()
        if dtype is None:
            code = attributes.get("output_dtype", 0)
            dtype = zero_point.dtype if zero_point else element_type(code) if code else np.dtype(np.uint8)
        zero_point = zero_point or ArrayTensor(scale.name, np.zeros((), np.float32))
        for tensor in (scale, zero_point):
            if not tensor.size or not (is_float(tensor.dtype) or "int" in tensor.dtype.name):
                raise ShapeError(f"tensor {tensor.name!r} is no scale or zero point")
        levels = Levels.of(dtype, bool(attributes.get("saturate", 1)))
        if call.opset >= 23:
            precision = element_type(attributes["precision"]) if attributes.get("precision") else scale.dtype
            levels = replace(levels, precision=precision) if is_float(precision) and precision.itemsize > 1 else levels
        return cls(scale, zero_point, levels, attributes.get("axis", 1), attributes.get("block_size", 0))

    @property
    def is_uniform(self) -> bool:
        return self.scale.size == self.zero_point.size == 1

    def numbers(self) -> tuple[float, float]:
        """The scale and the zero point of a uniform grid."""
        return float(self.scale.read(0, 1)[0]), float(self.zero_point.read(0, 1)[0])

    def means_the_same(self, other: IntegerGrid) -> bool:
        if self.is_uniform and other.is_uniform:
            return self.numbers() == other.numbers()
        pairs = ((self.scale, other.scale), (self.zero_point, other.zero_point))
        return (self.axis, self.block) == (other.axis, other.block) and all(
            np.array_equal(a.whole().astype(np.float32), b.whole().astype(np.float32)) for a, b in pairs
        )

    def check_fits(self, shape: Shape) -> None:
        if self.is_uniform:
            return
        if not -len(shape) <= self.axis < len(shape) or self.block < 0:
            raise ShapeError(f"the axis {self.axis} or the block size does not fit the shape {list(shape)}")
        expected = [shape[self.axis]]
        if self.block:
            expected = list(shape)
            expected[self.axis] = -(-shape[self.axis] // self.block)
        # In a matrix product, the scales of the columns may also be a row.
        as_row = [1] * (len(shape) - 1) + expected if self.axis == -1 and not self.block else expected
        for tensor in (self.scale, self.zero_point):
            if tensor.size != 1 and list(tensor.shape) not in (expected, as_row):
                raise ShapeError(
                    f"tensor {tensor.name!r} of shape {list(tensor.shape)} does not fit "
                    f"axis {self.axis} of the shape {list(shape)}"
                )

    def spread(self, shape: Shape) -> tuple[Array, Array]:
        """The scale and the zero point, shaped to broadcast against a tensor."""

        def spread(tensor: Tensor) -> Array:
            values = tensor.whole().astype(np.float32)
            if values.size == 1:
                return values.reshape(())
            if self.block:
                return values.take(np.arange(shape[self.axis]) // self.block, self.axis)
            return values.reshape(-1, *(1,) * (len(shape) - 1 - self.axis % len(shape)))

        self.check_fits(shape)
        return spread(self.scale), spread(self.zero_point)

    def row_width(self, shape: Shape) -> int:
        """How many entries are converted as one row: all that follow the axis, or the axis itself if none do."""
        if self.is_uniform:
            return 1
        return math.prod(shape[self.axis % len(shape) + 1 :]) if self._has_inner_axes(shape) else shape[self.axis]

    def of_rows(self, tensor: Tensor, shape: Shape, first: int, last: int) -> Array:
        """The scale or the zero point of these rows, which is all that is read of it."""
        if tensor.size == 1:
            return tensor.read(0, 1).astype(np.float32)
        length, width = shape[self.axis], self.row_width(shape)
        blocks = tensor.shape[self.axis] if self.block else length
        if not self._has_inner_axes(shape):
            if not self.block:
                return tensor.read(0, length).astype(np.float32)
            values = tensor.read(first * blocks, last * blocks).astype(np.float32).reshape(-1, blocks)
            return values.take(np.arange(length) // self.block, 1)
        outer, position = np.divmod(np.arange(first, last), length)
        if not self.block:
            return np.asarray(tensor.read(0, length).astype(np.float32)[position, None])
        rows = outer * blocks + position // self.block
        values = tensor.read(int(rows[0]) * width, int(rows[-1] + 1) * width).astype(np.float32).reshape(-1, width)
        return np.asarray(values[rows - rows[0]])

    def _has_inner_axes(self, shape: Shape) -> bool:
        return math.prod(shape[self.axis % len(shape) + 1 :]) > 1


Convert = Callable[[Array, Array, Array], Array]


class ConvertedOnGrid(Tensor):
    """A constant that is quantized or dequantized as it is read, so that a stored weight stays on disk."""

    def __init__(self, base: Tensor, grid: IntegerGrid, dtype: np.dtype[Any], convert: Convert) -> None:
        grid.check_fits(base.shape)
        self.name, self.shape, self.dtype = base.name, base.shape, dtype
        self.base, self.grid, self.convert = base, grid, convert

    def read(self, start: int, stop: int) -> Array:
        if start == stop:
            return np.empty(0, self.dtype)
        width = self.grid.row_width(self.shape)
        first, last = start // width, -(-stop // width)
        rows = self.base.read(first * width, last * width).reshape(-1, width)
        scale, zero_point = (
            self.grid.of_rows(tensor, self.shape, first, last) for tensor in (self.grid.scale, self.grid.zero_point)
        )
        with np.errstate(all="ignore"):
            converted = self.convert(rows, scale, zero_point).astype(self.dtype, copy=False)
        return converted.reshape(-1)[start - first * width : stop - first * width]


def _real_values(integers: Array, scale: Array, zero_point: Array) -> Array:
    values = integers.astype(np.float32)
    if zero_point.any():
        values -= zero_point
    values *= scale
    return values


def _on_grid(base: Tensor, grid: IntegerGrid, dtype: np.dtype[Any], convert: Convert) -> Tensor:
    result = ConvertedOnGrid(base, grid, dtype, convert)
    if not isinstance(base, RearrangedTensor):
        return result
    # Any part of such a tensor costs the whole, so its readers must know to read it once.
    return RearrangedTensor(result, result.shape, np.asarray)


def dequantized(integers: Tensor, grid: IntegerGrid, dtype: np.dtype[Any]) -> Tensor:
    if not is_float(dtype):
        raise ShapeError(f"{dtype} is no type for dequantized values")
    return _on_grid(integers, grid, dtype, _real_values)


def quantized(values: Tensor, grid: IntegerGrid) -> Tensor:
    def nearest(rows: Array, scale: Array, zero_point: Array) -> Array:
        levels = grid.levels.nearest(rows, scale, zero_point)
        # An integer would hide that training has diverged.
        if np.isnan(levels).any() or not np.isfinite(rows).all():
            raise values.not_finite()
        return levels

    if not is_float(values.dtype) and values.dtype != np.int32:
        raise ShapeError(f"tensor {values.name!r} of type {values.dtype} cannot be quantized")
    return _on_grid(values, grid, grid.levels.dtype, nearest)
