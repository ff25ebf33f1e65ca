"""Holds one model's reports against its budgets."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from operator import itemgetter

from netcap.analyzers.measures import find, lookup
from netcap.budgets.budget import DRIFT, LAYERS, OUTPUT_DRIFT, TENSORS, Budget, Limit
from netcap.budgets.reference import Reference
from netcap.budgets.verdict import Finding, Verdict
from netcap.comparison.drift import RUNNING_STATISTICS, matrix_norms
from netcap.comparison.outputs import output_drift
from netcap.comparison.pairing import Pairing, ignore_line
from netcap.comparison.result import TensorMove
from netcap.errors import NetcapError, listed, refuse_assumption
from netcap.options import is_ignored
from netcap.quantity import Quantity
from netcap.report import Report

_MOST_TENSORS = 5


def require_checkable(budget: Budget, report: Report) -> None:
    refuse_assumption(report.assumption, "a budget")
    for name in (limit.name for limit in budget.limits):
        if not report.options.has_graph:
            _require_possible_without_graph(name, report)
        if name in report.bounds and not report.bounds[name].applies:
            raise NetcapError(f"the bound {name} does not apply: {report.bounds[name].reason}", "Budget another one.")
        if name in report.undefined:
            raise NetcapError(f"{name} is not defined here: {report.undefined[name]}", "Mend that, or budget another.")


def _require_possible_without_graph(name: str, report: Report) -> None:
    measure = lookup(name)
    if name in (LAYERS, *report.bounds) or (measure and measure.needs_graph):
        raise NetcapError(
            f"{name} needs a graph, and --arch none reads none",
            "Limit drift, a ratio of tensors, or a measure from the matrices or from data.",
        )
    if measure and "matrices" in measure.rests_on and not report.matrices:
        raise NetcapError(f"{name} is over the matrices, and the model stores none", "Check --prefix and --ignore.")
    if measure and (masked := masked_matrices(report)):
        raise NetcapError(
            f"{name} cannot be held to a limit, since entries beyond ±1e30 may come from training that diverged: "
            f"{listed(map(repr, masked))}",
            "If that is a mask, leave it out with --ignore.",
        )


def masked_matrices(report: Report) -> list[str]:
    return [each.name for each in report.tensors or () if each.is_masked and each.is_matrix]


def judge(checks: Sequence[tuple[Budget, Report, Reference | None]], gate_warnings: Sequence[str]) -> Verdict:
    findings, layer_moves, tensor_moves = [], [], []
    for budget, report, reference in checks:
        own = [_finding(limit, report, reference) for limit in budget.limits]
        findings += own
        passed = all(finding.passed for finding in own)
        if reference and not budget.compares_sketches_only:
            layer_moves.append((passed, reference.of_layers.moved_layers))
        if reference and budget.names(DRIFT, TENSORS):
            tensor_moves.append((passed, tuple(reference.of_tensors.drift.moved[:_MOST_TENSORS])))
    # What moved is taken from the first budget that failed.
    _, layers = min(layer_moves, key=itemgetter(0), default=(True, ()))
    _, tensors = min(tensor_moves, key=itemgetter(0), default=(True, None))
    notes = dict.fromkeys(note for _, report, _ in checks for note in report.notes)
    warnings = dict.fromkeys([*(each for check in checks for each in _warnings(*check)), *gate_warnings])
    first = checks[0][1]
    return Verdict(first.path, first.format, tuple(findings), layers, tuple(notes), tuple(warnings), tensors)


def _warnings(budget: Budget, report: Report, reference: Reference | None) -> Iterator[str]:
    yield from report.warnings
    if report.input_box_warning and any(limit.name in report.bounds for limit in budget.limits):
        yield report.input_box_warning
    if any(each.kind == "max" and each.name == "sample_error" and each.value >= 1 for each in budget.limits):
        yield "The limit on sample_error can never fail. The error is a share: write 5% as 0.05."
    if any(each.name in (DRIFT, OUTPUT_DRIFT) and each.value >= 1 for each in budget.limits):
        yield "A drift of 1 or more passes even zeros. It is a share: write 30% as 0.3."
    if reference:
        yield from reference.warnings()


def _finding(limit: Limit, report: Report, reference: Reference | None) -> Finding:
    found = partial(Finding, limit, p=report.options.p, q=report.options.q)
    if not limit.compares:
        return found(report.quantities[limit.name])
    assert reference
    if limit.name == DRIFT:
        worst = _largest_drift(limit, report, reference)
        return found(worst.drift, tensor=worst.name)
    if limit.name == OUTPUT_DRIFT:
        assert report.data
        drift, output = output_drift(report.data.outputs or (), reference.outputs().outputs or (), reference.title)
        return found(drift, output=output)
    if limit.name == TENSORS:
        ratio, tensor = worst_ratio(limit, "tensor", matrix_norms(reference.of_tensors.pairing))
        return found(ratio, tensor=tensor)
    if limit.name == LAYERS:
        if difference := reference.of_layers.layer_difference:
            raise NetcapError(f"the layers cannot be compared with the baseline's: {difference}", reference.remedy)
        pairs = reference.of_layers.layer_pairs
        ratio, layer = worst_ratio(limit, "layer", [(a.name, a.norm_with_bias, b.norm_with_bias) for a, b in pairs])
        return found(ratio, layer=layer)
    if not report.options.has_graph and "matrices" in find(limit.name).rests_on:
        # A measure over other tensors is another measure.
        old = reference.of_tensors.old
        Pairing(report.tensors or (), old.tensors or (), (report.format, old.format)).require_complete(
            report.options, reference.title
        )
    value = report.quantities[limit.name]
    assert value
    return found(_ratio(limit, limit.name, value, reference.quantity(limit.name)))


def _largest_drift(limit: Limit, report: Report, reference: Reference) -> TensorMove:
    moves = reference.of_tensors.drift.tensors
    beyond = [move.name for move in moves if not limit.admits(move.drift)]
    if beyond and all(is_ignored(name, [RUNNING_STATISTICS]) for name in beyond):
        reference.warn(
            "Only batch norm's running statistics exceed the limit, as they do after fine-tuning on other images. "
            f"To allow that, set {ignore_line(report.options, report.format, [RUNNING_STATISTICS])}. The gate then "
            "misses statistics that were reset, or were taken on wrongly scaled inputs."
        )
    return max(moves, key=lambda move: move.drift)


def worst_ratio(
    limit: Limit, kind: str, norms: Sequence[tuple[str, Quantity, Quantity]]
) -> tuple[Quantity | None, str]:
    """Among the norms of named things, now and before."""
    ratios = [(_ratio(limit, f"the norm of {kind} {name!r}", own, saved), name) for name, own, saved in norms]
    worst = min if limit.is_lower else max
    return worst(ratios, key=lambda pair: math.inf if pair[0] is None else pair[0].ln)


def _ratio(limit: Limit, subject: str, value: Quantity, saved: Quantity) -> Quantity | None:
    if limit.is_lower and saved.log10 is None:
        raise NetcapError(
            f"{subject} is 0 in the baseline, so a min_ratio to it could never fail",
            "Record a good model as the baseline, or give an absolute limit with min.",
        )
    return value.ratio_to(saved)
