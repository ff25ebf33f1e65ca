"""The runtimes that run a model as it is shipped: onnxruntime, transformers, and PyTorch for a live module."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

from netcap.errors import NetcapError
from netcap.graph.nodes import Model
from netcap.loaders import Source, is_checkpoint, located, pytorch
from netcap.loaders.locate import is_onnx
from netcap.options import Options
from netcap.predictions.runtime import OwnRuntime, Runtime
from netcap.runtimes.transformers import TransformersRuntime, is_transformers_model


def runs_without_graph(source: Source, options: Options) -> bool:
    """Whether something else than netcap's own pass runs the model as it is."""
    if options.runtime == "netcap":
        return False
    if not is_checkpoint(found := located(source)):
        return True
    return not options.arch and is_transformers_model(found) and find_spec("transformers") is not None


def runtime_for(source: Source, options: Options, model: Model | None) -> Runtime:
    """The runtime for a model. `model` is its graph, if that was read."""
    found = located(source)
    if options.runtime == "netcap":
        if model is None:
            raise NetcapError("--runtime netcap runs the graph, and --arch none reads none", "Leave one of them out.")
        return OwnRuntime(model, "--runtime asks for that")
    if pytorch.is_module(found):
        from netcap.runtimes.module import ModuleRuntime

        if model and (inner := [name for name in options.outputs if name not in model.declared_outputs]):
            return OwnRuntime(model, f"the module does not return {inner[0]!r}")
        return ModuleRuntime(found, options, model)
    if is_checkpoint(found) and not (options.arch and is_onnx(Path(options.arch))):
        if model:
            return OwnRuntime(model, "a checkpoint has no runtime of its own")
        if is_transformers_model(found):
            return TransformersRuntime(found.parent, options)
        raise NetcapError(
            "without a graph, nothing can run this checkpoint",
            "Give a transformers folder, an ONNX export of the model or, in Python, the module itself.",
        )

    from netcap.loaders.onnx.file import open_model
    from netcap.loaders.stored import stored_tensors
    from netcap.runtimes.onnx.session import OnnxRuntime

    if not is_checkpoint(found):
        return OnnxRuntime(open_model(found), {}, options, model)
    assert options.arch
    return OnnxRuntime(open_model(Path(options.arch)), stored_tensors(found, options).by_key(), options, model)
