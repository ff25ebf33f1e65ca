"""Gives a checkpoint its graph: from an ONNX export, or else from an Architecture, which is a list of steps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from netcap.errors import NetcapError, suggestion
from netcap.graph.nodes import Model
from netcap.graph.paths import offset_notes
from netcap.loaders.heads import by_operator_names
from netcap.loaders.locate import is_onnx
from netcap.loaders.safetensors import families
from netcap.loaders.safetensors.advice import GIVE_A_GRAPH, refuse_adapter, why_no_export_helps
from netcap.loaders.safetensors.architecture import Architecture, read_architecture
from netcap.loaders.safetensors.file import Checkpoint, open_checkpoint, other_activation
from netcap.loaders.safetensors.lowering import lower
from netcap.loaders.safetensors.names import Store
from netcap.loaders.safetensors.stack import assumed_stack, confirmed_stack
from netcap.loaders.unreadable import Unreadable
from netcap.options import NO_GRAPH, Options

_OF_THE_OUTPUT = ("out_", "output_", "final_", "last_")


def load_checkpoint(source: Path | Mapping[str, Any], options: Options) -> Model:
    checkpoint = open_checkpoint(source)
    checkpoint.require_whole()
    store = Store(checkpoint.tensors, options.prefix, options.ignore)
    if options.arch and is_onnx(Path(options.arch)):
        from netcap.loaders.safetensors.onnx_graph import load_into_graph

        model = load_into_graph(Path(options.arch), checkpoint, store, options)
        graph_source = "assumed" if model.assumption else "arch"
        files, notes = (*checkpoint.files, *model.files), [*checkpoint.entry_notes, *model.notes]
        return replace(model, format=checkpoint.format, graph_source=graph_source, files=files, notes=tuple(notes))
    try:
        architecture = _architecture(checkpoint, store, options.arch)
    except NetcapError as error:
        if options.arch in (None, "chain", *families.NAMED) and (advice := families.advice_on_names(checkpoint, store)):
            raise type(error)(error.cause, f"{advice} If not, {GIVE_A_GRAPH.replace('Export', 'export', 1)}") from None
        if not isinstance(error, Unreadable):
            raise
        why_not = why_no_export_helps(checkpoint, store, is_whole=not options.prefix)
        raise Unreadable(error.cause, error.own_remedy.replace(GIVE_A_GRAPH, why_not or GIVE_A_GRAPH)) from None
    graph, cut, notes = lower(architecture, store, options)
    notes = [*notes, *offset_notes(graph)]
    predictions = by_operator_names(cut)
    return Model(
        graph,
        checkpoint.format,
        "assumed" if architecture.assumption else "arch" if options.arch else "config",
        tuple(dict.fromkeys([*architecture.notes, *checkpoint.notes, *store.notes, *notes])),
        architecture.assumption,
        (*checkpoint.files, *architecture.files),
        warnings=tuple(cut.warnings),
        prediction_fault=predictions.fault,
        cut_off=cut.operators,
        tail_computes=bool(cut.warnings),
        threshold=predictions.threshold,
    )


def _architecture(checkpoint: Checkpoint, store: Store, arch: str | None) -> Architecture:
    if arch in (None, "chain"):
        refuse_adapter(checkpoint, store)
    if arch is None:
        config = checkpoint.read_config()
        return families.from_config(config, store) or assumed_stack(store, config)
    if arch == "chain":
        _refuse_other_activation(checkpoint, stack := confirmed_stack(store))
        return stack
    if arch in families.NAMED:
        return families.NAMED[arch](store, checkpoint.read_config())
    if not Path(arch).is_file():
        raise NetcapError(
            f"--arch {arch} is neither a file nor a known name", suggestion(arch, ["chain", NO_GRAPH, *families.NAMED])
        )
    return read_architecture(Path(arch))


def _refuse_other_activation(checkpoint: Checkpoint, stack: Architecture) -> None:
    """Refuses ReLU between the layers if config.json names another activation. That of the output is no obstacle."""
    config = {key: value for key, value in checkpoint.read_config().items() if not key.startswith(_OF_THE_OUTPUT)}
    if (setting := other_activation(config)) and any(step["op"] == "relu" for step in stack.steps):
        raise Unreadable(
            f"--arch chain puts ReLU between the layers, but config.json has {setting}",
            "Name the activations with --arch FILE.toml; `netcap arch MODEL` prints a starter file.",
        )
