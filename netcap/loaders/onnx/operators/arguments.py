"""Reads and checks the attributes and the constant inputs of an operator."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from netcap import limits
from netcap.errors import NetcapError, ShapeError, listed
from netcap.loaders.unreadable import Unreadable
from netcap.weights.tensors import Array, Tensor

Integers = Tensor | Array | Sequence[int] | None
Number = Tensor | float | None
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
FOLD_FIRST = "Export the model with constant folding."


def integers(value: Integers) -> list[int]:
    if not isinstance(value, Tensor):
        return [] if value is None else [int(entry) for entry in np.ravel(value)]
    if value.dtype.kind not in "iu" or len(value.shape) > 1:
        raise ShapeError(f"tensor {value.name!r} is not a list of integers")
    limits.NODES.check(value.size, f"the list {value.name!r}")
    return [int(entry) for entry in value.whole().reshape(-1)]


def number(value: Number, default: float) -> float:
    if not isinstance(value, Tensor):
        return default if value is None else value
    if value.size != 1:
        raise ShapeError(f"tensor {value.name!r} is not a single number")
    return float(value.whole().reshape(-1)[0])


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} does not exist in a tensor with {rank} axes")
    return axis % rank


def axes_of(axes: Integers, rank: int) -> list[int]:
    result = [axis_of(axis, rank) for axis in integers(axes)]
    if len(set(result)) < len(result):
        raise ShapeError(f"the axes {integers(axes)} name an axis twice")
    return result


def one_of(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise Unreadable(f"{name} = {value!r} is not supported", f"netcap handles: {listed(choices, 10)}.")


def flag(name: str, value: int) -> bool:
    one_of(name, value, (0, 1))
    return bool(value)


def training_refusal() -> NetcapError:
    return Unreadable("it was exported in training mode", "Export for inference: in PyTorch, call model.eval() first.")
