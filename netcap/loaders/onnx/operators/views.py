"""Operators that only change a tensor's shape, order of axes or type, or nothing at all."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from netcap.errors import ShapeError
from netcap.graph.nodes import Node
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.file import is_float
from netcap.loaders.onnx.operators.arguments import (
    FOLD_FIRST,
    Integers,
    Number,
    axes_of,
    flag,
    integers,
    number,
    training_refusal,
)
from netcap.loaders.onnx.operators.table import FoldContext, OperatorContext, Value, define, operator
from netcap.loaders.unreadable import Unreadable
from netcap.weights.tensors import Array, Tensor

_RESHAPE = Trait.VIEW | Trait.RESHAPE | Trait.COMMUTES | Trait.ANY_TYPE
_CAST = Trait.CAST | Trait.KEEPS_SHAPE | Trait.ANY_TYPE

define("Identity", _RESHAPE, lower=lambda context, x: x, function=lambda x: x)


def _fold_cast(
    context: FoldContext, x: Array, like: Array | None = None, *, to: int = 0, saturate: int = 1, round_mode: str = ""
) -> Array:
    target = context.types[0]
    is_narrow_integer = "int" in target.name and target.kind not in "iu"
    if target == x.dtype:
        return x
    if x.dtype.hasobject or target.hasobject or "e8m0" in target.name or (is_narrow_integer and is_float(x.dtype)):
        raise Unreadable(f"netcap does not fold a cast from {x.dtype} to {target}", FOLD_FIRST)
    if x.dtype.kind not in "biuf" or x.itemsize == 1:
        x = x.astype(np.float32 if is_float(x.dtype) else np.int64)
    if is_float(target) and target.itemsize == 1:
        largest = float(ml_dtypes.finfo(target).max)  # type: ignore[no-untyped-call]
        return np.asarray(np.clip(x, -largest, largest) if saturate else x, np.float32)
    if is_float(x.dtype) and target.kind in "iu":
        whole, held = np.trunc(x.astype(np.float64)), np.iinfo(target)
        if not ((whole >= held.min) & (whole < held.max + 1.0)).all():
            raise Unreadable(f"a value lies outside {target}, and runtimes disagree on its cast", FOLD_FIRST)
    return x


def _cast(context: OperatorContext, x: Node, like: Value | None = None, **unused: object) -> Node:
    """The lowering has checked the type. The other attributes concern 8-bit floats, which it refuses."""
    return x


_CAST_FIELDS = {"lower": _cast, "fold": _fold_cast, "further_attributes": ("to", "saturate", "round_mode")}
# Whether a Cast is a view depends on its attribute.
define("Cast", _CAST, **_CAST_FIELDS)
define("CastLike", _CAST | Trait.VIEW, result_type=1, **_CAST_FIELDS)


def _fold_dropout(
    context: FoldContext,
    x: Array,
    ratio: Array | float | None = None,
    training_mode: Array | None = None,
    *,
    is_test: int = 0,
    seed: int = 0,
) -> list[Array]:
    if training_mode is not None and training_mode.any() and (ratio is None or np.any(ratio)):
        raise training_refusal()
    return [x, np.ones(x.shape, bool)]


@operator("Dropout", Trait.VIEW | Trait.RESHAPE, fold=_fold_dropout, further_attributes=("is_test", "seed"))
def dropout(
    context: OperatorContext, x: Node, ratio: Number = None, training_mode: Number = None, **unused: object
) -> Node:
    if number(training_mode, 0) and number(ratio, 0.5):
        raise training_refusal()
    context.note("Dropout is read as the identity, as in inference.")
    return x


def _fold_reshape(context: FoldContext, x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    if min(integers(shape), default=0) < -1:
        raise ShapeError(f"the shape {integers(shape)} has a negative size")
    return x.reshape([x.shape[i] if size == 0 and not allowzero else size for i, size in enumerate(integers(shape))])


@operator("Reshape", _RESHAPE, fold=_fold_reshape)
def reshape(context: OperatorContext, x: Node, shape: Tensor, *, allowzero: int = 0) -> Node:
    sizes = integers(shape)
    if not flag("allowzero", allowzero):
        sizes = [x.shape[i] if size == 0 and i < len(x.shape) else size for i, size in enumerate(sizes)]
    known = [size for size in sizes if size != -1]
    if len(known) < len(sizes) - 1 or min(known, default=1) < 1 or x.size % math.prod(known):
        raise ShapeError(f"the shape {list(x.shape)} does not fit the new shape {sizes}")
    return context.builder.reshape(x, tuple(x.size // math.prod(known) if size == -1 else size for size in sizes))


def _flat(shape: tuple[int, ...], axis: int) -> tuple[int, int]:
    return math.prod(shape[:axis]), math.prod(shape[axis:])


@operator("Flatten", _RESHAPE, fold=lambda context, x, axis=1: x.reshape(_flat(x.shape, axis)))
def flatten(context: OperatorContext, x: Node, *, axis: int = 1) -> Node:
    if abs(axis) > len(x.shape):
        raise ShapeError(f"axis {axis} does not exist in the shape {list(x.shape)}")
    return context.builder.reshape(x, _flat(x.shape, axis))


@operator("Squeeze", _RESHAPE, fold=lambda context, x, axes=None: x.squeeze(tuple(integers(axes)) or None))
def squeeze(context: OperatorContext, x: Node, axes: Integers = None) -> Node:
    dropped = axes_of(axes, len(x.shape)) or [axis for axis, size in enumerate(x.shape) if size == 1]
    return context.builder.reshape(x, tuple(size for axis, size in enumerate(x.shape) if axis not in dropped))


@operator("Unsqueeze", _RESHAPE, fold=lambda context, x, axes: np.expand_dims(x, integers(axes)))
def unsqueeze(context: OperatorContext, x: Node, axes: Integers) -> Node:
    shape = list(x.shape)
    for axis in sorted(axes_of(axes, len(shape) + len(integers(axes)))):
        shape.insert(axis, 1)
    return context.builder.reshape(x, tuple(shape))


@operator("Transpose", _RESHAPE & ~Trait.RESHAPE, fold=lambda context, x, perm=None: x.transpose(perm or None))
def transpose(context: OperatorContext, x: Node, *, perm: list[int] | None = None) -> Node:
    return context.builder.transpose(x, perm or range(len(x.shape))[::-1])
