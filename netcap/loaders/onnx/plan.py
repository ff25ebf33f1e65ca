"""Decides which part of an ONNX graph is measured, before any shape is computed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from onnx import ValueInfoProto

from netcap.errors import NetcapError, listed
from netcap.loaders.calls import Trait, feeding, reaching
from netcap.loaders.heads import Cut, find_heads, output_note
from netcap.loaders.heads.refusals import unsupported_operators
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.file import OnnxFile
from netcap.loaders.onnx.normalize import needed_calls
from netcap.loaders.onnx.normalize.sources import computed_tensors


@dataclass(frozen=True)
class Wiring:
    """The part of a file that reaches the outputs that were asked for, heads included."""

    calls: list[Call]
    # The tensors that depend on an input's values.
    computed: set[str]
    inputs: dict[str, ValueInfoProto]
    outputs: list[str]
    # Those that were dropped, together with the outputs that are views of them.
    passed_inputs: list[str]
    notes: list[str]


@dataclass(frozen=True)
class LoweringPlan:
    """The part of a wiring that is measured."""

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
    calls, idle = needed_calls(file, calls, chosen)
    inputs, declared = file.inputs, list(dict.fromkeys(chosen or file.outputs))
    computed = computed_tensors(calls, inputs)
    notes = [output_note(declared)] if chosen else []
    outputs = [name for name in declared if name in computed]
    if not outputs:
        raise NetcapError("no output depends on an input", "Export the model with its inputs.")
    if constant := [repr(name) for name in declared if name not in computed]:
        notes.append(f"Outputs that are constants were dropped: {listed(constant)}.")
    if idle:
        notes.append(f"Nodes that reach no output were dropped: {idle}.")

    # Of one input alone, nothing would remain.
    passed = _passed_through(calls, inputs, outputs) if len(inputs) > 1 else {}
    passed_inputs = list(dict.fromkeys(passed.values()))
    if passed:
        notes.append(
            f"Inputs that are only passed through were dropped: {listed(map(repr, passed_inputs))}. "
            f"So were the outputs that repeat them: {listed(map(repr, passed))}."
        )
    outputs = [name for name in outputs if name not in passed]
    return Wiring(reaching(calls, outputs), computed, inputs, outputs, passed_inputs, notes)


def make_plan(wiring: Wiring) -> LoweringPlan:
    cut = find_heads(wiring.calls, wiring.outputs)
    live = reaching(wiring.calls, cut.outputs)
    valued = {name for call in feeding(live, cut.outputs) for name in call.sources} | set(cut.outputs)
    if faults := {call: found for call in live if (found := list(_faults(call, wiring.computed, valued)))}:
        raise unsupported_operators(faults, feeding(wiring.calls, wiring.outputs))
    read = {name for call in live for name in call.reads} | valued
    categorical = only_looked_up(live, valued, cut.outputs)
    return LoweringPlan(wiring, cut, live, valued, categorical, [name for name in wiring.inputs if name in read])


def _faults(call: Call, computed: Collection[str], valued: Collection[str]) -> Iterator[str]:
    """Why the call cannot be read, in the words of a refusal."""
    record = call.record
    if call.writes[0] not in computed:
        if not record.folds:
            yield call.name
    elif call.needs_only_shape(valued):
        return
    elif record.lower is None:
        yield f"{call.operator} before further weights" if Trait.HEAD in call.traits else call.name
    else:
        positions = {i for i, source in enumerate(call.value_inputs) if source in computed}
        if not record.accepts(positions) and Trait.GATE not in call.traits:
            yield f"{call.name} {record.otherwise}"
        if any(output in valued for output in call.outputs[1:]) and Trait.MANY_OUTPUTS not in call.traits:
            yield f"the second output of {call.name}"


def _passed_through(calls: Sequence[Call], inputs: Collection[str], outputs: Sequence[str]) -> dict[str, str]:
    """The outputs that are views of an input which reaches nothing else, each with that input."""
    behind = {name: name for name in inputs}
    used: set[str] = set()
    for call in feeding(calls, outputs):
        if call.is_view and len(call.sources) == 1 and call.sources[0] in behind:
            behind[call.writes[0]] = behind[call.sources[0]]
        else:
            used.update(behind[name] for name in call.sources if name in behind)
    passed = {name: behind[name] for name in outputs if name in behind and behind[name] not in used}
    return passed if len(passed) < len(outputs) else {}


def only_looked_up(calls: Sequence[Call], valued: Collection[str], outputs: Collection[str]) -> set[str]:
    """Of the valued tensors, those that reach the outputs only through lookups."""
    if not any(call.record.categories for call in calls):
        return set()
    numbers = set(outputs)
    for call in reversed(calls):
        results = [name for name in call.writes if name in valued]
        hands_on = call.traits & (Trait.VIEW | Trait.CAST | Trait.SELECTS)
        if results and not (hands_on and numbers.isdisjoint(results)):
            numbers.update(name for i, name in enumerate(call.value_inputs) if i not in call.record.categories)
    return set(valued) - numbers


def string_categories(calls: Sequence[Call]) -> dict[bytes, int]:
    """The strings that any encoder knows, each with its position. Inputs share them, since a Concat may join inputs."""
    encoders = [call for call in calls if call.operator == "OneHotEncoder" and "cats_strings" in call.attributes]
    strings = {each for call in encoders for each in call.attributes["cats_strings"].strings}
    return {each: position for position, each in enumerate(sorted(strings))}
