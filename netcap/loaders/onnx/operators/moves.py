"""Operators that select, join, repeat or rearrange entries."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

import numpy as np

from netcap.errors import NetcapError, ShapeError
from netcap.graph.builder import broadcast_shape
from netcap.graph.nodes import Node
from netcap.graph.windows import Taps
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.operators.arguments import Integers, axes_of, axis_of, integers, number, one_of
from netcap.loaders.onnx.operators.table import FoldContext, OperatorContext, Value, any_inputs, one_factor, operator
from netcap.loaders.onnx.operators.tabular import table_lookup
from netcap.loaders.unreadable import Unreadable
from netcap.options import Shape
from netcap.weights.tensors import Array, Tensor, compact

_MOVE = Trait.ANY_TYPE | Trait.COMMUTES


def _joined_constant(context: OperatorContext, name: str, values: Array, shape: Shape) -> Node:
    if not (values < np.inf).all():
        raise NetcapError(f"{name} holds NaN or infinite values", "Export the model again with finite constants.")
    return context.builder.constant(values, shape)


@operator(
    "Concat", _MOVE | Trait.SELECTS, accepts=any_inputs, fold=lambda context, *parts, axis: np.concatenate(parts, axis)
)
def concat(context: OperatorContext, *parts: Value, axis: int) -> Node:
    nodes = [
        _joined_constant(context, f"tensor {part.name!r}", compact(part.whole()).astype(np.float64), part.shape)
        if isinstance(part, Tensor)
        else part
        for part in parts
        if part.size
    ]
    return context.builder.concat(nodes, axis_of(axis, len(nodes[0].shape)))


def _slices(
    shape: Shape, starts: Integers, ends: Integers, axes: Integers, steps: Integers
) -> Iterator[tuple[int, range]]:
    """Each axis that is sliced, with the positions that remain."""
    firsts, lasts = integers(starts), integers(ends)
    sliced = axes_of(integers(axes) or range(len(firsts)), len(shape))
    strides = integers(steps) or [1] * len(firsts)
    if len({len(firsts), len(lasts), len(sliced), len(strides)}) > 1 or 0 in strides:
        raise ShapeError("its starts, ends, axes and steps do not fit together")
    for axis, start, end, step in zip(sliced, firsts, lasts, strides, strict=True):
        start, end = (position + shape[axis] if position < 0 else position for position in (start, end))
        low, high = (0, shape[axis]) if step > 0 else (-1, shape[axis] - 1)
        yield axis, range(min(max(start, 0), high), min(max(end, low), high), step)


def _fold_slice(
    context: FoldContext, x: Array, starts: Integers, ends: Integers, axes: Integers = None, steps: Integers = None
) -> Array:
    for end, (axis, kept) in zip(integers(ends), _slices(x.shape, starts, ends, axes, steps), strict=True):
        if kept.step < 0 and end in (2**31 - 1, 2**63 - 1):
            raise Unreadable("runtimes disagree on a backward slice up to the largest integer", "End it below 0.")
        x = x[(slice(None),) * axis + (slice(kept.start, None if kept.stop < 0 else kept.stop, kept.step),)]
    return x


@operator("Slice", _MOVE | Trait.SELECTS, fold=_fold_slice)
def slice_(
    context: OperatorContext, x: Node, starts: Integers, ends: Integers, axes: Integers = None, steps: Integers = None
) -> Node:
    for axis, kept in _slices(x.shape, starts, ends, axes, steps):
        x = context.builder.take(x, axis, kept)
    return x


def _part_sizes(size: int, count: int, split: Integers, num_outputs: int | None) -> list[int]:
    part = -(-size // count) if num_outputs else size // count
    sizes = integers(split) or [part] * (count - 1) + [size - part * (count - 1) if num_outputs else part]
    if len(sizes) != count or sum(sizes) != size or min(sizes) < 0 or num_outputs not in (None, count):
        raise ShapeError(f"an axis of size {size} does not fit {count} parts of the sizes {sizes}")
    return sizes


def _fold_split(
    context: FoldContext, x: Array, split: Integers = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Array]:
    sizes = _part_sizes(x.shape[axis], len(context.types), split, num_outputs or None)
    return np.split(x, list(accumulate(sizes[:-1])), axis)


@operator("Split", _MOVE | Trait.SELECTS | Trait.MANY_OUTPUTS, fold=_fold_split)
def split_(
    context: OperatorContext, x: Node, split: Integers = None, *, axis: int = 0, num_outputs: int | None = None
) -> list[Node]:
    axis = axis_of(axis, len(x.shape))
    sizes = _part_sizes(x.shape[axis], len(context.outputs), split, num_outputs)
    parts = []
    for name, length, end in zip(context.outputs, sizes, accumulate(sizes), strict=True):
        context.builder.name = name
        parts.append(context.builder.take(x, axis, range(end - length, end)))
    return parts


@operator(
    "Gather",
    _MOVE | Trait.SELECTS | Trait.LOOKS_UP,
    accepts=one_factor,
    otherwise="from a computed tensor with computed indices",
    fold=lambda context, x, indices, axis=0: x.take(indices, axis),
    result_type=0,
    categories=(1,),
)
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


def _paddings(shape: Shape, pads: Integers, axes: Integers, mode: str) -> Iterable[tuple[int, int, int]]:
    """Each axis that is padded, with the entries before and after it. A negative number removes entries."""
    one_of("mode", mode, ("constant", "reflect", "edge", "wrap"))
    amounts = integers(pads)
    padded = list(range(len(shape))) if axes is None else axes_of(axes, len(shape))
    if len(amounts) != 2 * len(padded):
        raise ShapeError(f"the pads {amounts} do not fit the shape {list(shape)}")
    return zip(padded, amounts, amounts[len(padded) :], strict=False)


def _fold_pad(
    context: FoldContext, x: Array, pads: Integers, value: Any = None, axes: Integers = None, *, mode: Any = "constant"
) -> Array:
    widths, kept = [(0, 0)] * x.ndim, [slice(None)] * x.ndim
    for axis, before, after in _paddings(x.shape, pads, axes, mode):
        widths[axis] = max(before, 0), max(after, 0)
        kept[axis] = slice(max(-before, 0), x.shape[axis] - max(-after, 0))
        if kept[axis].start > kept[axis].stop:
            raise ShapeError(f"the pads {integers(pads)} remove more than the shape {list(x.shape)} has")
    fill: dict[str, Any] = {"constant_values": np.reshape(0 if value is None else value, ())}
    return np.asarray(np.pad(x[tuple(kept)], widths, mode, **(fill if mode == "constant" else {})))


@operator("Pad", _MOVE, fold=_fold_pad)
def pad(
    context: OperatorContext,
    x: Node,
    pads: Integers,
    value: Tensor | float | None = None,
    axes: Integers = None,
    *,
    mode: Any = "constant",
) -> Node:
    for axis, before, after in _paddings(x.shape, pads, axes, mode):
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


@operator("DepthToSpace", _MOVE)
def depth_to_space(context: OperatorContext, x: Node, *, blocksize: int, mode: str = "DCR") -> Node:
    (n, channels, h, w), b = _image_shape(x, blocksize, mode), blocksize
    c = channels // b**2
    if mode == "DCR":
        return _shuffled(context, x, (n, b, b, c, h, w), (0, 3, 4, 1, 5, 2), (n, c, h * b, w * b))
    return _shuffled(context, x, (n, c, b, b, h, w), (0, 1, 4, 2, 5, 3), (n, c, h * b, w * b))


@operator("SpaceToDepth", _MOVE)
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


def _repeats(shape: Shape, repeats: Tensor | Array) -> list[int]:
    if repeats.shape != (len(shape),):
        raise ShapeError(f"the repeats {integers(repeats)} do not fit the shape {list(shape)}")
    return integers(repeats)


@operator("Tile", _MOVE, fold=lambda context, x, repeats: np.tile(x, _repeats(x.shape, repeats)))
def tile(context: OperatorContext, x: Node, repeats: Tensor) -> Node:
    return _repeated(context, x, tuple(map(math.prod, zip(x.shape, _repeats(x.shape, repeats), strict=True))))


@operator("Expand", _MOVE | Trait.SELECTS | Trait.FOLDS_LAZILY)
def expand(context: OperatorContext, x: Node, shape: Tensor) -> Node:
    target = broadcast_shape(x.shape, tuple(integers(shape)))
    x = context.builder.reshape(x, (1,) * (len(target) - len(x.shape)) + x.shape)
    return x if x.shape == target else _repeated(context, x, target)
