"""Operators that sum, compare or normalize along axes. Constant floats are summed in float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from netcap.errors import ShapeError
from netcap.graph.builder import Builder
from netcap.graph.nodes import Node
from netcap.graph.primitives import Role, Take
from netcap.graph.windows import Taps
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.operators.arguments import Integers, axes_of, flag, integers
from netcap.loaders.onnx.operators.table import FoldContext, OperatorContext, define, folds
from netcap.loaders.unreadable import Unreadable
from netcap.weights.tensors import Array

# Takes an array, and the keywords axis and keepdims.
Reduce = Callable[..., Any]
_LARGEST_MIN_POOL = 4096


def _wide(x: Array) -> Array:
    return x.astype(np.float64) if x.dtype.kind == "f" else x


def _extreme(reduce: Reduce, is_largest: bool, x: Array, **where: Any) -> Any:
    """Of no entries, the largest is the least value of the type, and the other way round."""
    if x.size:
        return reduce(x, **where)
    ends: tuple[float, float] = (False, True) if x.dtype.kind == "b" else (-math.inf, math.inf)
    if x.dtype.kind in "iu":
        ends = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return reduce(x, initial=ends[0 if is_largest else 1], **where)


def _fold_by(reduce: Reduce) -> Callable[..., Any]:
    def fold(
        context: FoldContext, x: Array, axes: Integers = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        # Over no axes, a reduction still takes the absolute values or the squares.
        axis = tuple(integers(axes)) or (() if noop_with_empty_axes else None)
        return reduce(_wide(x), axis=axis, keepdims=bool(keepdims))

    return fold


def _lower_by(join: Callable[[Builder, Node, dict[int, Taps]], Node], average: bool = False) -> Callable[..., Node]:
    def lower(
        context: OperatorContext, x: Node, axes: Integers = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Node:
        everything = () if flag("noop_with_empty_axes", noop_with_empty_axes) else range(len(x.shape))
        taps = context.builder.reduction_taps(x, axes_of(axes, len(x.shape)) or everything, average)
        y = join(context.builder, x, taps)
        if flag("keepdims", keepdims):
            return y
        return context.builder.reshape(y, tuple(size for axis, size in enumerate(y.shape) if axis not in taps))

    return lower


def _min_pool(builder: Builder, x: Node, taps: dict[int, Taps]) -> Node:
    """The least of its slices, as Min reads them."""
    shape = tuple(1 if axis in taps else size for axis, size in enumerate(x.shape))
    count = x.size // math.prod(shape)
    if count > _LARGEST_MIN_POOL:
        raise Unreadable(
            f"it compares {count:,} entries; the limit is {_LARGEST_MIN_POOL:,}", "Write it as -ReduceMax(-x)."
        )
    x = builder.transpose(x, sorted(range(len(shape)), key=lambda axis: axis in taps))
    windows = builder.reshape(x, (x.size // count, count))
    slices = [
        builder.add(Take(1, np.array([i]), implicit=True), Role.MOVE, [windows], (windows.shape[0], 1))
        for i in range(count)
    ]
    return builder.maximum([builder.reshape(each, shape) for each in slices], least=True)


define("ReduceSum", Trait.TOTALS, lower=_lower_by(Builder.stencil), fold=_fold_by(np.sum))
define("ReduceMean", Trait.TOTALS, lower=_lower_by(Builder.stencil, average=True), fold=_fold_by(np.mean))
define("ReduceMax", Trait.COMMUTES, lower=_lower_by(Builder.max_pool), fold=_fold_by(partial(_extreme, np.max, True)))
define("ReduceMin", Trait.COMMUTES, lower=_lower_by(_min_pool), fold=_fold_by(partial(_extreme, np.min, False)))
define("ReduceProd", fold=_fold_by(np.prod))
define("ReduceL1", fold=_fold_by(lambda x, **where: np.abs(x).sum(**where)))
define("ReduceL2", fold=_fold_by(lambda x, **where: np.sqrt(np.square(x, dtype=np.float64).sum(**where))))
define("ReduceSumSquare", fold=_fold_by(lambda x, **where: np.square(x).sum(**where)))


def _position(
    find: Reduce, context: FoldContext, x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Any:
    if select_last_index:
        return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=bool(keepdims))
    return find(x, axis, keepdims=bool(keepdims))


define("ArgMax", Trait.HEAD, fold=partial(_position, np.argmax))
define("ArgMin", fold=partial(_position, np.argmin))
define("TopK", Trait.COMMUTES)


@folds("CumSum", Trait.KEEPS_SHAPE)
def running_sum(context: FoldContext, x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
    terms = np.moveaxis(_wide(x), axis.item(), 0)[:: -1 if reverse else 1]
    if exclusive:
        terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
    return np.moveaxis(np.cumsum(terms, 0)[:: -1 if reverse else 1], 0, axis.item())


@folds("LpNormalization", Trait.KEEPS_SHAPE)
def normalized(context: FoldContext, x: Array, *, axis: int = -1, p: int = 2) -> Array:
    if p not in (1, 2):
        raise ShapeError(f"p = {p} is neither 1 nor 2")
    norms = np.linalg.norm(_wide(x), p, axis, keepdims=True)
    return np.asarray(x / np.where(norms == 0, 1.0, norms))


@folds("Softmax", Trait.KEEPS_SHAPE | Trait.HEAD)
def softmax(context: FoldContext, x: Array, *, axis: int | None = None) -> Array:
    # Before opset 13, it spans the given axis and all that follow.
    first = normalize_axis_index((1 if context.version < 13 else -1) if axis is None else axis, x.ndim)
    axes = tuple(range(first, x.ndim)) if context.version < 13 else (first,)
    powers = np.exp(_wide(x) - x.max(axes, keepdims=True))
    return np.asarray(powers / powers.sum(axes, keepdims=True))


define("LogSoftmax", Trait.KEEPS_SHAPE | Trait.HEAD)
define("Hardmax", Trait.KEEPS_SHAPE)
