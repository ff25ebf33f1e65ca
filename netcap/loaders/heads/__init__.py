"""Cuts off the final softmax or sigmoid, so that a network is measured up to its scores."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from netcap.errors import listed
from netcap.loaders.calls import AnyCall, Trait, feeding
from netcap.loaders.unreadable import Unreadable
from netcap.predictions.meanings import Predictions, prediction_fault


@dataclass(frozen=True)
class Cut:
    """The division of a model into the measured part and its heads."""

    # The tensors that are outputs once the heads are gone.
    outputs: list[str]
    # The heads and all that follows them, in order.
    removed: list[AnyCall]

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(call.operator for call in self.removed if Trait.VIEW not in call.traits)

    @property
    def notes(self) -> list[str]:
        if not self.removed:
            return []
        rest = dict.fromkeys(call.operator for call in self.removed if Trait.HEAD not in call.traits)
        following = f", with what follows it ({listed(rest)})" if rest else ""
        unseen = " No number shows a change in that part." if self._hides_more else ""
        heads = listed(_heads_of(self.removed))
        return [f"The final {heads} was cut off{following}: the numbers describe the scores before it.{unseen}"]

    @property
    def warnings(self) -> list[str]:
        return self.notes if self._hides_more else []

    @property
    def _hides_more(self) -> bool:
        return not all(call.traits & (Trait.HEAD | Trait.VIEW | Trait.PRESENTS) for call in self.removed)


def find_heads(calls: Sequence[AnyCall], outputs: Sequence[str]) -> Cut:
    """Finds the heads, all that follows them, and the scores before them. The calls are in order."""
    if not any(Trait.HEAD in call.traits for call in calls):
        return Cut(list(dict.fromkeys(outputs)), [])
    calls = feeding(calls, outputs)
    hidden = _before_weights_or_gated_units(calls)
    removed: list[AnyCall] = []
    # For each removed tensor, the surviving tensors that it comes from.
    scores: dict[str, list[str]] = {}
    for call in calls:
        follows = any(name in scores for name in call.sources)
        is_head = Trait.HEAD in call.traits and hidden.isdisjoint(call.writes)
        if not (follows or is_head):
            continue
        if follows and Trait.JOINS in call.traits and not all(name in scores for name in call.sources):
            raise Unreadable(
                f"{call.operator} joins the result of {listed(_heads_of(removed))} with another computed tensor at "
                f"{call.writes[0]!r}: that is no head or gated unit, but a residual branch or an unknown activation",
                "These measures are not defined for it.",
            ).at(call.writes)
        removed.append(call)
        sources = list(dict.fromkeys(score for name in call.sources for score in scores.get(name, [name])))
        scores.update(dict.fromkeys(call.writes, sources))
    return Cut(list(dict.fromkeys(score for name in outputs for score in scores.get(name, [name]))), removed)


def _before_weights_or_gated_units(calls: Sequence[AnyCall]) -> set[str]:
    """The tensors that cannot be a head's result. A product of two heads' results is no gated unit."""
    hidden = before_weights(calls)
    while True:
        from_heads, factors = set[str](), list[str]()
        for call in calls:
            follows = [name in from_heads for name in call.sources]
            if Trait.GATE in call.traits and any(follows) and not all(follows):
                factors += call.sources
            elif any(follows) or (Trait.HEAD in call.traits and hidden.isdisjoint(call.writes)):
                from_heads.update(call.writes)
        if not factors:
            return hidden
        # A head that is none after all may turn another product into a gated unit.
        hidden.update(name for call in feeding(calls, factors) for name in call.writes)


def before_weights(calls: Sequence[AnyCall]) -> set[str]:
    """The tensors that reach weights. A scale for each entry that a total follows is a matrix product spelled out."""
    found, before_total = set[str](), set[str]()
    for call in reversed(calls):
        is_totalled = not before_total.isdisjoint(call.writes)
        if is_totalled or Trait.TOTALS in call.traits:
            before_total.update(call.sources)
        if (
            Trait.WEIGHTED in call.traits
            or (Trait.SCALES_ENTRIES in call.traits and is_totalled)
            or not found.isdisjoint(call.writes)
        ):
            found.update(call.sources)
    return found


def _heads_of(removed: Sequence[AnyCall]) -> list[str]:
    return list(dict.fromkeys(call.operator for call in removed if Trait.HEAD in call.traits))


def by_operator_names(cut: Cut) -> Predictions:
    """Judges a head by its operators' names alone: only one Tanh or Sigmoid is known to keep predictions."""
    followers = set[str]()
    for call in cut.removed:
        if Trait.VIEW not in call.traits and not (Trait.HEAD in call.traits and followers.isdisjoint(call.sources)):
            why = f"{call.operator} at {call.writes[0]!r} is not known to keep them"
            return Predictions(prediction_fault(why, cut.outputs))
        followers.update(call.writes)
    return Predictions(threshold=0.5 if "Sigmoid" in cut.operators else 0.0)


def output_note(names: Iterable[str]) -> str:
    return f"The model was measured up to {listed(map(repr, names))}, in place of its own outputs (--output)."
