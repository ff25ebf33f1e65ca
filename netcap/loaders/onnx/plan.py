"""Decides what of a graph is measured, before any shape is computed."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from onnx import ValueInfoProto

from netcap.errors import NetcapError, listed, suggestion
from netcap.loaders.heads import Cut, Wire, find_heads, output_note
from netcap.loaders.heads.refusals import refuse_unsupported
from netcap.loaders.onnx.calls import Call, text
from netcap.loaders.onnx.categories import only_looked_up
from netcap.loaders.onnx.file import EXPORT_AGAIN, OnnxFile
from netcap.loaders.onnx.normalize.activations import may_spell_activations, recognize_activations
from netcap.loaders.onnx.normalize.classifiers import with_classifiers_split
from netcap.loaders.onnx.normalize.writer import Names
from netcap.loaders.onnx.wires import computed_tensors, wires_of
from netcap.loaders.reach import reaching


@dataclass(frozen=True)
class Wiring:
    """The part of a file that reaches the outputs that were asked for, heads included."""

    calls: list[Call]
    # The tensors that depend on an input's values, and the calls that compute them.
    computed: set[str]
    wires: list[Wire]
    inputs: dict[str, ValueInfoProto]
    outputs: list[str]
    # Those that were dropped, together with the outputs that are views of them.
    passed_inputs: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Plan:
    wiring: Wiring
    cut: Cut
    # Those that are needed for the scores, in order.
    calls: list[Call]
    # The computed tensors whose values reach the scores. Of any other, only the shape is needed.
    valued: set[str]
    # Those of them that only serve as categories.
    categorical: set[str]
    read_inputs: list[str]


def find_wiring(file: OnnxFile, calls: Sequence[Call], chosen: Sequence[str]) -> Wiring:
    inputs = {text(value.name): value for value in file.proto.graph.input if text(value.name) not in file.initializers}
    given = {*file.initializers, *inputs}
    names = Names(given.union(name for call in calls for name in (*call.reads, *call.writes)))
    calls = with_classifiers_split(calls, names)
    _check_chosen(chosen, calls, inputs)
    declared = list(dict.fromkeys(chosen or (text(value.name) for value in file.proto.graph.output)))
    connected = reaching(calls, declared)
    _check_names(connected, declared, given)
    notes = [output_note(declared)] if chosen else []

    idle = len(calls) - len(connected)
    computed = computed_tensors(connected, inputs)
    if may_spell_activations(connected, computed):
        connected = reaching(recognize_activations(file, connected, computed, names), declared)
        computed = computed_tensors(connected, inputs)
    wires = wires_of(file, connected, computed)
    outputs = [name for name in declared if name in computed]
    if not outputs:
        raise NetcapError("no output depends on an input", "Export the model with its inputs.")
    if constant := [repr(name) for name in declared if name not in computed]:
        notes.append(f"Outputs that are constants were dropped: {listed(constant)}.")
    if idle:
        notes.append(f"Nodes that reach no output were dropped: {idle}.")

    # Of one input alone, nothing would remain.
    passed = _passed_through(wires, inputs, outputs) if len(inputs) > 1 else {}
    passed_inputs = list(dict.fromkeys(passed.values()))
    if passed:
        notes.append(
            f"Inputs that are only passed through were dropped: {listed(map(repr, passed_inputs))}. "
            f"So were the outputs that repeat them: {listed(map(repr, passed))}."
        )
    outputs = [name for name in outputs if name not in passed]
    if outputs != declared:
        connected = reaching(connected, outputs)
    return Wiring(connected, computed, reaching(wires, outputs), inputs, outputs, passed_inputs, notes)


def make_plan(wiring: Wiring) -> Plan:
    cut = find_heads(wiring.wires, wiring.outputs)
    live, wires = wiring.calls, wiring.wires
    if cut.removed:
        live, wires = reaching(live, cut.outputs), reaching(wires, cut.outputs)
    valued = {name for wire in wires for name in wire.reads} | set(cut.outputs)
    refuse_unsupported(live, wiring.wires, wiring.computed, valued)
    read = {name for call in live for name in call.reads} | valued
    categorical = only_looked_up(live, valued, cut.outputs)
    return Plan(wiring, cut, live, valued, categorical, [name for name in wiring.inputs if name in read])


def _check_chosen(chosen: Sequence[str], calls: Sequence[Call], inputs: Collection[str]) -> None:
    computed = computed_tensors(calls, inputs) if chosen else set()
    if unknown := [name for name in chosen if name not in computed]:
        choices = [name for call in reversed(calls) for name in call.writes if name in computed]
        raise NetcapError(
            f"--output names {unknown[0]!r}, which is no tensor that the graph computes from its inputs",
            suggestion(unknown[0], choices),
        )


def _check_names(calls: Sequence[Call], outputs: Sequence[str], given: set[str]) -> None:
    written = {name for call in calls for name in call.writes}
    if both := given & written:
        raise NetcapError(f"tensor {min(both)!r} is both given and computed", EXPORT_AGAIN)
    if missing := {*outputs, *(name for call in calls for name in call.reads)} - given - written:
        raise NetcapError(f"tensor {min(missing)!r} is used but missing from the graph", EXPORT_AGAIN)


def _passed_through(wires: Sequence[Wire], inputs: Collection[str], outputs: Sequence[str]) -> dict[str, str]:
    """The outputs that are views of an input which reaches nothing else, each with that input."""
    behind = {name: name for name in inputs}
    used: set[str] = set()
    for wire in reaching(wires, outputs):
        if wire.view and len(wire.reads) == 1 and wire.reads[0] in behind:
            behind[wire.writes[0]] = behind[wire.reads[0]]
        else:
            used.update(behind[name] for name in wire.reads if name in behind)
    passed = {name: behind[name] for name in outputs if name in behind and behind[name] not in used}
    return passed if len(passed) < len(outputs) else {}
