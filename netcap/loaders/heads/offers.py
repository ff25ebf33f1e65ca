"""Finds the tensors up to which a refused graph can still be measured."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from netcap.loaders.reach import AnyCall, feeding
from netcap.loaders.traits import Trait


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
