"""Finds the tensors that only serve as categories, which alone may be strings, or be cast to whole numbers."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from netcap.loaders.onnx.calls import Call
from netcap.loaders.traits import Trait


def only_looked_up(calls: Sequence[Call], valued: Collection[str], outputs: Collection[str]) -> set[str]:
    """Of the valued tensors, those that reach the outputs only through lookups."""
    if not any(call.record.categories is not None for call in calls):
        return set()
    numbers = set(outputs)
    for call in reversed(calls):
        results = [name for name in call.writes if name in valued]
        hands_on = call.traits & (Trait.VIEW | Trait.CAST | Trait.SELECTS)
        if results and not (hands_on and numbers.isdisjoint(results)):
            numbers.update(name for i, name in enumerate(call.value_inputs) if i != call.record.categories)
    return set(valued) - numbers


def string_categories(calls: Sequence[Call]) -> dict[bytes, int]:
    """The strings that any encoder knows, each with its position. Inputs share them, since a Concat may join inputs."""
    encoders = [call for call in calls if call.operator == "OneHotEncoder" and "cats_strings" in call.attributes]
    strings = {each for call in encoders for each in call.attributes["cats_strings"].strings}
    return {each: position for position, each in enumerate(sorted(strings))}
