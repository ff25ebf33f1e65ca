"""Refuses unsupported operators in a user's words, and finds the tensors up to which a graph can be measured."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from netcap.errors import listed
from netcap.loaders.calls import AnyCall, SomeCall, Trait, feeding
from netcap.loaders.heads import before_weights
from netcap.loaders.unreadable import Unreadable

# Unless weights follow them, these only present a result, and are never why a model is refused.
_PRESENTING = Trait.HEAD | Trait.LOOKS_UP
_NAMED = {
    r"Attention": "attention",
    r"LayerNormalization|RMSNormalization": "layer norm",
    r"InstanceNormalization|GroupNorm": "instance or group norm",
    r"^(LSTM|GRU|RNN)$": "a recurrent cell",
    r"^(If|Loop|Scan)\b": "control flow",
    r"TreeEnsemble": "a tree ensemble, which is no neural network",
    r"^SVM": "a support vector machine, which is no neural network",
    r"^Random|Bernoulli|Multinomial": "random sampling",
    r"GLU$": "a gated unit in one operator",
}
_POOLS = {"GlobalAveragePool", "ReduceMean", "AveragePool"}
_SQUASHING = {"Sigmoid", "HardSigmoid", "Clip", "Activation", "Tanh"}
# How many operators a construct is followed back, views aside.
_REACH = 12


def unsupported_operators(faults: Mapping[SomeCall, list[str]], calls: Sequence[SomeCall]) -> Unreadable:
    """The refusal of the calls that have faults. The other argument holds all calls that feed the outputs."""
    hidden = before_weights(calls)
    causes = {
        call: found
        for call, found in faults.items()
        if not (call.traits & _PRESENTING or call.operator == "Normalizer") or not hidden.isdisjoint(call.writes)
    } or faults
    counts = Counter(fault for found in causes.values() for fault in found)
    writers = {name: call for call in calls for name in call.writes}
    constructs = dict.fromkeys(filter(None, (_construct(call, writers) for call in causes)))
    return Unreadable(
        (f"the model holds {'; '.join(constructs)}. It has " if constructs else "")
        + f"unsupported operators: {listed((f'{fault} ({n})' for fault, n in counts.items()), 40)}",
        "The measures are defined for networks of affine maps, activations, pools and gated units.",
    ).at(name for call in faults for name in call.writes)


def _construct(call: AnyCall, writers: Mapping[str, AnyCall]) -> str | None:
    for pattern, words in _NAMED.items():
        if re.search(pattern, call.operator):
            return words
    if call.writes[0] not in writers or len(call.sources) != 2:
        return None
    histories = [_history(name, writers) for name in call.sources]
    if call.operator in ("MatMul", "Einsum", "Gemm") and any("Softmax" in history[:3] for history in histories):
        return "attention"
    if call.operator not in ("Mul", "Div"):
        return None
    for history in histories:
        if {"Sqrt", "Pow"} & set(history[:3]) and {"ReduceMean", "ReduceSum"} & set(history[:6]):
            return "layer norm or a similar normalization"
    if call.operator == "Mul" and any(_SQUASHING & set(history[:3]) for history in histories):
        return "an unknown activation, or a product that is no gated unit (with exactly one sigmoid or hard sigmoid)"
    return None


def _history(name: str, writers: Mapping[str, AnyCall]) -> list[str]:
    """The operators that lead to a tensor, the last one first, as far back as each reads one tensor or pools."""
    history: list[str] = []
    while name in writers and len(history) < _REACH:
        call = writers[name]
        if Trait.VIEW not in call.traits and call.operator != "Expand":
            history.append(call.operator)
        if len(set(call.sources)) != 1 or call.operator in _POOLS:
            break
        name = call.sources[0]
    return history


def outputs_without(calls: Sequence[AnyCall], outputs: Sequence[str], culprits: Collection[str]) -> list[str]:
    """The outputs that no culprit reaches, and for the others what their last weights compute before any culprit."""
    spoilt = set(culprits)
    for call in calls:
        if not spoilt.isdisjoint(call.reads):
            spoilt.update(call.writes)
    weights = _nearest_weights(calls)
    kept = [name for name in outputs if name not in spoilt and weights.get(name)]
    covered = {call for call in feeding(calls, kept) if Trait.WEIGHTED in call.traits}
    # An output with a culprit before its last weights has no tensor that could stand for it.
    ends = [
        name
        for name in outputs
        if name in spoilt and all(spoilt.isdisjoint(call.sources) for call in weights.get(name, ()))
    ]
    calls = feeding(calls, ends)
    last = {call for name in ends for call in weights.get(name, ()) if spoilt.isdisjoint(call.writes)}
    for call in calls:
        is_head = Trait.HEAD in call.traits and all(weights.get(name, set()) <= last for name in call.sources)
        if is_head or not spoilt.isdisjoint(call.sources):
            spoilt.update(call.writes)
    rim = {name for call in calls if not spoilt.isdisjoint(call.writes) for name in call.sources} - spoilt

    offered: set[str] = set()
    for call in calls:
        if call.sources and offered.issuperset(call.sources) and Trait.WEIGHTED not in call.traits:
            offered.update(call.writes)
            continue
        for name in call.writes:
            if name in rim and weights[name] & last - covered:
                kept.append(name)
                offered.add(name)
    return kept


def _nearest_weights(calls: Sequence[AnyCall]) -> dict[str, set[AnyCall]]:
    """For each tensor, the weighted operators that reach it through no others."""
    weights: dict[str, set[AnyCall]] = {}
    for call in calls:
        found = (
            {call}
            if Trait.WEIGHTED in call.traits
            else {each for name in call.sources for each in weights.get(name, ())}
        )
        weights.update(dict.fromkeys(call.writes, found))
    return weights
