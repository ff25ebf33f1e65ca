"""Finds a module's tensors under the names that its export gives them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch

from netcap.loaders.pytorch.export import COMPUTED
from netcap.loaders.pytorch.stand_ins import replaced, unwrapped


class ModuleTensors:
    """The parameters, buffers and parametrizations that a module has at this moment."""

    def __init__(self, module: Any) -> None:
        self.entries: dict[str, Any] = {}
        # By name: each submodule with its type, each tensor's shape, and the first name of each parameter.
        self.layout: dict[str, object] = {}
        first_names: dict[int, str] = {}
        for prefix, each in _submodules(module, ""):
            # A script cannot change, and is copied where other modules are borrowed.
            self.layout[prefix] = type(each).__name__, None if isinstance(each, torch.jit.ScriptModule) else each
            if isinstance(each, torch.nn.utils.parametrize.ParametrizationList):
                self.entries[prefix + COMPUTED] = each
            for name, tensor in (*each._parameters.items(), *each._buffers.items()):
                if tensor is not None:
                    tied_to = first_names.setdefault(id(tensor), prefix + name) if name in each._parameters else None
                    self.entries[prefix + name], self.layout[prefix + name] = tensor, (tensor.shape, tied_to)

    def value(self, name: str) -> torch.Tensor:
        entry = self.entries[name]
        if isinstance(entry, torch.Tensor):
            # A forward pass before the backward pass may update a buffer in place, as batch norm does.
            return entry if entry.requires_grad else entry.clone()
        # In training mode, a parametrization may change its state or draw random numbers.
        with ExitStack() as restore:
            for each in entry.modules():
                restore.enter_context(replaced(each, "training", False))
            return entry()


def _submodules(module: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Without wrappers, and under each of its names if a submodule has several."""
    module = unwrapped(module)
    yield prefix, module
    for name, child in module._modules.items():
        if child is not None:
            yield from _submodules(child, f"{prefix}{name}.")
