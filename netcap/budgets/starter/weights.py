"""The starter's limits on what models store: a band on φ, or limits on the whole model against a reference."""

from __future__ import annotations

import glob
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

from netcap.budgets.budget import DEFAULT_LIMITS
from netcap.budgets.starter.sections import ROOM, Section, rounded_down, rounded_up
from netcap.comparison.patterns import MayChange
from netcap.comparison.reports import Comparison
from netcap.errors import NetcapError, concerning, listed
from netcap.quantity import Quantity, ln
from netcap.report import Report

BASELINE = "baselines.jsonl"
# The band on phi is ROOM for up to so many matrices, and grows by ROOM with each so many more.
_MATRICES_PER_ROOM = 4
# In a descendant, the tensors beyond this drift hold less than this share of the weights.
_FAR, _MOST_FAR_WEIGHTS = 0.6, 0.1
_BAND_WITH_LABELS = 2

_PURPOSES = {
    "drift": "It stops a tensor that is zeroed, drawn anew, transposed, permuted or negated.",
    "median_drift": "It stops noise on all matrices.",
    "dead_units": "It stops rows or columns that became 0, such as lost words or heads.",
}


def band_on_phi(good: Sequence[Report], has_labels: bool) -> Section:
    values = [value for report in good if (value := report.measures["phi_with_bias"])]
    low, high = min(values), max(values)
    room = math.log(ROOM) * max(1, max(report.matrices for report in good) / _MATRICES_PER_ROOM)
    if has_labels:
        room, purpose = math.log(10) + 4 * room, "stops only a network that blew up"
    else:
        purpose = "leaves room for other seeds, and stops a zeroed or untrained layer and diverged training"
    seen = " to ".join(dict.fromkeys([low.text(4), high.text(4)]))
    return Section(
        f"The path norm was {seen}. A factor of {Quantity(room).text(3)} each way {purpose}.",
        {"min.phi_with_bias": rounded_down(low.ln - room), "max.phi_with_bias": rounded_up(high.ln + room)},
    )


def against(good: Sequence[Report], reference: Report) -> list[Comparison]:
    return [Comparison(report, reference, f"the reference {reference.path}") for report in good]


def is_base(reference: Report, first: Report) -> bool:
    """Whether the reference has other settings or tensors than the first good model, which then needs a budget too."""
    (comparison,) = against([first], reference)
    return bool(comparison.changes or comparison.tensors.unmatched.by_reason or comparison.tensors.grown_from_zero)


def do_descend(comparisons: Sequence[Comparison]) -> bool:
    def far_share(comparison: Comparison) -> float:
        drifts = [(own, old, drift) for own, old, drift in comparison.tensors.drifts if old.norm != 0]
        return sum(own.size for own, _, drift in drifts if drift > _FAR) / (sum(own.size for own, *_ in drifts) or 1)

    return all(each.tensors.drifts and far_share(each) < _MOST_FAR_WEIGHTS for each in comparisons)


def reference_section(reference: Report) -> Section:
    return Section(
        "Every model is held against this one. Once `netcap check --update-baseline` has recorded it, its files are "
        "not needed.",
        {"reference": reference.path, "baseline": BASELINE},
    )


def whole_model(comparisons: Sequence[Comparison], drifts: bool, settings: bool, has_labels: bool) -> Iterator[Section]:
    """Limits against one reference, with or without those on the `drifts` and on the `settings`."""
    patterns = list(dict.fromkeys(each for found in comparisons for each in _must_change(found, drifts, settings)))
    comparisons = [replace(each, may_change=MayChange(patterns)) for each in comparisons]
    for each in comparisons:
        with concerning(each.own.path):
            each.require_complete()
    if patterns:
        comment = "These differ in the good models. Such a tensor must still be finite, and not all 0."
        yield Section(comment, {"may_change": patterns})
    if settings:
        yield Section("No other file, key of a configuration or operator may differ.", {"max.changes": Decimal(0)})
    seen = [each.tensors.drift.quantities for each in comparisons]
    for name in _PURPOSES if drifts else ["dead_units"]:
        most = max(float(each[name] or 0) for each in seen)
        limit = rounded_up(ln(max(ROOM * most, DEFAULT_LIMITS[name])))
        yield Section(f"The most seen was {most:.3g}. {_PURPOSES[name]}", {f"max.{name}": limit})
    shares = [each["unchanged"] for each in seen]
    if drifts and all(shares):
        most = max(float(each or 0) for each in shares)
        if (limit := rounded_up(math.log(most + (1 - most) / 20))) < 1:
            comment = f"The share seen was {most:.3g}. It stops matrices that were not trained, or not saved."
            yield Section(comment, {"max.unchanged": limit})
    if patterns or not drifts:
        yield from _band_on_tensors(comparisons, _BAND_WITH_LABELS if has_labels else ROOM)


def _must_change(comparison: Comparison, drifts: bool, settings: bool) -> list[str]:
    """The entries of may_change that one good model needs."""
    far = comparison.tensors.grown_from_zero
    if drifts:
        far += [own.name for own, _, drift in comparison.tensors.drifts if drift > _FAR]
    changed = [glob.escape(change.name) for change in comparison.changes] if settings else []
    return [*changed, *comparison.patterns(far)]


def _band_on_tensors(comparisons: Sequence[Comparison], factor: float) -> Iterator[Section]:
    norms = [each for comparison in comparisons for each in comparison.tensors.norms(euclidean=True)]
    if zeroed := dict.fromkeys(repr(name) for name, own, old in norms if own == 0 and old != 0):
        raise NetcapError(f"a good model has a weight of zeros, which no band fits: {listed(zeroed)}", "Leave it out.")
    if ratios := [Quantity(own.ln - old.ln) for _, own, old in norms if old != 0]:
        low, high, room = min(ratios), max(ratios), math.log(factor)
        seen = " to ".join(dict.fromkeys([low.text(3), high.text(3)]))
        yield Section(
            f"A weight's norm was {seen} times the reference's. The band stops one that is "
            "zeroed or blew up, but not flipped signs.",
            {
                "min_ratio.tensors": rounded_down(min(-room, low.ln - math.log(ROOM) / 2)),
                "max_ratio.tensors": rounded_up(max(room, high.ln + math.log(ROOM) / 2)),
            },
        )
