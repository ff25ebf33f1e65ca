"""Refuses the operators that the measures are not defined for, and names what they build in a user's words."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from netcap.errors import listed
from netcap.loaders.heads import USE_TENSORS, Unreadable, before_weights
from netcap.loaders.reach import AnyCall, SomeCall
from netcap.loaders.traits import Trait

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
    r"GLU$": "a gate",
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
        f"The measures are defined for networks of affine maps, activations and pools. {USE_TENSORS}",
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
        if (
            _SQUASHING & set(history[:3])
            and _POOLS & set(history)
            and any("Conv" in op or op in ("Gemm", "MatMul") for op in history)
        ):
            return "a squeeze-and-excitation gate"
    is_gate = call.operator == "Mul" and any(_SQUASHING & set(history[:1]) for history in histories)
    return "a gate or an unknown activation" if is_gate else None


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
