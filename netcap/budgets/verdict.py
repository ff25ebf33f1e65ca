"""The result of a check."""

from __future__ import annotations

from dataclasses import dataclass

from netcap.budgets.limit import Finding
from netcap.comparison.result import Change, Drift, LayerMove, TensorMove
from netcap.display import Displayed
from netcap.report import SCHEMA_VERSION, DataSummary, Json

_MOST_TENSORS = 5


@dataclass(frozen=True)
class Verdict(Displayed):
    """One model against all its budgets. It is true if it passed."""

    path: str
    format: str
    findings: tuple[Finding, ...]
    moved: tuple[LayerMove, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    # None if no budget compared the tensors.
    drift: Drift | None
    # The settings that differ, but for those that may.
    changes: tuple[Change, ...]
    data: DataSummary | None

    @property
    def moved_tensors(self) -> tuple[TensorMove, ...] | None:
        """The few with the largest drift."""
        return tuple(self.drift.moved[:_MOST_TENSORS]) if self.drift else None

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> Json:
        return {
            "schema_version": SCHEMA_VERSION,
            "model": {"path": self.path, "format": self.format},
            "passed": self.passed,
            "budgets": [finding.to_dict() for finding in self.findings],
            "moved_layers": [move.to_dict() for move in self.moved],
            "changes": [change.to_dict() for change in self.changes],
            "notes": list(self.notes),
            "warnings": list(self.warnings),
        } | ({} if self.moved_tensors is None else {"moved_tensors": [move.to_dict() for move in self.moved_tensors]})
