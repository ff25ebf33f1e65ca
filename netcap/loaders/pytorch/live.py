"""The loader of a torch.nn.Module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from netcap.data.archive import SAVE, DataSource, label_of, read_arrays
from netcap.errors import NetcapError, concerning, listed
from netcap.graph.nodes import Model
from netcap.loaders.onnx import load_onnx
from netcap.loaders.pytorch.export import arguments_of, export
from netcap.options import Options, Shape
from netcap.weights.tensors import Tensor


def load_module(module: Any, options: Options, weights: Mapping[str, Tensor] | None = None) -> Model:
    """With the module's own weights, unless others are given."""
    proto, note = export(module, options.input_shapes or _shapes_in(options.data, arguments_of(module)), weights)
    model = load_onnx(proto, replace(options, input_shapes={}))
    return replace(model, format="pytorch", notes=(note, *model.notes))


def _shapes_in(data: DataSource | None, arguments: Sequence[str]) -> dict[str, Shape]:
    """Of one example: that of x, or those of the arrays that are named after arguments of forward."""
    if data is None:
        raise NetcapError(
            "a module does not say what shape its input has",
            "Give input_shape with the batch axis first, like (1, 3, 224, 224), or data=(x, y).",
        )
    with concerning(label_of(data)):
        arrays, stored = read_arrays(data, ["x", *(name for name in arguments if name not in ("y", "scores"))])
        if not arrays:
            raise NetcapError(f"it needs the array x, but holds {listed(stored) or 'nothing'}", SAVE)
    shapes = {name: (1, *(array.shape[1:] or (1,))) for name, array in arrays.items()}
    return {"": shapes["x"]} if list(shapes) == ["x"] else shapes
