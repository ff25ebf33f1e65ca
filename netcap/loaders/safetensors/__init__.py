"""Gives a checkpoint its graph: from an ONNX export, or else from an Architecture, which is a list of steps."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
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
    except Unreadable as error:
        why_not = why_no_export_helps(checkpoint, store, is_whole=not options.prefix)
        raise Unreadable(error.cause, error.own_remedy.replace(GIVE_A_GRAPH, why_not or GIVE_A_GRAPH)) from None
    graph, cut, notes = lower(architecture, store, options)
    notes = [*notes, *offset_notes(graph)]
    predictions = by_operator_names(cut)
    return Model(
        graph,
        checkpoint.format,
        "assumed" if architecture.assumption else "arch" if options.arch else "config",
        tuple(dict.fromkeys([*architecture.notes, *architecture.warnings, *checkpoint.notes, *store.notes, *notes])),
        architecture.assumption,
        (*checkpoint.files, *architecture.files),
        warnings=(*architecture.warnings, *cut.warnings),
        prediction_fault=predictions.fault,
        cut_off=cut.operators,
        threshold=predictions.threshold,
    )


def _architecture(checkpoint: Checkpoint, store: Store, arch: str | None) -> Architecture:
    if arch in (None, "chain"):
        refuse_adapter(checkpoint, store)
    if arch is None:
        config = checkpoint.read_config()
        return families.from_config(config, store) or assumed_stack(store, config)
    if arch == "chain":
        return replace(confirmed_stack(store), warnings=_contradiction(checkpoint))
    if arch in families.NAMED:
        return families.NAMED[arch](store, checkpoint.read_config())
    if not Path(arch).is_file():
        raise NetcapError(
            f"--arch {arch} is neither a file nor a known name", suggestion(arch, ["chain", NO_GRAPH, *families.NAMED])
        )
    return read_architecture(Path(arch))


def _contradiction(checkpoint: Checkpoint) -> list[str]:
    """--arch chain has the last word, since a config.json may be about another part of the model, or be broken."""
    with suppress(NetcapError, OSError):
        if setting := other_activation(checkpoint.read_config()):
            return [f"--arch chain puts ReLU between the layers, but config.json has {setting}."]
    return []
