"""Watches a forward pass for what an export would miss."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from netcap.errors import ARCH_NONE, NoGraph
from netcap.loaders.pytorch.running import tensors_in

# By the id of each registered tensor, the submodule that holds it, and its name there.
Places = Mapping[int, tuple[Any, str]]

_POOL_ARGUMENTS = ("input", "kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override")


def _intercepting(handle: Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]) -> Any:
    """A context in which PyTorch's functions go to `handle`, with their arguments and keywords."""

    def intercept(mode: Any, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        return handle(function, arguments, keywords or {})

    base = sys.modules["torch"].overrides.TorchFunctionMode
    return type("Intercepting", (base,), {"__torch_function__": intercept})()


def watch_forward(module: Any, inputs: Sequence[Any]) -> list[Any]:
    """Refuses a forward pass that an export would get wrong. Returns the unregistered tensors that it reads.

    Those are the tensors and numpy arrays that two passes both read, and that are no parameters or buffers.
    """
    first, second = _Watcher(module, inputs), _Watcher(module, inputs)
    if first.fault:
        raise first.fault
    registered = {id(tensor) for tensor in (*module.parameters(), *module.buffers())}
    kept = [tensor for key, tensor in first.read.items() if key in second.read]
    kept += [tensor for address, tensor in first.arrays.items() if address in second.arrays]
    return [tensor for tensor in kept if id(tensor) not in registered]


class _Watcher:
    """Runs one forward pass. It holds tensors weakly, by their ids, so that activations are freed as usual."""

    def __init__(self, module: Any, inputs: Sequence[Any]) -> None:
        self.read, self.data_aliases = WeakValueDictionary[int, Any](), WeakValueDictionary[int, Any]()
        # Those that lie in numpy's memory, by their addresses: from_numpy makes a new tensor at each pass.
        self.arrays: dict[int, Any] = {}
        self.fault: NoGraph | None = None
        copies = [x.clone() for x in inputs]
        with _intercepting(self._call):
            outputs = module(*copies)
        self._reads(outputs)
        if not any(tensors_in(outputs)):
            self.fault = NoGraph("the module returns no tensor", f"Let forward return its scores. {ARCH_NONE}")

    def _call(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        torch = sys.modules["torch"]
        result = function(*arguments, **keywords)
        if function == torch.Tensor.data.__get__:
            self.data_aliases[id(result)] = result
        elif function == torch.Tensor.data.__set__:
            self.fault = _through_data()
        if not isinstance(result, int | torch.Size | torch.dtype | torch.device):
            self._reads([arguments, keywords])
        self.fault = self.fault or _dropped_argument(function, arguments, keywords)
        return result

    def _reads(self, values: Any) -> None:
        for _, tensor in tensors_in(values):
            self.read[id(tensor)] = tensor
            if _is_from_numpy(tensor):
                self.arrays[tensor.data_ptr()] = tensor
            if id(tensor) in self.data_aliases:
                self.fault = _through_data()


def _is_from_numpy(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
    return is_plain and not tensor.untyped_storage().resizable()


def _through_data() -> NoGraph:
    """A write to `.data` crashes the process in the newer exporter. The older one takes its values for constants."""
    return NoGraph(
        "the module's forward pass goes through a tensor's .data, which no export can follow",
        "Read it with .detach(), and constrain weights after the optimizer's step. "
        f"Or give netcap the state_dict() with an architecture file. {ARCH_NONE}",
    )


def _dropped_argument(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> NoGraph | None:
    """Seeded inputs may not show these two: in a few rows of a table, or deep in a network."""
    torch = sys.modules["torch"]
    functional = torch.nn.functional
    if function is functional.embedding:
        given = inspect.signature(function).bind(*arguments, **keywords).arguments
        limit = given.get("max_norm")
        # The rows that were looked up have just been cut to the limit.
        if limit is not None and given["weight"].norm(given.get("norm_type", 2), dim=1).max() > 0.99 * limit:
            return _dropped("an embedding's max_norm", "Shorten its rows after each step instead, with renorm_().")
    # The module of an exported program calls it as avg_pool2d.default.
    if (name := getattr(function, "__name__", "").removesuffix(".default")) in ("avg_pool2d", "avg_pool3d"):
        given = {**dict(zip(_POOL_ARGUMENTS, arguments, strict=False)), **keywords}
        pool = functools.partial(getattr(functional, name), **given | {"input": torch.ones_like(given["input"])})
        if not torch.equal(pool(), pool(divisor_override=None)):
            return _dropped("an average pool's divisor_override", "Multiply a plain average by a constant instead.")
    return None


def _dropped(argument: str, remedy: str) -> NoGraph:
    return NoGraph(f"the module differs from its export, which does not keep {argument}", f"{remedy} {ARCH_NONE}")


def places_of(module: Any) -> Places:
    script = sys.modules["torch"].jit.ScriptModule
    return {
        id(tensor): (each, name)
        for each in module.modules()
        if not isinstance(each, script)
        for name, tensor in (*each._parameters.items(), *each._buffers.items())
        if tensor is not None
    }


def redirect_references(lent: Any, places: Places) -> None:
    """Makes a borrowed module read its stand-ins, also where a plain list or a closure holds the originals."""
    forward = lent.forward

    def current(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(current, value))
        return getattr(*places[id(value)]) if id(value) in places else value

    def redirect(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        return function(*map(current, arguments), **{name: current(value) for name, value in keywords.items()})

    @functools.wraps(forward)
    def redirected(*arguments: Any, **keywords: Any) -> Any:
        with _intercepting(redirect):
            return forward(*arguments, **keywords)

    vars(lent)["forward"] = redirected


def numpy_aliases(module: Any) -> list[Any]:
    """The module's numpy arrays that lie in a parameter's memory. No watcher sees what numpy makes of them."""
    arrays = (each for _, each in _attributes(module, "", set()) if isinstance(each, np.ndarray))
    return [array for array in arrays if lies_in(array.ctypes.data, module.parameters())]


def lies_in(address: int, tensors: Iterable[Any]) -> bool:
    storages = (tensor.untyped_storage() for tensor in tensors)
    return any(0 <= address - storage.data_ptr() < storage.nbytes() for storage in storages)


def name_of(tensor: Any, module: Any) -> str:
    """Words for a tensor that is not registered: the attribute that leads to it, or else its shape."""
    names = (name for name, each in _attributes(module, "", set()) if each is tensor)
    return next((repr(name.removeprefix(".")) for name in names), f"of shape {list(tensor.shape)}")


def _attributes(value: Any, name: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if id(value) in seen:
        return
    seen.add(id(value))
    yield name, value
    if isinstance(value, sys.modules["torch"].nn.Module):
        for key, part in {**value._modules, **value._parameters, **value._buffers, **vars(value)}.items():
            yield from _attributes(part, f"{name}.{key}", seen)
    elif isinstance(value, dict | list | tuple):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _attributes(part, f"{name}[{key}]", seen)
