"""What the function of an op is given, and the checks of its keys' values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from netcap.errors import NetcapError
from netcap.graph.builder import Builder
from netcap.loaders.safetensors.names import Store


@dataclass
class StepContext:
    """What a step needs besides its inputs and keys."""

    builder: Builder
    store: Store
    # Whether Flax or Keras held this tensor with its channels last. A step may change it for its result.
    channels_last: bool


def real(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e308:
        raise NetcapError(f"{name} must be a finite number, not {value!r}", "Write it without quotes.")
    return float(value)


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise NetcapError(f"{name} must be true or false, not {value!r}", "Write it without quotes.")
    return value
