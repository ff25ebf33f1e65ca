"""The roundings of a quantized model's computed tensors. They act on data, and are measured as views."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from netcap.errors import NetcapError
from netcap.graph.data_operations import DataOperation
from netcap.graph.nodes import Node
from netcap.graph.primitives import Operation, Reshape, Role, WithoutParameters
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.calls import OWN_DOMAIN, ROUNDING
from netcap.loaders.onnx.operators.grid import IntegerGrid, Levels
from netcap.loaders.onnx.operators.table import OperatorContext, operator
from netcap.options import Shape
from netcap.weights.tensors import Array


def is_never_negative(low: float, high: float) -> bool:
    """Whether a gated unit's factor with this range is at least 0. The quantized 1 of 1 − σ may be a step short."""
    return low >= -high / 127


class Quantization(DataOperation, WithoutParameters):
    rounds = True

    def measured_as(self) -> Operation:
        return Reshape()

    def for_one_example(self, alike: Callable[[Array], Array]) -> DataOperation:
        return self

    def for_shape(self, shape: Shape) -> Quantization:
        return self


@dataclass(frozen=True, eq=False)
class OnGrid(Quantization):
    """A quantization whose scale and zero point the file fixes. Both broadcast against the tensor."""

    scale: Array
    zero_point: Array
    levels: Levels

    @property
    def starts_at_zero(self) -> bool:
        """Whether the grid has no negative value."""
        return bool((self.zero_point == self.levels.low).all())

    def for_one_example(self, alike: Callable[[Array], Array]) -> DataOperation:
        return replace(self, scale=alike(self.scale), zero_point=alike(self.zero_point))

    @abstractmethod
    def _integers(self, values: Array) -> Array: ...

    def compute(self, values: Array) -> Array:
        return np.asarray((self._integers(values) - self.zero_point) * self.scale, np.float64)


class Rounding(OnGrid):
    """Rounds to the nearest value that the grid can represent."""

    def _integers(self, values: Array) -> Array:
        return self.levels.nearest(values, self.scale, self.zero_point)


class Truncation(Rounding):
    """Drops the fraction, as onnxruntime does for an integer that it interpolates."""

    def _integers(self, values: Array) -> Array:
        # The real values are rounded themselves, so a whole number may come out slightly below itself.
        integers = np.trunc(np.round(values / self.scale + self.zero_point, 4))
        return np.asarray(np.clip(integers, self.levels.low, self.levels.high), np.float32)


class IntegerInput(OnGrid):
    """Turns an input of quantized integers into the real values that they stand for."""

    def _integers(self, values: Array) -> Array:
        return values.astype(np.float32)


@dataclass(frozen=True, eq=False)
class AwaitingShape:
    """A rounding or an integer input, until the shape of its tensor is known."""

    kind: type[Rounding | IntegerInput]
    grid: IntegerGrid

    @property
    def starts_at_zero(self) -> bool:
        return bool((self.grid.zero_point.whole().astype(np.float32) == self.grid.levels.low).all())

    def for_shape(self, shape: Shape) -> Quantization:
        scale, zero_point = self.grid.spread(shape)
        if not (np.isfinite(scale) & (scale > 0)).all():
            raise NetcapError(
                f"the scale {self.grid.scale.name!r} is not positive and finite", "Calibrate and quantize again."
            )
        return self.kind(scale, zero_point, self.grid.levels)

    def compute(self, values: Array) -> Array:
        return self.for_shape(values.shape[1:]).compute(values)


class DynamicRounding(Quantization):
    """Rounds to 256 levels that span 0 and the values of each example."""

    def compute(self, values: Array) -> Array:
        rows = values.reshape(len(values), -1).astype(np.float32)
        low, high = np.minimum(rows.min(1, keepdims=True), 0), np.maximum(rows.max(1, keepdims=True), 0)
        levels = Levels.of(np.dtype(np.uint8))
        scale = np.where(high == low, np.float32(1), (high - low) / np.float32(levels.high))
        zero_point = levels.nearest(-low, scale, np.zeros((), np.float32))
        return Rounding(scale, zero_point, levels).compute(rows).reshape(values.shape)


@dataclass(frozen=True, eq=False)
class BlockRounding(Quantization):
    """Rounds each block along the last axis on a grid of its own, on which its largest magnitude is 127."""

    block: int

    def compute(self, values: Array) -> Array:
        width = values.shape[-1]
        largest = np.maximum.reduceat(np.abs(values), np.arange(0, width, self.block), axis=-1)
        scale = np.where(largest > 0, largest / 127, 1.0).take(np.arange(width) // self.block, -1)
        return np.asarray(np.rint(values / scale) * scale)


@operator(f"{OWN_DOMAIN}.{ROUNDING}", Trait.VIEW)
def lower_rounding(context: OperatorContext, x: Node, *, rounding: Quantization | AwaitingShape) -> Node:
    return context.builder.add(rounding.for_shape(x.shape), Role.VIEW, [x], x.shape)
