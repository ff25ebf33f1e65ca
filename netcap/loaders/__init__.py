"""From a file or an object in memory to a graph. A loader is imported only when its format is met."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from netcap.graph.nodes import Model
from netcap.loaders.locate import is_onnx, locate
from netcap.loaders.selection import select
from netcap.options import Options
from netcap.weights.tensors import Tensor

if TYPE_CHECKING:
    from onnx import ModelProto

Source: TypeAlias = "str | os.PathLike[str] | ModelProto | Mapping[str, Any]"


def label(source: Source) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return "<state dict>" if isinstance(source, Mapping) else f"<{type(source).__name__}>"


def _located(source: Source) -> tuple[Any, bool]:
    """The file or object to read, and whether it is ONNX."""
    if isinstance(source, str | os.PathLike):
        path = locate(Path(source))
        return path, is_onnx(path)
    return source, not isinstance(source, Mapping)


@np.errstate(all="ignore")
def load(source: Source, options: Options) -> Model:
    located, onnx = _located(source)
    if not onnx:
        from netcap.loaders.safetensors import load_checkpoint

        return load_checkpoint(located, options)

    from netcap.loaders.onnx import load_onnx

    model = load_onnx(located, options)
    if options.arch or options.prefix or options.ignore:
        note = "--arch, --prefix and --ignore were not applied: an ONNX model holds its own graph."
        return replace(model, notes=(*model.notes, note))
    return model


def stored_tensors(source: Source, options: Options) -> tuple[list[Tensor], list[str]]:
    """Those that --prefix and --ignore select, and notes on that."""
    located, onnx = _located(source)
    if onnx:
        from netcap.loaders.onnx.file import open_model

        tensors = open_model(located).stored_tensors()
    else:
        from netcap.loaders.safetensors.file import open_checkpoint

        tensors = list(open_checkpoint(located).stored.values())
    names, notes = select([tensor.name for tensor in tensors], options.prefix, options.ignore)
    return [tensor for tensor in tensors if tensor.name in names], notes
