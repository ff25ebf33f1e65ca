"""Finds which tensors are computed from the inputs' values, and what each call does to a head's result."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from netcap.loaders.calls import Trait
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.file import OnnxFile
from netcap.loaders.onnx.known import KnownValues


def computed_tensors(calls: Sequence[Call], inputs: Collection[str]) -> set[str]:
    computed = set(inputs)
    for call in calls:
        if not computed.isdisjoint(call.value_inputs) or Trait.RANDOM in call.traits:
            computed.update(call.writes)
    return computed


def with_sources(file: OnnxFile, calls: Sequence[Call]) -> list[Call]:
    """The same calls, with their `sources` and their `own_traits`."""
    computed = computed_tensors(calls, file.inputs)
    known = KnownValues(file, calls if any(Trait.HEAD in call.traits for call in calls) else ())
    # The results of ArgMax, as they are looked up, cast and reshaped.
    labels: set[str] = set()
    # Without a head before it, nothing asks for the size of a constant, which may be costly to fold.
    after_head: set[str] = set()
    result = []
    for call in calls:
        sources, traits = tuple(name for name in call.value_inputs if name in computed), call.own_traits
        follows = not after_head.isdisjoint(sources)
        if follows or (sources and Trait.HEAD in call.traits):
            after_head.update(call.writes)
        is_label = follows and labels.issuperset(sources) and _keeps_labels(call, computed, known)
        if is_label or call.operator in ("ArgMax", "ClassifierHead"):
            labels.add(call.outputs[0])
        if is_label or (follows and _pairs_probabilities(call, known)):
            traits |= Trait.PRESENTS
        if follows and _scales_entries(call, computed, known):
            traits |= Trait.SCALES_ENTRIES
        result.append(replace(call, sources=sources, own_traits=traits))
    return result


def _scales_entries(call: Call, computed: Collection[str], known: KnownValues) -> bool:
    if call.operator == "Scaler":
        return "scale" in call.attributes and len(call.attributes["scale"].floats) > 1
    if Trait.SCALES not in call.traits:
        return False
    for name in (name for name in call.reads if name not in computed):
        constant = known.if_foldable(name)
        if constant is None or constant.size > 1:
            return True
    return False


def _keeps_labels(call: Call, computed: Collection[str], known: KnownValues) -> bool:
    """Labels are whole numbers or text. A table of floats, such as a codebook, holds what training has set."""
    if Trait.LOOKS_UP not in call.traits:
        return call.is_view or Trait.CAST in call.traits
    if call.inputs[0] in computed:
        return call.domain == "ai.onnx.ml" and len(call.inputs) == 1 and "values_floats" not in call.attributes
    table = known.if_foldable(call.inputs[0])
    return table is not None and len(table.shape) == 1 and table.dtype.kind in "iubOU"


def _pairs_probabilities(call: Call, known: KnownValues) -> bool:
    """It is a part of scikit-learn's [1 - p, p]."""
    if call.name == "Concat" and len(call.inputs) == 2 and (first := known.writer(call.inputs[0])):
        return first.name == "Sub" and first.inputs[1:] == call.inputs[1:]
    if call.name == "Sub" and len(call.inputs) == 2 and (squashing := known.writer(call.inputs[1])):
        one = known.if_foldable(call.inputs[0])
        return squashing.name == "Sigmoid" and one is not None and one.size == 1 and one.whole().item() == 1
    return False
