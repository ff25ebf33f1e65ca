"""Finds gated units: products of two computed tensors, of which exactly one is a sigmoid or a hard sigmoid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netcap.graph.activations import HardSigmoid, Sigmoid
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.file import OnnxFile
from netcap.loaders.onnx.known import KnownValues
from netcap.loaders.onnx.normalize.activations.formulas import TermReader
from netcap.loaders.onnx.normalize.sources import computed_tensors
from netcap.loaders.onnx.operators.arithmetic import GateFactor
from netcap.loaders.onnx.operators.rounding import AwaitingShape, is_never_negative
from netcap.weights.tensors import Array


def with_gated_units_marked(file: OnnxFile, calls: Sequence[Call]) -> list[Call]:
    """Marks each Mul that is a gated unit. It stays a Mul, since it may still turn out to be a product of two heads."""
    computed = computed_tensors(calls, file.inputs)
    products = {call for call in calls if call.name == "Mul" and computed.issuperset(call.inputs)}
    if not products:
        return list(calls)
    reader = TermReader(file, KnownValues(file, calls), computed)
    # For each tensor whose entries are a · sigmoid + b, its values where the sigmoid is 0 and 1.
    ends: dict[str, Array] = {}
    marked = []
    for call in calls:
        factors = [position for position, name in enumerate(call.inputs) if name in ends]
        if call in products and len(factors) == 1:
            low, high = sorted(ends[call.inputs[factors[0]]].tolist())
            call = replace(call, settings={"gate": GateFactor(factors[0], low, high)}, own_traits=Trait.GATE)
        elif _is_sigmoid(call):
            ends[call.outputs[0]] = np.array([0.0, 1.0])
        elif factors == [0] and _hands_on(call, ends[call.inputs[0]]):
            ends.update(dict.fromkeys(call.writes, ends[call.inputs[0]]))
        elif factors and not call.is_view and len(sources := reader.sources(call) or []) == 1:
            formula = reader.formula(sources[0], [call])
            if formula.terms[0].is_affine:
                ends[call.outputs[0]] = formula(ends[sources[0]])
        marked.append(call)
    return marked


def _is_sigmoid(call: Call) -> bool:
    if "match" not in call.settings:
        return call.name in ("Sigmoid", "HardSigmoid")
    # Where a quantizer has deleted its Clip, only the range of a rounding suggests a hard sigmoid.
    is_whole = not all(term.is_affine for term in call.settings["formula"].terms)
    match = call.settings["match"]
    return is_whole and isinstance(match.function, Sigmoid | HardSigmoid) and not match.is_scaled


def _hands_on(call: Call, ends: Array) -> bool:
    """Each entry of its result is an entry of its first input."""
    rounding = call.settings.get("rounding")
    if isinstance(rounding, AwaitingShape) and rounding.starts_at_zero:
        # Otherwise it does the work of a ReLU.
        return is_never_negative(ends.min(), ends.max())
    if call.name in ("Resize", "Upsample"):
        return bool(call.values().get("mode", "nearest") == "nearest")
    return call.is_view or call.name in ("Slice", "Split", "Gather", "Expand", "Tile")
