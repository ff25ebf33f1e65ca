"""Holds one model's reports against its budgets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from netcap.analyzers.measures import find, lookup
from netcap.budgets.budget import Budget
from netcap.budgets.comparing import COMPARING, ratio
from netcap.budgets.limit import Finding, Limit
from netcap.budgets.reference import Reference
from netcap.budgets.verdict import Verdict
from netcap.errors import NetcapError, listed, refuse_assumption
from netcap.report import Report

Check = tuple[Budget, Report, Reference | None]

_MEND = "Mend that, or put the limit on something else."


def require_checkable(budget: Budget, report: Report) -> None:
    """Refuses a limit whose value the report lacks, or cannot vouch for."""
    refuse_assumption(report.assumption, "a budget")
    for limit in budget.limits:
        name = limit.name
        if not report.options.has_graph:
            _require_possible_without_graph(name, report)
        if name in report.bounds and not report.bounds[name].applies:
            raise NetcapError(f"the bound {name} does not apply: {report.bounds[name].reason}", _MEND)
        if name in report.undefined:
            raise NetcapError(f"{name} is not defined here: {report.undefined[name]}", _MEND)
        if name in report.unfit_for_limits:
            raise report.unfit_for_limits[name]
        if report.misreading and "graph" in limit.reads:
            raise NetcapError(
                f"{name} rests on a graph that is not the model that ran: {report.misreading}",
                "Limit the error or a drift, which need no graph, or export the model again.",
            )


def _require_possible_without_graph(name: str, report: Report) -> None:
    measure = lookup(name)
    if name in ("layers", *report.bounds) or (measure and measure.needs_graph):
        raise NetcapError(
            f"{name} needs a graph, and --arch none reads none",
            "Limit drift, a ratio of tensors, or a measure from the matrices or from data.",
        )
    if not (measure and "matrices" in measure.rests_on) or name in report.undefined:
        return
    if not report.matrices:
        raise NetcapError(f"{name} is over the matrices, and the model stores none", "Check --prefix and --ignore.")
    if masked := [repr(each.name) for each in report.tensors or () if each.is_masked and each.is_matrix]:
        raise NetcapError(
            f"{name} cannot be held to a limit, since entries beyond ±1e30 may come from training that diverged: "
            f"{listed(masked)}",
            "If that is a mask, leave it out with --ignore.",
        )


def require_not_constant(report: Report) -> None:
    """Refuses a model that computes nothing, since it lies below every upper limit."""
    for name in ("phi", "frobenius") if report.matrices else ("phi",):
        if report.measures.get(name) == 0:
            raise NetcapError(
                f"this is no good model: its {name} is 0, so its outputs are constant",
                "A layer is probably all 0. Use another checkpoint.",
            )


def judge(checks: Sequence[Check], gate_warnings: Sequence[str]) -> Verdict:
    findings = [[_finding(limit, report, reference) for limit in budget.limits] for budget, report, reference in checks]
    reports = [report for _, report, _ in checks]
    if all(finding.passed for own in findings for finding in own):
        for report in reports:
            require_not_constant(report)
    # What moved is taken from the first budget that failed.
    ranked = sorted(zip(findings, checks, strict=True), key=lambda each: all(finding.passed for finding in each[0]))
    compared = [(budget, reference) for _, (budget, _, reference) in ranked if reference]
    layers = (each.of_layers.moved_layers for budget, each in compared if not budget.compares_sketches_only)
    drifts = (each.of_tensors.tensors.drift for budget, each in compared if budget.reads("tensors"))
    changes = {c.name: c for budget, each in compared if budget.reads("settings") for c in each.changes}
    warnings = dict.fromkeys([*(each for check in checks for each in _warnings(*check)), *gate_warnings])
    return Verdict(
        reports[0].path,
        reports[0].format,
        tuple(finding for own in findings for finding in own),
        moved=next(layers, ()),
        notes=tuple(
            dict.fromkeys(
                [
                    *(note for each in reports for note in each.notes),
                    *(note for _, each in compared for note in each.notes),
                ]
            )
        ),
        warnings=tuple(warnings),
        drift=next(drifts, None),
        changes=tuple(changes.values()),
        data=next((report.data for report in reports if report.data), None),
    )


def _warnings(budget: Budget, report: Report, reference: Reference | None) -> Iterator[str]:
    yield from report.warnings
    if any(each.name in ("drift", "median_drift") and each.value >= 1 for each in budget.limits):
        yield "A drift of 1 or more passes even zeros. It is a share: write 30% as 0.3."
    if reference:
        yield from reference.warnings()


def _finding(limit: Limit, report: Report, reference: Reference | None) -> Finding:
    if limit.name in COMPARING:
        assert reference
        return COMPARING[limit.name].find(limit, reference)
    value = report.quantities[limit.name]
    if limit.is_ratio:
        assert reference
        assert value
        if not report.options.has_graph and "matrices" in find(limit.name).rests_on:
            reference.require_same_matrices()
        value = ratio(limit, limit.name, value, reference.quantity(limit.name))
    return Finding(limit, value, report.options.p, report.options.q)
