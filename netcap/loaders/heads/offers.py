"""Finds the tensors up to which a refused graph can still be measured."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from netcap.loaders.heads import HEADS, Wire
from netcap.loaders.onnx.plan import Wiring
from netcap.loaders.reach import reaching


def outputs_without(wiring: Wiring, culprits: Collection[str]) -> list[str]:
    """The outputs that no culprit reaches, and for the others what their last weights compute before any culprit."""
    spoilt = set(culprits)
    for call in wiring.calls:
        if not spoilt.isdisjoint(call.reads):
            spoilt.update(call.writes)
    weights = _nearest_weights(wiring.wires)
    kept = [name for name in wiring.outputs if name not in spoilt and weights.get(name)]
    covered = {wire for wire in reaching(wiring.wires, kept) if wire.weighted}
    # An output with a culprit before its last weights has no tensor that could stand for it.
    ends = [
        name
        for name in wiring.outputs
        if name in spoilt and all(spoilt.isdisjoint(wire.reads) for wire in weights.get(name, ()))
    ]
    wires = reaching(wiring.wires, ends)
    last = {wire for name in ends for wire in weights.get(name, ()) if spoilt.isdisjoint(wire.writes)}
    for wire in wires:
        is_head = wire.operator in HEADS and all(weights.get(name, set()) <= last for name in wire.reads)
        if is_head or not spoilt.isdisjoint(wire.reads):
            spoilt.update(wire.writes)
    rim = {name for wire in wires if not spoilt.isdisjoint(wire.writes) for name in wire.reads} - spoilt

    offered: set[str] = set()
    for wire in wires:
        if wire.reads and offered.issuperset(wire.reads) and not wire.weighted:
            offered.update(wire.writes)
            continue
        for name in wire.writes:
            if name in rim and weights[name] & last - covered:
                kept.append(name)
                offered.add(name)
    return kept


def _nearest_weights(wires: Sequence[Wire]) -> dict[str, set[Wire]]:
    """For each tensor, the weighted operators that reach it through no others."""
    weights: dict[str, set[Wire]] = {}
    for wire in wires:
        found = {wire} if wire.weighted else {each for name in wire.reads for each in weights.get(name, ())}
        weights.update(dict.fromkeys(wire.writes, found))
    return weights
