"""Folds the operators that compute each entry from the same entries of their inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import ml_dtypes
import numpy as np

from netcap import limits
from netcap.engine.special import logistic, softplus
from netcap.errors import NetcapError, ShapeError
from netcap.loaders.onnx.file import is_float
from netcap.loaders.onnx.folding.registry import FOLDS, Form, folds
from netcap.loaders.onnx.operators.table import training_refusal
from netcap.weights.tensors import Array

_FOLD_FIRST = "Export the model with constant folding."
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def _unary(function: Callable[[Array], Array], form: Form, x: Array) -> Array:
    return function(x)


_UNARY: dict[str, Callable[[Array], Array]] = {
    "Abs": np.abs,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Erf": np.vectorize(math.erf, otypes=[np.float64]),
    "Exp": np.exp,
    "Floor": np.floor,
    "Log": np.log,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "Sigmoid": logistic,
    "Sign": np.sign,
    "Sin": np.sin,
    "Softplus": softplus,
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
}
FOLDS.update({name: partial(_unary, function) for name, function in _UNARY.items()})


def _joined(function: Callable[[Array, Array], Array], form: Form, *arrays: Array) -> Array:
    # Old opsets infer the shape of the first input, so the size may not have been checked yet.
    size = math.prod(np.broadcast_shapes(*(array.shape for array in arrays)))
    limits.CONSTANT_BYTES.check(size * form.types[0].itemsize, "the constant")
    return reduce(function, arrays)


def _binary(
    function: Callable[[Array, Array], Array],
    form: Form,
    a: Array,
    b: Array,
    *,
    axis: int | None = None,
    broadcast: int = 0,
) -> Array:
    # Before opset 7, the second operand could line up with the first from a given axis.
    if broadcast and axis is not None and b.size > 1:
        if not 0 <= axis <= a.ndim - b.ndim:
            raise ShapeError(f"the shape {list(b.shape)} does not fit from axis {axis}")
        b = b.reshape(b.shape + (1,) * (a.ndim - axis - b.ndim))
    return _joined(function, form, a, b)


def _require_no_zero(divisor: Array) -> None:
    if divisor.dtype.kind in "iu" and not divisor.all():
        raise ShapeError("it divides an integer by 0")


def _divide(a: Array, b: Array) -> Array:
    """Integers are rounded toward 0."""
    _require_no_zero(b)
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


def _power(a: Array, b: Array) -> Array:
    exact = a.dtype.kind in "iu" and b.dtype.kind in "iu" and (b >= 0).all()
    return np.asarray(a ** b.astype(a.dtype) if exact else np.float_power(a, b))


_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "Add": np.add,
    "And": np.logical_and,
    "Div": _divide,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Pow": _power,
    "Sub": np.subtract,
    "Xor": np.logical_xor,
}
FOLDS.update({name: partial(_binary, function) for name, function in _BINARY.items()})
FOLDS.update(Sum=partial(_joined, np.add), Max=partial(_joined, np.maximum), Min=partial(_joined, np.minimum))


@folds("Mean")
def mean(form: Form, *arrays: Array) -> Array:
    return _joined(np.add, form, *arrays) / len(arrays)


@folds("Mod")
def remainder(form: Form, a: Array, b: Array, *, fmod: int = 0) -> Array:
    _require_no_zero(b)
    return np.asarray(np.fmod(a, b) if fmod else np.mod(a, b))


@folds("Where")
def where(form: Form, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


@folds("LeakyRelu")
def leaky_relu(form: Form, x: Array, *, alpha: float = float(np.float32(0.01))) -> Array:
    return np.where(x < 0, alpha * x, x)


@folds("Clip")
def clip(form: Form, x: Array, min: Array | float | None = None, max: Array | float | None = None) -> Array:
    if form.version < 11:
        min, max = -_LARGEST_FLOAT32 if min is None else min, _LARGEST_FLOAT32 if max is None else max
    x = x if min is None else np.maximum(x, np.reshape(min, ()))
    return x if max is None else np.asarray(np.minimum(x, np.reshape(max, ())))


@folds("Dropout")
def dropout(
    form: Form,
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


@folds("Cast", "CastLike")
def cast(
    form: Form, x: Array, like: Array | None = None, *, to: int = 0, saturate: int = 1, round_mode: str = ""
) -> Array:
    target = form.types[0]
    is_narrow_integer = "int" in target.name and target.kind not in "iu"
    if target == x.dtype:
        return x
    if x.dtype.hasobject or target.hasobject or "e8m0" in target.name or (is_narrow_integer and is_float(x.dtype)):
        raise NetcapError(f"netcap does not fold a cast from {x.dtype} to {target}", _FOLD_FIRST)
    if x.dtype.kind not in "biuf" or x.itemsize == 1:
        x = x.astype(np.float32 if is_float(x.dtype) else np.int64)
    if is_float(target) and target.itemsize == 1:
        largest = float(ml_dtypes.finfo(target).max)  # type: ignore[no-untyped-call]
        return np.asarray(np.clip(x, -largest, largest) if saturate else x, np.float32)
    if is_float(x.dtype) and target.kind in "iu":
        whole, integers = np.trunc(x.astype(np.float64)), np.iinfo(target)
        if not ((whole >= integers.min) & (whole < integers.max + 1.0)).all():
            raise NetcapError(f"a value lies outside {target}, and runtimes disagree on its cast", _FOLD_FIRST)
    return x
