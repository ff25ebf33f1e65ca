"""Holds one model's reports against its budgets."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from netcap.analyzers.comparison import moved_layers
from netcap.budgets.budget import LAYERS, Budget, Limit
from netcap.budgets.reference import UPDATE, Reference
from netcap.budgets.verdict import Finding, Verdict
from netcap.errors import NetcapError, refuse_assumption
from netcap.quantity import Quantity
from netcap.report import Report


def require_checkable(budget: Budget, report: Report) -> None:
    refuse_assumption(report.assumption, "a budget")
    for name in (limit.name for limit in budget.limits):
        if name in report.bounds and not report.bounds[name].applies:
            raise NetcapError(f"the bound {name} does not apply: {report.bounds[name].reason}", "Budget another one.")
        if name in report.undefined:
            raise NetcapError(f"{name} is not defined here: {report.undefined[name]}", "Mend that, or budget another.")


def judge(checks: Sequence[tuple[Budget, Report, Reference | None]], gate_warnings: Sequence[str]) -> Verdict:
    findings, moves = [], []
    for budget, report, reference in checks:
        own = [_finding(limit, report, reference) for limit in budget.limits]
        findings += own
        if reference:
            moves.append((all(finding.passed for finding in own), moved_layers(reference.layers, report.layers)))
    # The layers are those of the first budget that failed.
    _, moved = min(moves, key=lambda pair: pair[0], default=(True, ()))
    notes = dict.fromkeys(note for _, report, _ in checks for note in report.notes)
    warnings = dict.fromkeys([*(each for check in checks for each in _warnings(*check)), *gate_warnings])
    return Verdict(checks[0][1].path, checks[0][1].format, tuple(findings), moved, tuple(notes), tuple(warnings))


def _warnings(budget: Budget, report: Report, reference: Reference | None) -> Iterator[str]:
    yield from report.warnings
    if report.input_box_warning and any(limit.name in report.bounds for limit in budget.limits):
        yield report.input_box_warning
    if any(each.kind == "max" and each.name == "sample_error" and each.value >= 1 for each in budget.limits):
        yield "The limit on sample_error can never fail. The error is a share: write 5% as 0.05."
    if reference:
        yield from reference.warnings()


def _finding(limit: Limit, report: Report, reference: Reference | None) -> Finding:
    p, q = report.options.p, report.options.q
    if not limit.is_ratio:
        return Finding(limit, report.quantities[limit.name], p, q)
    assert reference
    if limit.name != LAYERS:
        value = report.quantities[limit.name]
        assert value
        return Finding(limit, _ratio(limit, limit.name, value, reference.quantity(limit.name)), p, q)
    if difference := reference.layer_difference:
        raise NetcapError(f"the layers cannot be compared with the baseline's: {difference}", UPDATE)
    ratios = [
        (_ratio(limit, f"the norm of layer {layer.name!r}", layer.norm_with_bias, saved.norm_with_bias), layer.name)
        for saved, layer in zip(reference.layers, report.layers, strict=True)
    ]
    worst = min if limit.is_lower else max
    ratio, name = worst(ratios, key=lambda pair: math.inf if pair[0] is None else pair[0].ln)
    return Finding(limit, ratio, p, q, name)


def _ratio(limit: Limit, subject: str, value: Quantity, saved: Quantity) -> Quantity | None:
    if limit.is_lower and saved.log10 is None:
        raise NetcapError(
            f"{subject} is 0 in the baseline, so a min_ratio to it could never fail",
            "Record a good model as the baseline, or give an absolute limit with min.",
        )
    return value.ratio_to(saved)
