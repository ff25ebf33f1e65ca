"""Operators that select, join, repeat or rearrange entries."""

from __future__ import annotations

import math
from itertools import accumulate
from typing import Literal

import numpy as np

from netcap.errors import NetcapError, ShapeError
from netcap.graph.builder import broadcast_shape
from netcap.graph.nodes import Node
from netcap.graph.windows import Taps
from netcap.loaders.onnx.operators.lookups import table_lookup
from netcap.loaders.onnx.operators.table import (
    Integers,
    OperatorContext,
    Value,
    any_inputs,
    axes_of,
    axis_of,
    integers,
    number,
    one_factor,
    one_of,
    operator,
)
from netcap.options import Shape
from netcap.weights.tensors import Array, Tensor, compact


def _joined_constant(context: OperatorContext, name: str, values: Array, shape: Shape) -> Node:
    if not (values < np.inf).all():
        raise NetcapError(f"{name} holds NaN or infinite values", "Export the model again with finite constants.")
    return context.builder.constant(values, shape)


@operator("Concat", accepts=any_inputs, any_type=True)
def concat(context: OperatorContext, *parts: Value, axis: int) -> Node:
    nodes = [
        _joined_constant(context, f"tensor {part.name!r}", compact(part.whole()).astype(np.float64), part.shape)
        if isinstance(part, Tensor)
        else part
        for part in parts
        if part.size
    ]
    return context.builder.concat(nodes, axis_of(axis, len(nodes[0].shape)))


@operator("Slice", any_type=True)
def slice_(
    context: OperatorContext, x: Node, starts: Integers, ends: Integers, axes: Integers = None, steps: Integers = None
) -> Node:
    firsts, lasts = integers(starts), integers(ends)
    sliced = axes_of(integers(axes) or range(len(firsts)), len(x.shape))
    strides = integers(steps) or [1] * len(firsts)
    if len({len(firsts), len(lasts), len(sliced), len(strides)}) > 1 or 0 in strides:
        raise ShapeError("its starts, ends, axes and steps do not fit together")
    for axis, start, end, step in zip(sliced, firsts, lasts, strides, strict=True):
        size = x.shape[axis]
        start, end = (position + size if position < 0 else position for position in (start, end))
        low, high = (0, size) if step > 0 else (-1, size - 1)
        x = context.builder.take(x, axis, range(min(max(start, 0), high), min(max(end, low), high), step))
    return x


@operator("Split", any_type=True, many_outputs=True)
def split_(
    context: OperatorContext, x: Node, split: Integers = None, *, axis: int = 0, num_outputs: int | None = None
) -> list[Node]:
    axis = axis_of(axis, len(x.shape))
    size, count = x.shape[axis], len(context.outputs)
    part = -(-size // count) if num_outputs else size // count
    sizes = integers(split) or [part] * (count - 1) + [size - part * (count - 1) if num_outputs else part]
    if len(sizes) != count or sum(sizes) != size or min(sizes) < 0 or num_outputs not in (None, count):
        raise ShapeError(f"an axis of size {size} does not fit {count} parts of the sizes {sizes}")
    parts = []
    for name, length, end in zip(context.outputs, sizes, accumulate(sizes), strict=True):
        context.builder.name = name
        parts.append(context.builder.take(x, axis, range(end - length, end)))
    return parts


@operator("Gather", accepts=one_factor, otherwise="from a computed tensor with computed indices", any_type=True)
def gather(context: OperatorContext, x: Value, indices: Value, *, axis: int = 0) -> Node:
    if isinstance(x, Tensor):
        assert isinstance(indices, Node)
        return table_lookup(context, x, indices, axis)
    assert isinstance(indices, Tensor)
    axis = axis_of(axis, len(x.shape))
    size, shape = x.shape[axis], (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    context.builder.check_size(shape)
    positions = indices.whole().reshape(-1)
    if positions.dtype.kind != "i" or positions.min() < -size or positions.max() >= size:
        raise ShapeError(f"the indices {indices.name!r} do not fit an axis of size {size}")
    return context.builder.reshape(context.builder.take(x, axis, positions.astype(np.int64) % size), shape)


@operator("Pad", any_type=True)
def pad(
    context: OperatorContext,
    x: Node,
    pads: Integers,
    value: Tensor | float | None = None,
    axes: Integers = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Node:
    one_of("mode", mode, ("constant", "reflect", "edge", "wrap"))
    amounts = integers(pads)
    padded = list(range(len(x.shape))) if axes is None else axes_of(axes, len(x.shape))
    if len(amounts) != 2 * len(padded):
        raise ShapeError(f"the pads {amounts} do not fit the shape {list(x.shape)}")
    for axis, before, after in zip(padded, amounts, amounts[len(padded) :], strict=False):
        x = context.builder.take(x, axis, range(max(-before, 0), x.shape[axis] - max(-after, 0)))
        before, after = max(before, 0), max(after, 0)
        if not before + after:
            continue
        context.builder.check_size(_with_size(x, axis, before + x.shape[axis] + after))
        if mode != "constant":
            context.builder.check_axes([before + x.shape[axis] + after])
            x = context.builder.take(x, axis, np.pad(np.arange(x.shape[axis]), (before, after), mode))
            continue
        fill = np.array(number(value, 0.0))
        left, right = (
            [_joined_constant(context, "the padding", fill, _with_size(x, axis, size))] if size else []
            for size in (before, after)
        )
        x = context.builder.concat([*left, x, *right], axis)
    return x


def _with_size(x: Node, axis: int, size: int) -> Shape:
    return (*x.shape[:axis], size, *x.shape[axis + 1 :])


def _image_shape(x: Node, blocksize: int, mode: str) -> Shape:
    one_of("mode", mode, ("DCR", "CRD"))
    if len(x.shape) != 4 or blocksize < 1:
        raise ShapeError(f"the shape {list(x.shape)} does not fit blocks of size {blocksize}")
    return x.shape


def _shuffled(context: OperatorContext, x: Node, split: Shape, order: Shape, shape: Shape) -> Node:
    builder = context.builder
    return builder.moved(builder.reshape(builder.transpose(builder.reshape(x, split), order), shape))


@operator("DepthToSpace", any_type=True)
def depth_to_space(context: OperatorContext, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    (n, channels, h, w), b = _image_shape(x, blocksize, mode), blocksize
    c = channels // b**2
    if mode == "DCR":
        return _shuffled(context, x, (n, b, b, c, h, w), (0, 3, 4, 1, 5, 2), (n, c, h * b, w * b))
    return _shuffled(context, x, (n, c, b, b, h, w), (0, 1, 4, 2, 5, 3), (n, c, h * b, w * b))


@operator("SpaceToDepth", any_type=True)
def space_to_depth(context: OperatorContext, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    (n, c, h, w), b = _image_shape(x, blocksize, mode), blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return _shuffled(context, x, (n, c, h // b, b, w // b, b), order, (n, c * b * b, h // b, w // b))


def _repeated(context: OperatorContext, x: Node, shape: Shape) -> Node:
    context.builder.check_size(shape)
    grown = {axis: size for axis, size in enumerate(shape) if size != x.shape[axis]}
    context.builder.check_axes(grown.values())
    return context.builder.stencil(
        x, {axis: Taps(np.arange(size)[:, None] % x.shape[axis]) for axis, size in grown.items()}
    )


@operator("Tile", any_type=True)
def tile(context: OperatorContext, x: Node, repeats: Tensor) -> Node:
    if repeats.shape != (len(x.shape),):
        raise ShapeError(f"the repeats {integers(repeats)} do not fit the shape {list(x.shape)}")
    return _repeated(context, x, tuple(map(math.prod, zip(x.shape, integers(repeats), strict=True))))


@operator("Expand", any_type=True)
def expand(context: OperatorContext, x: Node, shape: Tensor) -> Node:
    target = broadcast_shape(x.shape, tuple(integers(shape)))
    x = context.builder.reshape(x, (1,) * (len(target) - len(x.shape)) + x.shape)
    return x if x.shape == target else _repeated(context, x, target)
