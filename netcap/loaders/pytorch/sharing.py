"""Refuses two models that lie in the same memory, as a module and its state_dict() do. It needs no PyTorch."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from netcap.errors import NetcapError
from netcap.loaders.pytorch import is_export, is_module


class _Memory(NamedTuple):
    """Where a tensor of floats starts and stops, each as a device and an address."""

    start: tuple[str, int]
    stop: tuple[str, int]
    name: str
    # Training changes it in place: it belongs to a live module, and is no frozen parameter.
    trains: bool


def require_separate(model: Any, other: Any, what: str) -> None:
    """Raises if the two share all their weights, or one that a live module trains. `what` names `other`, like "init".

    So `state | {"weight": changed}` may be held against `state`, and two modules may share frozen parameters.
    """
    ours, theirs = sorted(_memory_of(model)), sorted(_memory_of(other))
    for own, others in ((ours, theirs), (theirs, ours)):
        starts, reach = [each.start for each in others], [("", 0), *accumulate((each.stop for each in others), max)]
        shared = [each for each in own if reach[bisect_left(starts, each.stop)] > each.start]
        if faults := shared if len(shared) == len(own) else [each for each in shared if each.trains]:
            raise NetcapError(
                f"{what} shares the memory of {faults[0].name!r} with the model, so no change of it could show",
                "Keep a copy from before the change: copy.deepcopy(model.state_dict()).",
            )


def _memory_of(value: Any, name: str = "", is_live: bool = False) -> Iterator[_Memory]:
    if is_module(value):
        value, is_live = value.state_dict(keep_vars=True), True
    elif is_export(value):
        # Until it is saved, an export reads the module's own tensors.
        value = {key: getattr(each.const_value, "raw", None) for key, each in value.model.graph.initializers.items()}
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _memory_of(part, f"{name}.{key}" if name else str(key), is_live)
    elif isinstance(value, np.ndarray) and value.size and "float" in value.dtype.name:
        start, stop = np.lib.array_utils.byte_bounds(value)
        yield _Memory(("cpu", start), ("cpu", stop), name, False)
    elif hasattr(value, "data_ptr") and value.is_floating_point():
        # A sparse tensor has no address, and an empty one has the address 0.
        with suppress(RuntimeError, ValueError):
            entries = 1 + sum((size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True))
            trains = is_live and (value.requires_grad or type(value).__name__ != "Parameter")
            if start := value.data_ptr():
                device = str(value.device)
                yield _Memory((device, start), (device, start + entries * value.element_size()), name, trains)
