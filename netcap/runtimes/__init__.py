"""The runtimes that run a model as it is shipped: onnxruntime for ONNX, and PyTorch for a live module."""

from __future__ import annotations

from pathlib import Path

from netcap.graph.nodes import Model
from netcap.loaders import Source, is_checkpoint, located, pytorch
from netcap.loaders.locate import is_onnx
from netcap.options import Options
from netcap.predictions.runtime import Runtime


def runtime_for(source: Source, options: Options, model: Model | None) -> Runtime | None:
    """The runtime for a model, or None for a checkpoint without an exported graph. `model` is its graph, if read."""
    found = located(source)
    if pytorch.is_module(found):
        from netcap.runtimes.module import ModuleRuntime

        return ModuleRuntime(found, options, model)
    if is_checkpoint(found) and not (options.arch and is_onnx(Path(options.arch))):
        return None

    from netcap.loaders.onnx.file import open_model
    from netcap.loaders.stored import stored_tensors
    from netcap.runtimes.onnx.session import OnnxRuntime

    if not is_checkpoint(found):
        return OnnxRuntime(open_model(found), {}, options, model)
    assert options.arch
    return OnnxRuntime(open_model(Path(options.arch)), stored_tensors(found, options).by_key(), options, model)
