"""Calls a live module on arrays."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from netcap.data.agreement import rounding_tolerance
from netcap.errors import NetcapError
from netcap.loaders.pytorch.inputs import first_line, first_weight
from netcap.weights.tensors import Array

Outputs = dict[str, Array]


class ModuleFailure(NetcapError):
    """The module's own forward pass raised."""


def as_tensor(values: Array, like: Any) -> Any:
    """A copy, since a forward pass may write to its input, with the type and the device of another tensor."""
    if not like.is_floating_point() and values.dtype.kind not in "biu" and (values != np.trunc(values)).any():
        raise NetcapError("the examples hold fractions where the module takes indices", "Save them as for training.")
    wide = np.int64 if not like.is_floating_point() else np.float64 if like.element_size() == 8 else np.float32
    return sys.modules["torch"].from_numpy(np.array(values, wide, order="C")).to(like)


def call(module: Any, inputs: Sequence[Any]) -> Outputs:
    """One forward pass of a borrowed module."""
    torch = sys.modules["torch"]
    try:
        with torch.no_grad():
            result = module(*inputs)
    except Exception as error:
        raise ModuleFailure(
            f"the module fails on the examples: {first_line(error)}", "Give them as the module gets them in training."
        ) from error
    # numpy has no bfloat16, and float32 holds it exactly. The copy outlives a buffer that the module writes again.
    outputs = {
        name or "0": (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True).copy()
        for name, tensor in tensors_in(result)
    }
    if not outputs:
        raise NetcapError("the module returns no tensor", "Let forward return its scores.")
    return outputs


def tensors_in(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """In the order in which an export lists them, each named by the keys and positions that lead to it."""
    if isinstance(value, sys.modules["torch"].Tensor):
        yield name, value
    elif isinstance(value, Mapping | list | tuple):
        keys = value.keys() if isinstance(value, Mapping) else getattr(value, "_fields", range(len(value)))
        for key, part in zip(keys, value.values() if isinstance(value, Mapping) else value, strict=True):
            yield from tensors_in(part, f"{name}.{key}" if name else str(key))
    elif is_dataclass(value):
        yield from tensors_in(vars(value), name)


def tolerance_of(module: Any) -> float:
    """The share of the largest output by which rounding can move the module's outputs."""
    types = {str(tensor.dtype).removeprefix("torch.") for tensor in (*module.parameters(), *module.buffers())}
    if first_weight(module).device.type != "cpu":
        # A GPU may multiply float32 with the precision of float16.
        types.add("float16")
    return rounding_tolerance(types, quantized=False)


def largest_finite(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)].astype(np.float64)).max(initial=0))


@np.errstate(all="ignore")
def largest_gap(first: Array, second: Array) -> float:
    """The largest difference between two arrays, where both are finite."""
    if first.size != second.size:
        return math.inf
    return largest_finite(first.astype(np.float64).ravel() - second.astype(np.float64).ravel())
