"""Reads an ONNX model as a graph of primitives for one example: file → calls → plan → primitives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from netcap.errors import NetcapError, listed
from netcap.graph.nodes import Model
from netcap.graph.paths import GATES_WARNING, offset_notes
from netcap.loaders.assumption_metadata import with_recorded_assumption
from netcap.loaders.heads.refusals import outputs_without
from netcap.loaders.onnx.calls import ROUNDING, Call
from netcap.loaders.onnx.deleted_relus import read_roundings
from netcap.loaders.onnx.file import OnnxFile, open_model
from netcap.loaders.onnx.inputs import FreeAxes, lower_one_example
from netcap.loaders.onnx.lowering import Lowering
from netcap.loaders.onnx.normalize import plain_calls
from netcap.loaders.onnx.normalize.safe_ranges import safe_ranges
from netcap.loaders.onnx.plan import Wiring, find_wiring, make_plan
from netcap.loaders.onnx.tails import follow_tail
from netcap.loaders.padding import check_infinite_padding
from netcap.loaders.unreadable import Unreadable
from netcap.options import Options
from netcap.predictions.meanings import output_flags

# Each attempt to find outputs that can be measured may meet one more cause of refusal.
_MOST_ATTEMPTS = 4


def load_onnx(source: Path | ModelProto | OnnxFile, options: Options) -> Model:
    model, lowering = load_with_lowering(source, options)
    return with_recorded_assumption(model, lowering.file.proto)


def load_with_lowering(source: Path | ModelProto | OnnxFile, options: Options) -> tuple[Model, Lowering]:
    """Loads the model, and also gives its lowering, which knows the calls and the constants behind its nodes."""
    file = open_model(source)
    calls = plain_calls(file, options)
    wiring = find_wiring(file, calls, options.outputs)
    try:
        return _read(file, wiring, options)
    except Unreadable as error:
        offer = _measurable_outputs(file, calls, wiring, options, error.tensors)
        way_out = f"To measure the rest of the network, give {output_flags(offer)}" if offer else ""
        raise Unreadable(error.cause, f"{error.own_remedy} {way_out}", error.file) from None


def _read(file: OnnxFile, wiring: Wiring, options: Options) -> tuple[Model, Lowering]:
    plan = make_plan(wiring)
    lowering = Lowering(file, plan)
    graph, notes = lower_one_example(lowering, plan, options.input_shapes)
    graph, rounding_notes = read_roundings(graph, plan.calls)
    check_infinite_padding(graph)
    if not options.outputs:
        copies = Counter(file.outputs)
        ports = tuple(replace(port, copies=copies[port.name] or 1) for port in graph.output_ports)
        graph = replace(graph, output_ports=ports)
    dropped = [port.name for port in graph.input_ports if port.node is None]
    if unused := [repr(name) for name in dropped if name not in wiring.passed_inputs]:
        notes.append(f"Inputs that reach no output were dropped: {listed(unused)}.")
    notes += [*rounding_notes, *offset_notes(graph)]
    gated = [GATES_WARNING] if graph.gated else []
    predictions = follow_tail(lowering, graph)
    model = Model(
        graph,
        "onnx",
        "file",
        (*plan.cut.notes, *wiring.notes, *lowering.notes, *notes, *gated),
        files=tuple(file.files.values()),
        warnings=(*plan.cut.warnings, *gated),
        prediction_fault=predictions.fault,
        label_entries=predictions.label_entries,
        passed_inputs=tuple(wiring.passed_inputs),
        cut_off=plan.cut.operators,
        tail_rounds=any(call.operator == ROUNDING for call in plan.cut.removed),
        tail_computes=bool(plan.cut.warnings),
        safe_ranges=safe_ranges(plan.calls, lowering.tensors.nodes, lowering.tensors.types),
        threshold=predictions.threshold,
        declared_outputs=tuple(file.outputs),
    )
    return model, lowering


def _measurable_outputs(
    file: OnnxFile, calls: Sequence[Call], wiring: Wiring, options: Options, culprits: Sequence[str]
) -> list[str]:
    """Outputs that avoid the culprits. They are offered only if the graph was really read up to them."""
    for _ in range(_MOST_ATTEMPTS if culprits else 0):
        outputs = outputs_without(wiring.calls, wiring.outputs, culprits)
        if not outputs:
            break
        try:
            _read(file, find_wiring(file, calls, outputs), options)
        except Unreadable as error:
            culprits = [*culprits, *error.tensors]
            continue
        except FreeAxes:
            pass
        except NetcapError:
            break
        return outputs
    return []
