"""The ONNX loader: file → calls → plan → primitives for one example."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from onnx import ModelProto

from netcap.errors import listed
from netcap.graph.nodes import Model
from netcap.loaders.onnx.file import open_model
from netcap.loaders.onnx.inputs import lower_one_example
from netcap.loaders.onnx.lowering import Lowering
from netcap.loaders.onnx.plan import make_plan
from netcap.loaders.padding import check_infinite_padding
from netcap.options import Options, Shape


def load_onnx(source: Path | ModelProto, options: Options | Mapping[str, Shape]) -> Model:
    if not isinstance(options, Options):
        options = Options(input_shapes=options)
    file = open_model(source)
    plan = make_plan(file.proto)
    lowering = Lowering(file, plan)
    graph, notes = lower_one_example(lowering, plan, options.input_shapes)
    check_infinite_padding(graph)
    if unused := [repr(port.name) for port in graph.input_ports if port.node is None]:
        notes.append(f"Inputs that reach no output were dropped: {listed(unused)}.")
    return Model(graph, "onnx", "file", (*plan.notes, *lowering.notes, *notes), files=tuple(file.files.values()))
