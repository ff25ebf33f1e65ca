"""Folds the operators that rearrange entries, select them, or make them from indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from netcap.errors import NetcapError, ShapeError
from netcap.loaders.onnx.folding.registry import Form, Integers, folds, integers
from netcap.loaders.onnx.operators.table import one_of
from netcap.weights.tensors import Array

_COMBINATIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@folds("Reshape")
def reshape(form: Form, x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    if min(integers(shape), default=0) < -1:
        raise ShapeError(f"the shape {list(integers(shape))} has a negative size")
    return x.reshape([x.shape[i] if size == 0 and not allowzero else size for i, size in enumerate(integers(shape))])


@folds("Flatten")
def flatten(form: Form, x: Array, *, axis: int = 1) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@folds("Squeeze")
def squeeze(form: Form, x: Array, axes: Integers = None) -> Array:
    return x.squeeze(integers(axes) or None)


@folds("Unsqueeze")
def unsqueeze(form: Form, x: Array, axes: Integers) -> Array:
    return np.expand_dims(x, integers(axes))


@folds("Transpose")
def transpose(form: Form, x: Array, *, perm: Sequence[int] | None = None) -> Array:
    return x.transpose(perm or None)


@folds("Concat")
def concat(form: Form, *parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


@folds("Tile")
def tile(form: Form, x: Array, repeats: Array) -> Array:
    if repeats.shape != (x.ndim,):
        raise ShapeError(f"the repeats {list(integers(repeats))} do not fit the shape {list(x.shape)}")
    return np.tile(x, integers(repeats))


@folds("Split")
def split_(form: Form, x: Array, split: Integers = None, *, axis: int = 0, num_outputs: int = 0) -> list[Array]:
    size, count = x.shape[axis], len(form.types)
    part = -(-size // count)
    sizes = integers(split) or (*[part] * (count - 1), size - part * (count - 1) if num_outputs else part)
    if len(sizes) != count or sum(sizes) != size or min(sizes) < 0 or num_outputs not in (0, count):
        raise ShapeError(f"an axis of size {size} does not fit {count} parts of the sizes {list(sizes)}")
    return np.split(x, np.cumsum(sizes[:-1], dtype=np.int64), axis)


@folds("Slice")
def slice_(
    form: Form, x: Array, starts: Integers, ends: Integers, axes: Integers = None, steps: Integers = None
) -> Array:
    count, index = len(integers(starts)), [slice(None)] * x.ndim
    sliced = normalize_axis_tuple(integers(axes) or range(count), x.ndim)
    ranges = zip(integers(starts), integers(ends), integers(steps) or [1] * count, strict=True)
    for axis, (start, end, step) in zip(sliced, ranges, strict=True):
        if step < 0 and end in (2**31 - 1, 2**63 - 1):
            raise NetcapError("runtimes disagree on a backward slice up to the largest integer", "End it below 0.")
        # Going backward from before the first entry, Python gives nothing, and ONNX that entry.
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return np.asarray(x[tuple(index)])


@folds("Pad")
def pad(
    form: Form,
    x: Array,
    pads: Integers,
    value: Array | float | None = None,
    axes: Integers = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Array:
    one_of("mode", mode, ("constant", "reflect", "edge", "wrap"))
    padded = list(range(x.ndim) if axes is None else normalize_axis_tuple(integers(axes), x.ndim))
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[padded] = np.reshape(integers(pads), (2, len(padded))).T
    cuts = np.maximum(-widths, 0)
    if (cuts.sum(1) > x.shape).any():
        raise ShapeError(f"the pads {list(integers(pads))} remove more than the shape {list(x.shape)} has")
    x = x[tuple(slice(before, size - after) for (before, after), size in zip(cuts, x.shape, strict=True))]
    fill: dict[str, Any] = {"constant_values": np.reshape(0 if value is None else value, ())}
    return np.asarray(np.pad(x, np.maximum(widths, 0), mode, **(fill if mode == "constant" else {})))


@folds("Trilu")
def triangle(form: Form, x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    return (np.triu if upper else np.tril)(x, 0 if k is None else k.item())


@folds("EyeLike")
def eye_like(form: Form, x: Array, *, dtype: int = 0, k: int = 0) -> Array:
    rows, columns = x.shape
    return np.eye(rows, columns, k, bool)


@folds("Range")
def range_(form: Form, start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    if start.dtype.kind == "i":
        return np.arange(start.item(), limit.item(), delta.item())
    return np.asarray(start.item() + np.arange(math.ceil((limit - start).item() / delta.item())) * delta.item())


@folds("NonZero")
def non_zero(form: Form, x: Array) -> Array:
    return np.array(np.nonzero(x))


@folds("Gather")
def gather(form: Form, x: Array, indices: Array, *, axis: int = 0) -> Array:
    return np.asarray(x.take(indices, axis))


def _along(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """For each index, its own position, but with the index itself on this axis."""
    if indices.ndim != x.ndim:
        raise ShapeError(f"indices of shape {list(indices.shape)} do not fit the shape {list(x.shape)}")
    positions: list[Array] = list(np.indices(indices.shape, sparse=True))
    positions[normalize_axis_index(axis, x.ndim)] = indices
    return tuple(positions)


@folds("GatherElements")
def gather_elements(form: Form, x: Array, indices: Array, *, axis: int = 0) -> Array:
    return x[_along(x, indices, axis)]


def _coordinates(x: Array, indices: Array, batch_axes: int = 0) -> tuple[Array, ...]:
    """An index into x[None], so that a row without coordinates selects all of x."""
    rows = indices.shape[:-1]
    if not 0 <= batch_axes <= len(rows) or rows[:batch_axes] != x.shape[:batch_axes]:
        raise ShapeError(f"indices of shape {list(indices.shape)} do not fit the shape {list(x.shape)}")
    return np.zeros(rows, np.int64), *np.indices(rows, sparse=True)[:batch_axes], *np.moveaxis(indices, -1, 0)


@folds("GatherND")
def gather_coordinates(form: Form, x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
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
    form: Form, x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    if updates.shape != indices.shape:
        raise ShapeError("its updates and indices differ in shape")
    return _scattered(x, _along(x, indices, axis), updates, reduction)


@folds("ScatterND")
def scatter_coordinates(form: Form, x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    if updates.shape != indices.shape[:-1] + x.shape[indices.shape[-1] :]:
        raise ShapeError("its updates do not fit its indices")
    return np.asarray(_scattered(x[None], _coordinates(x, indices), updates, reduction)[0])
