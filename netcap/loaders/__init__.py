"""Reads a model's graph from a file or an object in memory. A loader is imported only when its format is met."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from netcap.errors import NetcapError
from netcap.graph.nodes import Model
from netcap.loaders import pytorch
from netcap.loaders.locate import is_onnx, locate
from netcap.options import InMemory, Options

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
    """Tells one model from a collection of them. A path, a state dict and an nn.Sequential can all be iterated."""
    return isinstance(source, str | Mapping) or pytorch.is_module(source) or not isinstance(source, Iterable)


def located(source: Any) -> Any:
    """Resolves a model as the user gave it to the file or object to read."""
    if isinstance(source, str | os.PathLike):
        return locate(source)
    if pytorch.is_exported_program(source):
        raise NetcapError("this is an exported program, not a module", "Call .module() on it, and give the result.")
    return source.model_proto if pytorch.is_export(source) else source


def is_checkpoint(found: object) -> bool:
    return not is_onnx(found) if isinstance(found, Path) else isinstance(found, Mapping)


@np.errstate(all="ignore")
def load(source: Source, options: Options) -> Model:
    if not options.has_graph:
        raise NetcapError("this needs a graph, and --arch none reads none", "Leave that option out.")
    found = located(source)
    if is_checkpoint(found):
        from netcap.loaders.safetensors import load_checkpoint

        return load_checkpoint(found, options)
    if pytorch.is_module(found):
        from netcap.loaders.pytorch.live import load_module

        model, kind = load_module(found, options), "a module"
    else:
        from netcap.loaders.onnx import load_onnx

        model, kind = load_onnx(found, options), "an ONNX model"
    if options.arch or options.prefix or options.ignore:
        where = " to the graph" if options.sketches_tensors else ""
        note = f"--arch, --prefix and --ignore were not applied{where}: {kind} holds its own graph."
        return replace(model, notes=(*model.notes, note))
    return model


@np.errstate(all="ignore")
def load_init(source: Source, options: Options) -> Model:
    """Loads the initial model, `options.init`. A checkpoint of a live module gets the module's graph."""
    assert options.init is not None
    found = located(options.init.value if isinstance(options.init, InMemory) else options.init)
    if not (pytorch.is_module(source) and is_checkpoint(found)):
        return load(found, options)

    from netcap.loaders.pytorch.live import load_module
    from netcap.loaders.safetensors.file import open_checkpoint
    from netcap.loaders.safetensors.names import Store

    checkpoint = open_checkpoint(found)
    weights = Store(checkpoint.tensors, options.prefix, options.ignore).tensors
    return replace(load_module(source, options, weights), files=tuple(checkpoint.files))
