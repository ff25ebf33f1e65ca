"""Refuses the operators that the measures are not defined for, and names what they build in a user's words."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from netcap.errors import listed
from netcap.loaders.heads import HEADS, USE_TENSORS, Unreadable, Wire, before_weights
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.constants import FOLDABLE, value_inputs
from netcap.loaders.onnx.operators import OPERATORS
from netcap.loaders.onnx.shape_only import needs_only_shape

# Unless weights follow them, these only present a result, and are never why a model is refused.
_PRESENTING = HEADS | {"Normalizer", "ArrayFeatureExtractor", "LabelEncoder", "Gather"}
_NAMED = {
    r"Attention": "attention",
    r"LayerNormalization|RMSNormalization": "layer norm",
    r"InstanceNormalization|GroupNorm": "instance or group norm",
    r"^(LSTM|GRU|RNN)$": "a recurrent cell",
    r"^(If|Loop|Scan)\b": "control flow",
    r"TreeEnsemble": "a tree ensemble, which is no neural network",
    r"^SVM": "a support vector machine, which is no neural network",
    r"^Random|Bernoulli|Multinomial": "random sampling",
    r"GLU$": "a gate",
}
_POOLS = {"GlobalAveragePool", "ReduceMean", "AveragePool"}
_SQUASHING = {"Sigmoid", "HardSigmoid", "Clip", "Activation", "Tanh"}
# How many operators a construct is followed back, views aside.
_REACH = 12


def refuse_unsupported(
    calls: Sequence[Call], wires: Sequence[Wire], computed: Collection[str], valued: Collection[str]
) -> None:
    faults = {call: found for call in calls if (found := list(_faults(call, computed, valued)))}
    if not faults:
        return
    hidden = before_weights(wires)
    causes = {
        call: found
        for call, found in faults.items()
        if call.operator not in _PRESENTING or not hidden.isdisjoint(call.writes)
    } or faults
    counts = Counter(fault for found in causes.values() for fault in found)
    writers = {name: wire for wire in wires for name in wire.writes}
    constructs = dict.fromkeys(filter(None, (_construct(call, writers) for call in causes)))
    raise Unreadable(
        (f"the model holds {'; '.join(constructs)}. It has " if constructs else "")
        + f"unsupported operators: {listed((f'{fault} ({n})' for fault, n in counts.items()), 40)}",
        f"The measures are defined for networks of affine maps, activations and pools. {USE_TENSORS}",
    ).at(name for call in faults for name in call.writes)


def _faults(call: Call, computed: Collection[str], valued: Collection[str]) -> Iterator[str]:
    name = call.name
    if call.writes[0] not in computed:
        if name not in FOLDABLE:
            yield name
    elif needs_only_shape(call, valued):
        return
    elif name not in OPERATORS:
        yield f"{call.operator} before further weights" if call.operator in HEADS else name
    else:
        operator = OPERATORS[name]
        positions = {i for i, source in enumerate(value_inputs(call)) if source in computed}
        if not operator.accepts(positions):
            yield f"{name} {operator.otherwise}"
        if not operator.many_outputs and any(output in valued for output in call.outputs[1:]):
            yield f"the second output of {name}"


def _construct(call: Call, writers: Mapping[str, Wire]) -> str | None:
    for pattern, words in _NAMED.items():
        if re.search(pattern, call.operator):
            return words
    wire = writers.get(call.writes[0])
    if wire is None or len(wire.reads) != 2:
        return None
    histories = [_history(name, writers) for name in wire.reads]
    if call.operator in ("MatMul", "Einsum", "Gemm") and any("Softmax" in history[:3] for history in histories):
        return "attention"
    if call.operator not in ("Mul", "Div"):
        return None
    for history in histories:
        if {"Sqrt", "Pow"} & set(history[:3]) and {"ReduceMean", "ReduceSum"} & set(history[:6]):
            return "layer norm or a similar normalization"
        if (
            _SQUASHING & set(history[:3])
            and _POOLS & set(history)
            and any("Conv" in op or op in ("Gemm", "MatMul") for op in history)
        ):
            return "a squeeze-and-excitation gate"
    is_gate = call.operator == "Mul" and any(_SQUASHING & set(history[:1]) for history in histories)
    return "a gate or an unknown activation" if is_gate else None


def _history(name: str, writers: Mapping[str, Wire]) -> list[str]:
    """The operators that lead to a tensor, the last one first, as far back as each reads one tensor or pools."""
    history: list[str] = []
    while name in writers and len(history) < _REACH:
        wire = writers[name]
        if not wire.view and wire.operator != "Expand":
            history.append(wire.operator)
        if len(set(wire.reads)) != 1 or wire.operator in _POOLS:
            break
        name = wire.reads[0]
    return history
