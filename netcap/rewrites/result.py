"""The result of `netcap rewrite`: the reports before and after."""

from __future__ import annotations

from dataclasses import dataclass

from netcap.report import Json, Report


@dataclass(frozen=True)
class RewriteReport:
    form: str
    output: str
    before: Report
    after: Report
    largest_difference: float
    probes: int
    notes: tuple[str, ...]

    def to_dict(self) -> Json:
        before = self.before.to_dict()
        return {
            **{key: before[key] for key in ("schema_version", "model", "p", "q")},
            "form": self.form,
            "output": self.output,
            "largest_difference": self.largest_difference,
            "probes": self.probes,
            "before": before,
            "after": self.after.to_dict(),
            "notes": list(self.notes),
        }
