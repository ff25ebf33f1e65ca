"""Cuts off the final softmax or sigmoid, so that a network is measured up to its scores."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from netcap.errors import NetcapError, listed
from netcap.loaders.reach import reaching

_HEADS = {"Softmax", "LogSoftmax", "Sigmoid", "Tanh", "ArgMax"}
_JOINS = {"Add", "Sub", "Mul", "Div", "Sum", "Mean", "Pow"}
# Unsupported operators that hold or hide weights count too, so that they are refused rather than cut off.
_WEIGHTED = re.compile(r"Gemm|MatMul|Conv|Einsum|Attention|Linear(Classifier|Regressor)|^(LSTM|GRU|RNN|If|Loop|Scan)$")


@dataclass(frozen=True, eq=False)
class Wire:
    """An operator, by its ONNX name, with the computed tensors that it reads and writes."""

    operator: str
    reads: Sequence[str]
    writes: Sequence[str]


def cut_heads(wires: Sequence[Wire], outputs: Sequence[str]) -> tuple[list[str], list[str]]:
    """The tensors that are outputs once the heads are gone, and notes. The wires are in order."""
    wires, before_weights = reaching(wires, outputs), set[str]()
    for wire in reversed(wires):
        if _WEIGHTED.search(wire.operator) or not before_weights.isdisjoint(wire.writes):
            before_weights.update(wire.reads)

    removed: list[Wire] = []
    # For each removed tensor, the surviving tensors that it comes from.
    scores: dict[str, list[str]] = {}
    for wire in wires:
        follows = any(name in scores for name in wire.reads)
        is_head = wire.operator in _HEADS and before_weights.isdisjoint(wire.writes)
        if not (follows or is_head):
            continue
        if follows and wire.operator in _JOINS and not all(name in scores for name in wire.reads):
            raise NetcapError(
                f"{wire.operator} joins the result of {listed(_heads_of(removed))} with another computed tensor at "
                f"{wire.writes[0]!r}: that is a gate, SiLU or a residual branch, not a head",
                "These measures are not defined for it. `netcap tensors` lists the norm of each stored tensor.",
            )
        removed.append(wire)
        sources = list(dict.fromkeys(score for name in wire.reads for score in scores.get(name, [name])))
        scores.update(dict.fromkeys(wire.writes, sources))

    kept = list(dict.fromkeys(score for name in outputs for score in scores.get(name, [name])))
    if not removed:
        return kept, []
    heads = _heads_of(removed)
    rest = dict.fromkeys(wire.operator for wire in removed if wire.operator not in heads)
    following = f", with what follows it ({listed(rest)})" if rest else ""
    return kept, [f"The final {listed(heads)} was cut off{following}: the numbers describe the scores before it."]


def _heads_of(removed: Sequence[Wire]) -> list[str]:
    return list(dict.fromkeys(wire.operator for wire in removed if wire.operator in _HEADS))
