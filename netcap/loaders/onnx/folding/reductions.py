"""Folds the operators that sum or compare along an axis. Floats are summed in float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from netcap import limits
from netcap.errors import ShapeError
from netcap.loaders.onnx.folding.registry import FOLDS, Form, Integers, folds, integers
from netcap.weights.tensors import Array

# Takes an array, and the keywords axis and keepdims.
Reduce = Callable[..., Any]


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


def _reduce(
    reduce: Reduce, form: Form, x: Array, axes: Integers = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Any:
    # Over no axes, a reduction still takes the absolute values or the squares.
    return reduce(_wide(x), axis=integers(axes) or (() if noop_with_empty_axes else None), keepdims=bool(keepdims))


_REDUCTIONS: dict[str, Reduce] = {
    "ReduceL1": lambda x, **where: np.abs(x).sum(**where),
    "ReduceL2": lambda x, **where: np.sqrt(np.square(x, dtype=np.float64).sum(**where)),
    "ReduceMax": partial(_extreme, np.max, True),
    "ReduceMean": np.mean,
    "ReduceMin": partial(_extreme, np.min, False),
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
    "ReduceSumSquare": lambda x, **where: np.square(x).sum(**where),
}
FOLDS.update({name: partial(_reduce, reduce) for name, reduce in _REDUCTIONS.items()})


def _position(
    find: Reduce, form: Form, x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Any:
    if select_last_index:
        return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=bool(keepdims))
    return find(x, axis, keepdims=bool(keepdims))


FOLDS.update(ArgMax=partial(_position, np.argmax), ArgMin=partial(_position, np.argmin))


@folds("CumSum")
def running_sum(form: Form, x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
    terms = np.moveaxis(_wide(x), axis.item(), 0)[:: -1 if reverse else 1]
    if exclusive:
        terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
    return np.moveaxis(np.cumsum(terms, 0)[:: -1 if reverse else 1], 0, axis.item())


@folds("LpNormalization")
def normalized(form: Form, x: Array, *, axis: int = -1, p: int = 2) -> Array:
    if p not in (1, 2):
        raise ShapeError(f"p = {p} is neither 1 nor 2")
    norms = np.linalg.norm(_wide(x), p, axis, keepdims=True)
    return np.asarray(x / np.where(norms == 0, 1.0, norms))


@folds("Softmax")
def softmax(form: Form, x: Array, *, axis: int | None = None) -> Array:
    # Before opset 13, it spans the given axis and all that follow.
    first = normalize_axis_index((1 if form.version < 13 else -1) if axis is None else axis, x.ndim)
    axes = tuple(range(first, x.ndim)) if form.version < 13 else (first,)
    powers = np.exp(_wide(x) - x.max(axes, keepdims=True))
    return np.asarray(powers / powers.sum(axes, keepdims=True))


@folds("MatMul")
def matmul(form: Form, a: Array, b: Array) -> Array:
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    work = math.prod(stack) * math.prod(a.shape[-2:]) * (b.shape[-1] if b.ndim > 1 else 1)
    limits.CONSTANT_WORK.check(work, "the product")
    return np.asarray(a @ b)


@folds("Gemm")
def gemm(
    form: Form,
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Array:
    if b.ndim != 2 or (a.ndim != 2 and form.version < 29):
        raise ShapeError(f"the shapes {list(a.shape)} and {list(b.shape)} do not fit a matrix product")
    product = alpha * matmul(form, a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b)
    return product if c is None or not beta else product + beta * np.broadcast_to(c, product.shape)
