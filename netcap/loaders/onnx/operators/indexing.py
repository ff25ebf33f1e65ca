"""Operators that are only folded: they make constants, or pick and place entries by index."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from netcap.errors import ShapeError
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.operators.arguments import one_of
from netcap.loaders.onnx.operators.table import FoldContext, define, folds
from netcap.weights.tensors import Array

_COMBINATIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}

for _name in ("Constant", "ConstantOfShape", "Shape", "Size", "QuantizeLinear", "DequantizeLinear"):
    define(_name, Trait.FOLDS_LAZILY)


@folds("Trilu")
def triangle(context: FoldContext, x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    return (np.triu if upper else np.tril)(x, 0 if k is None else k.item())


@folds("EyeLike")
def eye_like(context: FoldContext, x: Array, *, dtype: int = 0, k: int = 0) -> Array:
    rows, columns = x.shape
    return np.eye(rows, columns, k, bool)


@folds("Range")
def range_(context: FoldContext, start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    if start.dtype.kind == "i":
        return np.arange(start.item(), limit.item(), delta.item())
    return np.asarray(start.item() + np.arange(math.ceil((limit - start).item() / delta.item())) * delta.item())


@folds("NonZero")
def non_zero(context: FoldContext, x: Array) -> Array:
    return np.array(np.nonzero(x))


def _along(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """For each index, its own position, but with the index itself on this axis."""
    if indices.ndim != x.ndim:
        raise ShapeError(f"indices of shape {list(indices.shape)} do not fit the shape {list(x.shape)}")
    positions: list[Array] = list(np.indices(indices.shape, sparse=True))
    positions[normalize_axis_index(axis, x.ndim)] = indices
    return tuple(positions)


@folds("GatherElements")
def gather_elements(context: FoldContext, x: Array, indices: Array, *, axis: int = 0) -> Array:
    return x[_along(x, indices, axis)]


def _coordinates(x: Array, indices: Array, batch_axes: int = 0) -> tuple[Array, ...]:
    """An index into x[None], so that a row without coordinates selects all of x."""
    rows = indices.shape[:-1]
    if not 0 <= batch_axes <= len(rows) or rows[:batch_axes] != x.shape[:batch_axes]:
        raise ShapeError(f"indices of shape {list(indices.shape)} do not fit the shape {list(x.shape)}")
    return np.zeros(rows, np.int64), *np.indices(rows, sparse=True)[:batch_axes], *np.moveaxis(indices, -1, 0)


@folds("GatherND")
def gather_coordinates(context: FoldContext, x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    return x[None][_coordinates(x, indices, batch_dims)]


def _scattered(x: Array, positions: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    one_of("reduction", reduction, ("none", *_COMBINATIONS))
    result = x.copy()
    if reduction == "none":
        result[positions] = updates
    else:
        _COMBINATIONS[reduction].at(result, positions, updates)
    return result


@folds("ScatterElements")
def scatter_elements(
    context: FoldContext, x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    if updates.shape != indices.shape:
        raise ShapeError("its updates and indices differ in shape")
    return _scattered(x, _along(x, indices, axis), updates, reduction)


@folds("ScatterND")
def scatter_coordinates(
    context: FoldContext, x: Array, indices: Array, updates: Array, *, reduction: str = "none"
) -> Array:
    if updates.shape != indices.shape[:-1] + x.shape[indices.shape[-1] :]:
        raise ShapeError("its updates do not fit its indices")
    return np.asarray(_scattered(x[None], _coordinates(x, indices), updates, reduction)[0])
