"""The weights of one layer, in each of the ways that frameworks spell and derive them."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from netcap.errors import NetcapError, ShapeError, suggestion
from netcap.loaders.safetensors.names import Store, dotted
from netcap.weights.tensors import Array, DerivedTensor, RearrangedTensor, Tensor, TransposedTensor

_PARAMETRIZED = "parametrizations.weight."
# Each spelling starts with the tensor that has the weight's shape.
_WEIGHT_NORM = (("weight_v", "weight_g"), (_PARAMETRIZED + "original1", _PARAMETRIZED + "original0"))
_SPECTRAL_NORM = (
    ("weight_orig", "weight_u", "weight_v"),
    (_PARAMETRIZED + "original", _PARAMETRIZED + "0._u", _PARAMETRIZED + "0._v"),
)
# Flax's and Keras's: (*kernel, in, out).
_KERNELS = (("kernel",), ("depthwise_kernel",))
_SLOPES = ("alpha", "negative_slope")
_WEIGHTS = (*_WEIGHT_NORM, *_SPECTRAL_NORM, ("weight_orig", "weight_mask"), ("weight",), *_KERNELS)
# The scale, shift, mean and variance, and the framework's default epsilon.
_BATCH_NORMS = {
    ("weight", "bias", "running_mean", "running_var"): 1e-5,
    ("scale", "bias", "mean", "var"): 1e-5,
    ("gamma", "beta", "moving_mean", "moving_variance"): 1e-3,
}


@dataclass(frozen=True)
class Weighted:
    """The weight and bias of a dense layer or a convolution."""

    # (out, in, *kernel)
    weight: Tensor
    bias: Tensor | None
    channels_last: bool


@dataclass(frozen=True)
class BatchNorm:
    scale: Tensor | None
    shift: Tensor | None
    mean: Tensor
    variance: Tensor
    epsilon: float


def module_names(store: Store) -> list[str]:
    return list(
        dict.fromkeys(re.sub(r"(^|\.)(parametrizations\..*|[^.]*)$", "", name, count=1) for name in store.tensors)
    )


def _spelling(store: Store, module: str) -> tuple[str, ...] | None:
    return next((leaves for leaves in _WEIGHTS if store.has(*(dotted(module, leaf) for leaf in leaves))), None)


def weight_shape(store: Store, module: str) -> tuple[int, ...]:
    """The shape of a module's weight as (out, in, *kernel), or () if it has none."""
    leaves = _spelling(store, module)
    shape = store.tensors[dotted(module, leaves[0])].shape if leaves else ()
    return (*shape[:-3:-1], *shape[:-2]) if leaves in _KERNELS else shape


def is_batch_norm(store: Store, module: str) -> bool:
    return any(store.has(dotted(module, mean), dotted(module, variance)) for *_, mean, variance in _BATCH_NORMS)


def _missing(store: Store, module: str, what: str) -> NetcapError:
    names = module_names(store)
    remedy = "Check the op of this step." if module in names else suggestion(module, names)
    return NetcapError(f"the checkpoint has no {what} under {module!r}", remedy)


def weighted(store: Store, module: str, with_bias: bool = True) -> Weighted:
    leaves = _spelling(store, module)
    if leaves is None:
        raise _missing(store, module, "weight or kernel")
    first, *others = (store.take(dotted(module, leaf), any_type=i > 0) for i, leaf in enumerate(leaves))
    if module in store.derived:
        weight = store.derived[module]
    elif leaves in _WEIGHT_NORM:
        store.notes.append("Weight norm was multiplied out.")
        weight = store.derived[module] = _weight_normalized(first, *others)
    elif leaves in _SPECTRAL_NORM:
        store.notes.append("Spectral norm divides by u'Wv from the stored vectors, as PyTorch does in inference.")
        if first.shape[0] > 1 and first.shape[0] in first.shape[1:2]:
            store.notes.append(
                f"Spectral norm of {module!r} is assumed to have dim = 0, PyTorch's default. "
                "With as many inputs as outputs, the file does not say; dim = 1 would give another scale."
            )
        weight = store.derived[module] = _spectrally_normalized(first, *others)
    elif leaves in _KERNELS and len(first.shape) > 2:
        weight = RearrangedTensor(first, weight_shape(store, module), lambda w: np.moveaxis(w, (-1, -2), (0, 1)))
    else:
        weight = TransposedTensor(first) if leaves in _KERNELS else _parameter(store, dotted(module, "weight"))
    bias = _optional_parameter(store, dotted(module, "bias")) if with_bias else None
    return Weighted(weight, bias, leaves in _KERNELS)


def has_kernels(store: Store) -> bool:
    """Whether the model is Flax's or Keras's, which keep channels last."""
    return any((name.rpartition(".")[2],) in _KERNELS for name in store.tensors)


def depthwise(weight: Tensor) -> Tensor:
    """Keras's (multiplier, channels, *kernel) as (channels · multiplier, 1, *kernel)."""
    shape = (weight.shape[0] * weight.shape[1], 1, *weight.shape[2:])
    return RearrangedTensor(weight, shape, lambda values: values.swapaxes(0, 1))


def channels_last_slopes(store: Store, module: str) -> Array | None:
    """The slopes of Keras's or Flax's PReLU, with the channels moved first. None if it has another spelling."""
    name = next((dotted(module, leaf) for leaf in _SLOPES if store.has(dotted(module, leaf))), None)
    if name is None:
        return None
    slopes = store.take(name, any_type=True).finite()
    return np.moveaxis(slopes, -1, 0) if slopes.ndim else slopes


def batch_norm(store: Store, module: str) -> BatchNorm:
    for leaves, epsilon in _BATCH_NORMS.items():
        scale, shift, mean, variance = (dotted(module, leaf) for leaf in leaves)
        if store.has(mean, variance):
            scaled, shifted = _optional_parameter(store, scale), _optional_parameter(store, shift)
            return BatchNorm(scaled, shifted, store.take(mean), store.take(variance), epsilon)
    raise _missing(store, module, "running mean and variance")


def _optional_parameter(store: Store, name: str) -> Tensor | None:
    return _parameter(store, name) if store.has(name) or store.has(f"{name}_orig", f"{name}_mask") else None


def _parameter(store: Store, name: str) -> Tensor:
    """As stored, or with its pruning mask applied."""
    if not store.has(f"{name}_orig", f"{name}_mask"):
        return store.take(name)
    original, mask = store.take(f"{name}_orig"), store.take(f"{name}_mask", any_type=True)
    if mask.shape != original.shape:
        raise _misfit(mask, original)
    store.notes.append("Pruning masks were applied.")
    width = mask.size // mask.shape[0]
    return DerivedTensor(
        original,
        lambda rows, at: rows * mask.read(at.start * width, at.stop * width).astype(np.float64).reshape(rows.shape),
    )


def _misfit(tensor: Tensor, weight: Tensor) -> ShapeError:
    return ShapeError(
        f"tensor {tensor.name!r} of shape {list(tensor.shape)} does not fit the weight {weight.name!r}",
        "Save the weight itself instead of its parts.",
    )


def _weight_normalized(direction: Tensor, length: Tensor) -> Tensor:
    """The length has size 1 on every axis over which the norm is taken."""
    shape = length.shape or (1,) * len(direction.shape)
    if len(shape) != len(direction.shape) or any(n not in (1, m) for n, m in zip(shape, direction.shape, strict=True)):
        raise _misfit(length, direction)
    summed, by_row = tuple(axis for axis, size in enumerate(shape) if size == 1), shape[0] > 1
    squares = np.zeros(shape)
    for at, rows in direction.row_blocks():
        squares[at if by_row else ...] += np.square(rows).reshape(-1, *direction.shape[1:]).sum(summed, keepdims=True)
    if not np.isfinite(squares).all():
        raise direction.not_finite()
    factors = length.finite() / np.sqrt(squares)
    return DerivedTensor(direction, lambda rows, at: rows * factors[at if by_row else ...])


def _spectrally_normalized(original: Tensor, left: Tensor, right: Tensor) -> Tensor:
    for vector, size in ((left, original.shape[0]), (right, original.size // original.shape[0])):
        if vector.shape != (size,):
            raise _misfit(vector, original)
    u, v = left.finite(), right.finite()
    sigma = sum(float(u[at] @ rows @ v) for at, rows in original.row_blocks())
    if not np.isfinite(sigma):
        raise original.not_finite()
    return DerivedTensor(original, lambda rows, at: rows / sigma)
