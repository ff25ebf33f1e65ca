"""Normalizations of a constant, which is how a standardized weight is exported."""

from __future__ import annotations

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from netcap.loaders.calls import Trait
from netcap.loaders.onnx.operators.table import FoldContext, folds
from netcap.weights.tensors import Array

EPSILON = float(np.float32(1e-5))


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    return x.mean(axes, np.float64, keepdims=True), x.var(axes, np.float64, keepdims=True)


def _by_channel(x: Array, values: Array) -> Array:
    """In old opsets, batch norm may also have a value for each position."""
    if values.shape not in (x.shape[1:2], x.shape[1:]):
        raise ValueError(f"the shape {list(values.shape)} does not fit the channels of {list(x.shape)}")
    return values.reshape(values.shape + (1,) * (x.ndim - 1 - values.ndim))


def fold_batch_norm(
    context: FoldContext,
    x: Array,
    *parameters: Array,
    epsilon: float = EPSILON,
    momentum: float = 0.9,
    spatial: int = 1,
    is_test: int = 0,
    training_mode: int = 0,
) -> list[Array]:
    """Batch norm of a constant. In training mode it uses the constant's own statistics, and updates the others."""
    scale, shift, *running = (_by_channel(x, values) for values in parameters)
    is_training = training_mode or len(context.types) > 1
    axes = (0, *range(2, x.ndim)) if spatial else (0,)
    mean, variance = own = _moments(x, axes) if is_training else running
    updated = [momentum * old + (1 - momentum) * new for old, new in zip(running, own, strict=True)]
    statistics = [each.reshape(parameters[0].shape) for each in (*updated, *own)]
    return [(x - mean) / np.sqrt(variance + epsilon) * scale + shift, *statistics]


@folds("InstanceNormalization", Trait.KEEPS_SHAPE)
def instance_norm(context: FoldContext, x: Array, scale: Array, shift: Array, *, epsilon: float = EPSILON) -> Array:
    mean, variance = _moments(x, tuple(range(2, x.ndim)))
    return np.asarray((x - mean) / np.sqrt(variance + epsilon) * _by_channel(x, scale) + _by_channel(x, shift))


@folds("LayerNormalization", Trait.KEEPS_SHAPE)
def layer_norm(
    context: FoldContext,
    x: Array,
    scale: Array,
    shift: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> list[Array]:
    mean, variance = _moments(x, tuple(range(normalize_axis_index(axis, x.ndim), x.ndim)))
    gain = 1 / np.sqrt(variance + epsilon)
    y = (x - mean) * gain * np.broadcast_to(scale, x.shape)
    return [y if shift is None else y + np.broadcast_to(shift, x.shape), mean, gain]
