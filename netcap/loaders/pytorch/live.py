"""The loader of a torch.nn.Module."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from netcap.graph.nodes import Model
from netcap.loaders.onnx import load_onnx
from netcap.loaders.pytorch.export import export
from netcap.loaders.pytorch.inputs import input_shapes
from netcap.options import Options
from netcap.weights.tensors import Tensor


def load_module(module: Any, options: Options, weights: Mapping[str, Tensor] | None = None) -> Model:
    """With the module's own weights, unless others are given."""
    proto, note = export(module, input_shapes(module, options), weights)
    model = load_onnx(proto, replace(options, input_shapes={}))
    return replace(model, format="pytorch", notes=(note, *model.notes))
