"""`--arch graph.onnx`: an exported graph, with a checkpoint's tensors in place of its initializers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from onnx import SparseTensorProto, TensorProto

from netcap.errors import NetcapError, listed
from netcap.graph.nodes import Model
from netcap.loaders.locate import locate
from netcap.loaders.onnx import load_onnx
from netcap.loaders.onnx.file import OnnxFile, element_type, is_float, open_model
from netcap.loaders.safetensors.advice import EXPORT_LINES
from netcap.loaders.safetensors.file import Checkpoint, is_parameter
from netcap.loaders.safetensors.names import Store
from netcap.loaders.selection import plain
from netcap.options import Options
from netcap.weights.tensors import Tensor

Initializer = TensorProto | SparseTensorProto

# A weight that only these read keeps its stored type, which says how exact the model's scores are.
_TAKE_ANY_FLOAT = ("Conv", "ConvTranspose", "Gemm", "Transpose")


class _Refilled(OnnxFile):
    """A graph with other tensors in place of some initializers. Those are never read, so they may be deleted."""

    def __init__(self, graph: OnnxFile, replacements: Mapping[str, Tensor]) -> None:
        super().__init__(graph.proto, graph.source)
        self._replacements = replacements

    def tensor(self, proto: Initializer, name: str) -> Tensor:
        return self._replacements[name] if name in self._replacements else super().tensor(proto, name)


def load_into_graph(path: Path, checkpoint: Checkpoint, store: Store, options: Options) -> Model:
    try:
        graph = open_model(locate(path))
    except NetcapError as error:
        raise error.within(f"--arch {path}") from None
    replacements = _replacements(graph, store)
    _require_all_used(path, checkpoint, store, replacements)
    kept = _own_numbers(path, graph, replacements)
    model = load_onnx(_Refilled(graph, replacements), options)
    notes = [f"The graph is that of {path.name}, with {len(replacements)} tensors of the checkpoint in it."]
    if kept:
        notes.append(f"The checkpoint lacks these single numbers, which keep the graph's values: {listed(kept)}.")
    return replace(model, notes=(*notes, *store.notes, *model.notes))


def _type_of(initializer: Initializer) -> int:
    return initializer.values.data_type if isinstance(initializer, SparseTensorProto) else initializer.data_type


def _replacements(graph: OnnxFile, store: Store) -> dict[str, Tensor]:
    """The checkpoint's tensor for each initializer. Either may be a wrapped model's, so both go by plain names."""
    replacements = {}
    in_arithmetic = {
        name for node in graph.proto.graph.node if node.op_type not in _TAKE_ANY_FLOAT for name in node.input
    }
    for name, initializer in graph.initializers.items():
        if (tensor := store.tensors.get(plain(name))) is None:
            continue
        dtype = element_type(_type_of(initializer))
        is_same_kind = is_float(tensor.dtype) if is_float(dtype) else tensor.dtype == dtype
        if tensor.shape != tuple(initializer.dims) or not is_same_kind:
            raise NetcapError(
                f"tensor {tensor.name!r} is {tensor.type_name} of shape {list(tensor.shape)}, "
                f"but the graph has {dtype} of shape {list(initializer.dims)}",
                "Export the graph from the model that saved this checkpoint.",
            )
        store.used.add(plain(name))
        # Weight norm must be folded in the graph's type, not in that of a checkpoint that was saved narrower.
        is_widened = name in in_arithmetic and tensor.dtype.itemsize < dtype.itemsize
        replacements[name] = tensor.converted(dtype) if is_widened else tensor
    return replacements


def _require_all_used(path: Path, checkpoint: Checkpoint, store: Store, replacements: Mapping[str, Tensor]) -> None:
    # An export has a tied weight under only one of its names.
    used = {checkpoint.first_name(tensor.name) for tensor in replacements.values()}
    if unused := [name for name in store.unused() if checkpoint.first_name(name) not in used]:
        raise NetcapError(
            f"{path.name} has no initializer for the tensors {listed(unused)}: its export has folded or merged them, "
            "or it is another model's graph",
            f"Export it so that the weights keep their names:\n{EXPORT_LINES}\n"
            "Only if inference does not use these tensors, leave them out with --ignore or --prefix.",
        )


def _own_numbers(path: Path, graph: OnnxFile, replacements: Mapping[str, Tensor]) -> list[str]:
    """The float initializers that stay. One of several entries, or with a parameter's name, is a missing weight."""
    own = {
        name: initializer
        for name, initializer in graph.initializers.items()
        if name not in replacements and is_float(element_type(_type_of(initializer)))
    }
    if missing := [name for name in own if max(own[name].dims, default=1) > 1 or is_parameter(name)]:
        raise NetcapError(
            f"the checkpoint lacks weights of {path.name}: {listed(missing)}",
            "Save the model's whole state_dict(), with its buffers. A constant of the model must be in it too: "
            "register it as a persistent buffer.",
        )
    return list(own)
