"""A list of PyTorch operations that is written once and run at every training step."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from netcap.weights.tensors import Array


@dataclass(frozen=True, eq=False)
class TorchStep:
    """An operation, with the steps whose results it takes. One without a function is given from outside."""

    function: Callable[..., Any] | None = None
    arguments: tuple[TorchStep, ...] = ()


def step(function: Callable[..., Any], *arguments: TorchStep, **settings: Any) -> TorchStep:
    return TorchStep(partial(function, **settings), arguments)


class Leaves:
    """The steps that a program starts from."""

    def __init__(self) -> None:
        # The module's tensors, by name.
        self.live: dict[str, TorchStep] = {}
        # Numbers that never change, such as the positions that a kernel reads.
        self.fixed: dict[TorchStep, torch.Tensor] = {}
        # A 0 in the module's type, and one in the type of the sums.
        self.module_zero, self.wide_zero = TorchStep(), TorchStep()

    def of_module(self, name: str) -> TorchStep:
        return self.live.setdefault(name, TorchStep())

    def of_array(self, values: Array) -> TorchStep:
        """Floats come in the type of the sums, and whole numbers as indices."""
        dtype = {"b": np.bool_, "i": np.int64, "u": np.int64}.get(values.dtype.kind, np.float64)
        leaf = TorchStep()
        self.fixed[leaf] = torch.from_numpy(np.array(values, dtype))
        return leaf


class TorchProgram:
    """The operations that a result needs, in order, with their results in numbered slots."""

    def __init__(self, result: TorchStep, leaves: Leaves) -> None:
        steps = _in_order(result, [leaves.module_zero, leaves.wide_zero])
        slots = {each: slot for slot, each in enumerate(steps)}
        self.live = {name: slots[leaf] for name, leaf in leaves.live.items() if leaf in slots}
        self._fixed = {slots[leaf]: tensor for leaf, tensor in leaves.fixed.items() if leaf in slots}
        self._operations = [
            (slots[each], each.function, [slots[argument] for argument in each.arguments])
            for each in steps
            if each.function
        ]
        self._placed: dict[tuple[torch.device, torch.dtype], dict[int, torch.Tensor]] = {}

    def run(self, tensors: Mapping[str, torch.Tensor], device: torch.device, dtype: torch.dtype) -> torch.Tensor:
        """Computes the result from a module's tensors, given by name, on its device and in its type."""
        if (device, dtype) not in self._placed:
            self._placed = {(device, dtype): self._fixed_on(device, dtype)}
        values = self._placed[device, dtype] | {slot: tensors[name].to(device) for name, slot in self.live.items()}
        for slot, function, arguments in self._operations:
            values[slot] = function(*(values[argument] for argument in arguments))
        return values[self._operations[-1][0]]

    def _fixed_on(self, device: torch.device, dtype: torch.dtype) -> dict[int, torch.Tensor]:
        # Apple's GPUs have no float64.
        wide = torch.float32 if device.type == "mps" else torch.float64
        # They outlive this call, and autograd cannot use a tensor that was made in inference mode.
        with torch.inference_mode(False):
            placed = {0: torch.zeros((), dtype=dtype, device=device), 1: torch.zeros((), dtype=wide, device=device)}
            for slot, tensor in self._fixed.items():
                placed[slot] = tensor.to(device, wide if tensor.is_floating_point() else tensor.dtype, copy=True)
        return placed


def _in_order(result: TorchStep, first: list[TorchStep]) -> list[TorchStep]:
    """Each step after its arguments. Without recursion, since a network may be thousands of steps deep."""
    ordered, pending = dict.fromkeys(first), [result]
    while pending:
        if missing := [argument for argument in pending[-1].arguments if argument not in ordered]:
            pending += missing
        else:
            ordered[pending.pop()] = None
    return list(ordered)
