"""The limits that compare a model with its reference. Each is one function here."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from netcap.budgets.limit import Finding, Limit
from netcap.budgets.reference import UPDATE, Reference
from netcap.comparison.result import Drift, TensorMove
from netcap.errors import NetcapError, listed
from netcap.quantity import Quantity, ln

Find = Callable[[Limit, Reference], Finding]
Norms = Sequence[tuple[str, Quantity, Quantity]]


@dataclass(frozen=True)
class ComparingLimit:
    """How a limit's value is found, what that reads, and the kinds of limit that it takes."""

    find: Find
    reads: frozenset[str]
    kinds: tuple[str, ...]


COMPARING: dict[str, ComparingLimit] = {}


def _limit(*reads: str, kinds: tuple[str, ...] = ("max",)) -> Callable[[Find], Find]:
    def register(find: Find) -> Find:
        COMPARING[find.__name__] = ComparingLimit(find, frozenset(reads), kinds)
        return find

    return register


def _found(
    limit: Limit, reference: Reference, value: Quantity | None, culprits: Iterable[tuple[str, str]] = (), **places: Any
) -> Finding:
    finding = Finding(limit, value, reference.report.options.p, reference.report.options.q, **places)
    return finding if finding.passed else replace(finding, culprits=tuple(culprits))


def _blamed(moves: Iterable[TensorMove]) -> list[tuple[str, str]]:
    return [(move.name, ", ".join(filter(None, [f"drift {move.drift.text(3)}", move.explanation]))) for move in moves]


def _drift(reference: Reference) -> Drift:
    if not reference.of_tensors.tensors.drifts:
        raise NetcapError(
            "no stored tensor is left whose drift could be limited",
            "Check --prefix, --ignore and --may-change, or limit output_drift.",
        )
    return reference.of_tensors.tensors.drift


@_limit("tensors", "settings")
def changes(limit: Limit, reference: Reference) -> Finding:
    reference.require_current_format(limit.name)
    found = reference.changes
    finding = _found(limit, reference, Quantity(ln(len(found))), [(each.name, each.explanation) for each in found])
    return replace(finding, remedy=reference.may_change.remedy([each.name for each in found]))


@_limit("tensors")
def drift(limit: Limit, reference: Reference) -> Finding:
    found = _drift(reference)
    worst = max(found.tensors, key=lambda move: move.drift)
    beyond = [move for move in found.moved if not limit.admits(move.drift)]
    finding = _found(limit, reference, worst.drift, _blamed(beyond), tensor=worst.name)
    if finding.passed:
        return finding
    return replace(finding, remedy=reference.may_change.remedy(reference.of_tensors.patterns([m.name for m in beyond])))


@_limit("tensors")
def median_drift(limit: Limit, reference: Reference) -> Finding:
    reference.require_current_format(limit.name)
    found = _drift(reference)
    matrices = {own.name for own, _, _ in reference.of_tensors.tensors.drifts if own.has_units}
    beyond = (move for move in found.moved if move.name in matrices and not limit.admits(move.drift))
    return _found(limit, reference, found.median, _blamed(beyond))


@_limit("tensors")
def dead_units(limit: Limit, reference: Reference) -> Finding:
    reference.require_current_format(limit.name)
    found = reference.of_tensors.tensors.drift
    dead = sorted(found.dead_units.items(), key=lambda each: -each[1])
    culprits = [(name, f"{count:,} of its rows and columns became 0") for name, count in dead]
    return _found(limit, reference, found.quantities[limit.name], culprits, tensor=dead[0][0] if dead else None)


@_limit("tensors")
def unchanged(limit: Limit, reference: Reference) -> Finding:
    reference.require_current_format(limit.name)
    found = _drift(reference)
    if not found.matrices:
        raise NetcapError("unchanged is a share of the matrices, and there are none", "Leave that limit out.")
    culprits = [(name, "is still the reference's") for name in found.unchanged]
    return _found(limit, reference, found.quantities[limit.name], culprits)


@_limit("tensors", kinds=("max_ratio", "min_ratio"))
def tensors(limit: Limit, reference: Reference) -> Finding:
    norms = reference.of_tensors.tensors.norms(euclidean=not reference.names_q)
    # What was 0 cannot shrink.
    if not (norms := [(name, own, old) for name, own, old in norms if not (limit.is_lower and old == 0)]):
        raise NetcapError("the model has no weight to compare", "Limit drift, which takes every stored tensor.")
    finding = _worst_ratio(limit, reference, "tensor", norms)
    return finding if reference.names_q else replace(finding, p=2, q=2)


@_limit("graph", kinds=("max_ratio", "min_ratio"))
def layers(limit: Limit, reference: Reference) -> Finding:
    if difference := reference.of_layers.layer_difference:
        raise NetcapError(f"the layers cannot be compared with the baseline's: {difference}", reference.remedy)
    pairs = reference.of_layers.layer_pairs
    in_l2 = [(own.name, own.l2_norm, old.l2_norm) for own, old in pairs if own.l2_norm and old.l2_norm]
    if in_l2 and not reference.names_q:
        return replace(_worst_ratio(limit, reference, "layer", in_l2), q=2)
    if not reference.names_q:
        reference.notes.append(f"This older baseline holds only each layer's largest unit, and no other. {UPDATE}")
    return _worst_ratio(limit, reference, "layer", [(a.name, a.norm_with_bias, b.norm_with_bias) for a, b in pairs])


@_limit("outputs")
def output_drift(limit: Limit, reference: Reference) -> Finding:
    found = reference.outputs
    if limit.admits(found.constant_drift):
        raise NetcapError(
            f"the limit {limit.value} on output_drift would pass a model that always gives the reference's mean "
            f"output, whose drift is {found.constant_drift.text(3)}",
            "Set a lower limit."
            if reference.report.options.data
            else "Set a lower limit, or give examples with --data.",
        )
    if found.unchecked:
        reference.notes.append(
            f"The transformers model has no such outputs, so they were not compared: {listed(found.unchecked)}."
        )
    return _found(limit, reference, found.drift, output=found.output)


@_limit("outputs", "data")
def disagreement(limit: Limit, reference: Reference) -> Finding:
    if reference.outputs.disagreement is None:
        raise NetcapError(
            f"disagreement is not defined here: {reference.outputs.why_no_disagreement}", reference.remedy
        )
    return _found(limit, reference, reference.outputs.disagreement)


def _worst_ratio(limit: Limit, reference: Reference, kind: str, norms: Norms) -> Finding:
    """Among the norms of named layers or tensors, now and before."""
    ratios = [(name, ratio(limit, f"the norm of {kind} {name!r}", own, old)) for name, own, old in norms]
    ratios.sort(key=lambda each: math.inf if each[1] is None else each[1].ln, reverse=not limit.is_lower)
    beyond = (
        (name, f"its norm x{each.text(3)}" if each else "up from 0") for name, each in ratios if not limit.admits(each)
    )
    return _found(limit, reference, ratios[0][1], beyond, **{kind: ratios[0][0]})


def ratio(limit: Limit, subject: str, value: Quantity, old: Quantity) -> Quantity | None:
    if limit.is_lower and old.log10 is None:
        raise NetcapError(
            f"{subject} is 0 in the baseline, so a min_ratio to it could never fail",
            "Record a good model as the baseline, or give an absolute limit with min.",
        )
    return value.ratio_to(old)
