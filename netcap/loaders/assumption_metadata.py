"""Records in an ONNX file's metadata that its graph was only assumed, so that a rewrite does not make it a fact."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from netcap.graph.nodes import Model

if TYPE_CHECKING:
    from onnx import ModelProto

_KEY = "netcap.assumption"
_HOW_TO_CONFIRM = " This file is a rewrite of that guess: to confirm it, rewrite the checkpoint again with --arch."


def record_assumption(proto: ModelProto, original: Model) -> None:
    if original.assumption:
        proto.metadata_props.add(key=_KEY, value=original.assumption.removesuffix(_HOW_TO_CONFIRM))


def with_recorded_assumption(model: Model, proto: ModelProto) -> Model:
    guess = next((entry.value for entry in proto.metadata_props if entry.key == _KEY), None)
    return model if guess is None else replace(model, graph_source="assumed", assumption=f"{guess}{_HOW_TO_CONFIRM}")
