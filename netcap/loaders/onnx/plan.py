"""Decides what of a graph is measured, before any shape is computed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from onnx import ModelProto, ValueInfoProto

from netcap.errors import NetcapError, listed
from netcap.loaders.heads import Wire, cut_heads
from netcap.loaders.onnx.calls import Call, ordered_calls, text
from netcap.loaders.onnx.constants import FOLDABLE, value_inputs
from netcap.loaders.onnx.file import EXPORT_AGAIN
from netcap.loaders.onnx.operators import OPERATORS
from netcap.loaders.reach import reaching

_RANDOM = ("Random", "Bernoulli", "Multinomial")


@dataclass(frozen=True)
class Plan:
    # Those that reach an output, in order.
    calls: list[Call]
    # The tensors that depend on an input's values.
    computed: set[str]
    inputs: dict[str, ValueInfoProto]
    read_inputs: list[str]
    outputs: list[str]
    notes: list[str]


def make_plan(model: ModelProto) -> Plan:
    calls = ordered_calls(model)
    stored = {text(tensor.name) for tensor in model.graph.initializer}
    inputs = {text(value.name): value for value in model.graph.input if text(value.name) not in stored}
    declared = list(dict.fromkeys(text(value.name) for value in model.graph.output))
    if model.graph.sparse_initializer:
        raise NetcapError("the model holds sparse initializers", "Export it with dense weights.")
    if len(stored) < len(model.graph.initializer):
        raise NetcapError("two initializers have the same name", EXPORT_AGAIN)
    connected = reaching(calls, declared)
    _check_names(connected, declared, stored | set(inputs))

    computed, wires = set(inputs), []
    for call in connected:
        sources = [name for name in value_inputs(call) if name in computed]
        if sources or call.operator.startswith(_RANDOM):
            computed.update(call.writes)
            wires.append(Wire(call.operator, sources, call.writes))
    outputs, notes = cut_heads(wires, [name for name in declared if name in computed])
    if not outputs:
        raise NetcapError("no output depends on an input", "Export the model with its inputs.")
    if constant := [repr(name) for name in declared if name not in computed]:
        notes.append(f"Outputs that are constants were dropped: {listed(constant)}.")
    if len(connected) < len(calls):
        notes.append(f"Nodes that reach no output were dropped: {len(calls) - len(connected)}.")

    live = reaching(connected, outputs)
    read = {name for call in live for name in call.reads} | set(outputs)
    if faults := Counter(fault for call in live for fault in _unsupported(call, computed, read)):
        raise NetcapError(
            "unsupported operators: " + listed((f"{fault} ({n})" for fault, n in faults.items()), 40),
            "The measures are defined for float networks of affine maps, activations and pools. "
            "`netcap tensors` lists the norm of each stored tensor.",
        )
    return Plan(live, computed, inputs, [name for name in inputs if name in read], outputs, notes)


def _check_names(calls: Sequence[Call], outputs: Sequence[str], given: set[str]) -> None:
    written = {name for call in calls for name in call.writes}
    if both := given & written:
        raise NetcapError(f"tensor {min(both)!r} is both given and computed", EXPORT_AGAIN)
    if missing := {*outputs, *(name for call in calls for name in call.reads)} - given - written:
        raise NetcapError(f"tensor {min(missing)!r} is used but missing from the graph", EXPORT_AGAIN)


def _unsupported(call: Call, computed: Collection[str], read: Collection[str]) -> Iterator[str]:
    name = call.name
    if call.writes[0] not in computed:
        if name not in FOLDABLE:
            yield name
    elif name not in OPERATORS:
        yield name
    else:
        operator = OPERATORS[name]
        positions = {i for i, source in enumerate(value_inputs(call)) if source in computed}
        if not operator.accepts(positions):
            yield f"{name} {operator.otherwise}"
        if not operator.many_outputs and any(output in read for output in call.outputs[1:]):
            yield f"the second output of {name}"
