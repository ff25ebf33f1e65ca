"""Holds one model's reports against its budgets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from netcap.analyzers.drift import moved_layers
from netcap.budgets.budget import Budget, Limit
from netcap.budgets.entry import Entry
from netcap.errors import NetcapError, refuse_assumption
from netcap.quantity import Quantity, quantity_json
from netcap.report import SCHEMA_VERSION, Json, LayerMove, Report, number_json

# Enough for a limit that was copied from the six digits of a table, and far above what machines differ by.
TOLERANCE = 5e-6


@dataclass(frozen=True)
class Finding:
    limit: Limit
    # The measure or the ratio. None for a ratio to 0.
    value: Quantity | None
    p: float
    q: float

    @property
    def passed(self) -> bool:
        return self.value is not None and self.value.ln <= self.limit.most.ln + math.log1p(TOLERANCE)

    def to_dict(self) -> Json:
        return {
            "name": self.limit.name,
            "kind": self.limit.kind,
            "value": quantity_json(self.value),
            "limit": self.limit.most.to_dict(),
            "passed": self.passed,
            "p": number_json(self.p),
            "q": number_json(self.q),
        }


@dataclass(frozen=True)
class Verdict:
    path: str
    format: str
    findings: tuple[Finding, ...]
    moved: tuple[LayerMove, ...]
    notes: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)

    def to_dict(self) -> Json:
        return {
            "schema_version": SCHEMA_VERSION,
            "model": {"path": self.path, "format": self.format},
            "passed": self.passed,
            "budgets": [finding.to_dict() for finding in self.findings],
            "moved_layers": [move.to_dict() for move in self.moved],
            "notes": list(self.notes),
        }


def require_checkable(budget: Budget, report: Report) -> None:
    refuse_assumption(report.assumption, "a budget")
    for name in (limit.name for limit in budget.limits if report.quantities[limit.name] is None):
        if name in report.bounds:
            raise NetcapError(f"the bound {name} does not apply: {report.bounds[name].reason}", "Budget another one.")
        raise NetcapError(f"{name} is not defined for this network", "It needs a ReLU chain of depth 2.")


def judge(checks: Sequence[tuple[Budget, Report, Entry | None]]) -> Verdict:
    findings, moves = [], []
    for budget, report, baseline in checks:
        own = []
        for limit in budget.limits:
            value = report.quantities[limit.name]
            if limit.kind == "max_ratio":
                assert value
                assert baseline
                value = value.ratio_to(baseline.quantity(limit.name))
            own.append(Finding(limit, value, report.options.p, report.options.q))
        findings += own
        if baseline:
            moves.append((all(finding.passed for finding in own), moved_layers(baseline.layers(), report.layers)))
    # The layers are those of the first budget that failed.
    _, moved = min(moves, key=lambda pair: pair[0], default=(True, ()))
    notes = dict.fromkeys(note for _, report, _ in checks for note in report.notes)
    return Verdict(checks[0][1].path, checks[0][1].format, tuple(findings), moved, tuple(notes))
