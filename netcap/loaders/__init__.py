"""From a file or an object in memory to a graph. A loader is imported only when its format is met."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from netcap.graph.nodes import Model
from netcap.loaders import pytorch
from netcap.loaders.locate import is_onnx, locate
from netcap.loaders.provenance import with_recorded_assumption
from netcap.loaders.selection import select
from netcap.options import InMemory, Options
from netcap.weights.tensors import Tensor

if TYPE_CHECKING:
    from onnx import ModelProto


class TorchModule(Protocol):
    def named_modules(self) -> Any: ...


class TorchExport(Protocol):
    """What torch.onnx.export returns."""

    @property
    def model_proto(self) -> ModelProto: ...


Source: TypeAlias = "str | os.PathLike[str] | ModelProto | Mapping[str, Any] | TorchModule | TorchExport"


def label(source: Source) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return "<state dict>" if isinstance(source, Mapping) else f"<{type(source).__name__}>"


def is_one_model(source: object) -> bool:
    """As opposed to a collection of models. A path, a state dict and an nn.Sequential can all be iterated."""
    return isinstance(source, str | Mapping) or pytorch.is_module(source) or not isinstance(source, Iterable)


def _located(source: Any) -> Any:
    """The file or object to read."""
    if isinstance(source, str | os.PathLike):
        return locate(Path(source))
    return source.model_proto if pytorch.is_export(source) else source


def _is_checkpoint(located: object) -> bool:
    return not is_onnx(located) if isinstance(located, Path) else isinstance(located, Mapping)


@np.errstate(all="ignore")
def load(source: Source, options: Options) -> Model:
    located = _located(source)
    if _is_checkpoint(located):
        from netcap.loaders.safetensors import load_checkpoint

        return load_checkpoint(located, options)
    if pytorch.is_module(located):
        from netcap.loaders.pytorch.live import load_module

        model, kind = load_module(located, options), "a module"
    else:
        from netcap.loaders.onnx import load_onnx
        from netcap.loaders.onnx.file import open_model

        file = open_model(located)
        model, kind = with_recorded_assumption(load_onnx(file, options), file.proto), "an ONNX model"
    if options.arch or options.prefix or options.ignore:
        note = f"--arch, --prefix and --ignore were not applied: {kind} holds its own graph."
        return replace(model, notes=(*model.notes, note))
    return model


@np.errstate(all="ignore")
def load_init(source: Source, options: Options) -> Model:
    """The model of `options.init`. If that is a checkpoint of a live module, it has the module's graph."""
    assert options.init is not None
    located = _located(options.init.value if isinstance(options.init, InMemory) else options.init)
    if not (pytorch.is_module(source) and _is_checkpoint(located)):
        return load(located, options)

    from netcap.loaders.pytorch.live import load_module
    from netcap.loaders.safetensors.file import open_checkpoint
    from netcap.loaders.safetensors.names import Store

    checkpoint = open_checkpoint(located)
    weights = Store(checkpoint.tensors, options.prefix, options.ignore).tensors
    return replace(load_module(source, options, weights), files=tuple(checkpoint.files))


def stored_tensors(source: Source, options: Options) -> tuple[list[Tensor], list[str]]:
    """Those that --prefix and --ignore select, and notes on that."""
    located = _located(source)
    if _is_checkpoint(located):
        from netcap.loaders.safetensors.file import open_checkpoint

        tensors, own_notes = list(open_checkpoint(located).stored.values()), list[str]()
    else:
        from netcap.loaders.onnx.listing import listed_tensors

        tensors, own_notes = listed_tensors(located)
    names, notes = select([tensor.name for tensor in tensors], options.prefix, options.ignore)
    return [tensor for tensor in tensors if tensor.name in names], [*own_notes, *notes]
