"""Runs a module on copies of its tensors, then restores it. Meanwhile the module is called *borrowed*."""

from __future__ import annotations

import copy
import random
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from netcap.errors import NetcapError, listed
from netcap.loaders.selection import plain
from netcap.weights.tensors import Tensor

# The exporters keep global state, and two threads may hold the same module.
ONE_AT_A_TIME = threading.RLock()


@contextmanager
def borrowed(module: Any) -> Iterator[Any]:
    """The module in inference mode, with copies in place of its tensors, since even a forward pass may change them.

    The module objects stay the same: not every module can be copied, and a lambda in one would call the original.
    """
    torch = sys.modules["torch"]
    with ONE_AT_A_TIME, ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        devices = {tensor.device for tensor in (*module.parameters(), *module.buffers())}
        restore.enter_context(torch.random.fork_rng([device.index for device in devices if device.type == "cuda"]))
        restore.enter_context(torch.inference_mode(False))
        restore.enter_context(torch.no_grad())
        # Inside parametrize.cached(), a weight computed from the stand-ins would be kept for the caller's next pass.
        restore.enter_context(replaced(torch.nn.utils.parametrize, "_cache_enabled", 0))
        for kind in {device.type for device in devices if torch.amp.is_autocast_available(device.type)}:
            restore.enter_context(torch.autocast(kind, enabled=False))
        lent = _with_stand_ins(module, restore, {})
        lent.eval()
        yield lent


@contextmanager
def replaced(owner: object, attribute: str, value: object) -> Iterator[None]:
    """Sets an attribute for a while."""
    original = getattr(owner, attribute)
    setattr(owner, attribute, value)
    try:
        yield
    finally:
        setattr(owner, attribute, original)


def _with_stand_ins(original: Any, restore: ExitStack, done: dict[int, Any]) -> Any:
    """For a module or a tensor. `done` keeps what is shared, such as a tied weight, shared."""
    if original is not None and id(original) not in done:
        torch = sys.modules["torch"]
        if torch.nn.parameter.is_lazy(original):
            raise NetcapError("a lazy layer has no weights yet", "Run the model once, and then measure it.")
        if isinstance(original, torch.Tensor):
            done[id(original)] = _copy_of(original)
        elif isinstance(original, torch.jit.ScriptModule):
            # Its state lives outside Python.
            done[id(original)] = copy.deepcopy(original)
        elif (inner := unwrapped(original)) is not original:
            done[id(original)] = _with_stand_ins(inner, restore, done)
        else:
            done[id(original)] = original
            _swap_attributes(original, restore, done)
    return done.get(id(original))


def _copy_of(tensor: Any) -> Any:
    if tensor.is_meta:
        raise NetcapError("the weights are on the meta device, and have no values", "Load the weights first.")
    values, parameter = tensor.detach().clone(), sys.modules["torch"].nn.Parameter
    return parameter(values, requires_grad=False) if isinstance(tensor, parameter) else values


def unwrapped(module: Any) -> Any:
    """What DataParallel, DistributedDataParallel or torch.compile wraps."""
    parallel = sys.modules["torch"].nn.parallel
    if type(module) in (parallel.DataParallel, parallel.DistributedDataParallel):
        return unwrapped(module.module)
    return unwrapped(module._modules["_orig_mod"]) if "_orig_mod" in module._modules else module


def _swap_attributes(module: Any, restore: ExitStack, done: dict[int, Any]) -> None:
    attributes = vars(module)
    restore.callback(attributes.update, dict(attributes))
    restore.callback(attributes.clear)
    # A forward pass may append to a list, as it does to keep its activations.
    attributes.update({name: value.copy() for name, value in attributes.items() if type(value) in (list, dict, set)})
    for table in ("_parameters", "_buffers", "_modules"):
        attributes[table] = {name: _with_stand_ins(each, restore, done) for name, each in attributes[table].items()}
    # Set by module.compile().
    attributes.pop("_compiled_call_impl", None)
    # The module of a torch.export program keeps the mode that it was exported in, and these two only raise.
    if isinstance(module, sys.modules["torch"].fx.GraphModule):
        attributes.pop("train", None)
        attributes.pop("eval", None)


def fill(lent: Any, tensors: Mapping[str, Tensor], own_names: Sequence[str]) -> None:
    """Gives a borrowed module the weights of a checkpoint, which has them by their plain names.

    `own_names` are the keys of the module's state_dict() before it was borrowed, with any wrappers in them.
    """
    torch = sys.modules["torch"]
    own = {}
    for wrapped, (bare, tensor) in zip(own_names, lent.state_dict().items(), strict=True):
        if isinstance(tensor, torch.Tensor) and not bare.endswith("num_batches_tracked"):
            own[plain(wrapped) if plain(wrapped) in tensors else plain(bare)] = tensor
    differing = [name for name in own if name not in tensors or tensors[name].shape != tuple(own[name].shape)]
    differing += [name for name in tensors if name not in own and not name.endswith("num_batches_tracked")]
    if differing:
        raise NetcapError(
            f"its tensors differ from the module's in name or shape: {listed(differing)}",
            "Give a copy of this module's own state_dict().",
        )
    for name, tensor in own.items():
        tensor.copy_(torch.from_numpy(tensors[name].whole().astype(np.float64)))
