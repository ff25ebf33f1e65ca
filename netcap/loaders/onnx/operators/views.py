"""Operators whose result stands for the tensor behind it."""

from __future__ import annotations

import math

from netcap.errors import ShapeError
from netcap.graph.nodes import Node
from netcap.loaders.onnx.operators.table import (
    Integers,
    OperatorContext,
    Value,
    axes_of,
    flag,
    integers,
    number,
    operator,
    training_refusal,
)
from netcap.weights.tensors import Tensor


@operator("Identity", any_type=True)
def identity(context: OperatorContext, x: Node) -> Node:
    return x


@operator("Cast", "CastLike", any_type=True)
def cast(
    context: OperatorContext,
    x: Node,
    like: Value | None = None,
    *,
    to: int = 0,
    saturate: int = 1,
    round_mode: str = "",
) -> Node:
    """The lowering has checked the type. The other attributes concern 8-bit floats, which it refuses."""
    return x


@operator("Dropout")
def dropout(
    context: OperatorContext,
    x: Node,
    ratio: Tensor | float | None = None,
    training_mode: Tensor | None = None,
    *,
    is_test: int = 0,
    seed: int = 0,
) -> Node:
    if number(training_mode, 0) and number(ratio, 0.5):
        raise training_refusal()
    context.note("Dropout is read as the identity, as in inference.")
    return x


@operator("Reshape", any_type=True)
def reshape(context: OperatorContext, x: Node, shape: Tensor, *, allowzero: int = 0) -> Node:
    sizes = integers(shape)
    if not flag("allowzero", allowzero):
        sizes = [x.shape[i] if size == 0 and i < len(x.shape) else size for i, size in enumerate(sizes)]
    known = [size for size in sizes if size != -1]
    if len(known) < len(sizes) - 1 or min(known, default=1) < 1 or x.size % math.prod(known):
        raise ShapeError(f"the shape {list(x.shape)} does not fit the new shape {sizes}")
    return context.builder.reshape(x, tuple(x.size // math.prod(known) if size == -1 else size for size in sizes))


@operator("Flatten", any_type=True)
def flatten(context: OperatorContext, x: Node, *, axis: int = 1) -> Node:
    if abs(axis) > len(x.shape):
        raise ShapeError(f"axis {axis} does not exist in the shape {list(x.shape)}")
    return context.builder.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze", any_type=True)
def squeeze(context: OperatorContext, x: Node, axes: Integers = None) -> Node:
    dropped = axes_of(axes, len(x.shape)) or [axis for axis, size in enumerate(x.shape) if size == 1]
    return context.builder.reshape(x, tuple(size for axis, size in enumerate(x.shape) if axis not in dropped))


@operator("Unsqueeze", any_type=True)
def unsqueeze(context: OperatorContext, x: Node, axes: Integers) -> Node:
    shape = list(x.shape)
    for axis in sorted(axes_of(axes, len(shape) + len(integers(axes)))):
        shape.insert(axis, 1)
    return context.builder.reshape(x, tuple(shape))


@operator("Transpose", any_type=True)
def transpose(context: OperatorContext, x: Node, *, perm: list[int] | None = None) -> Node:
    return context.builder.transpose(x, perm or range(len(x.shape))[::-1])
