"""The result of a check."""

from __future__ import annotations

from dataclasses import dataclass

from netcap.budgets.budget import Limit
from netcap.comparison.result import LayerMove, TensorMove
from netcap.display import Displayed
from netcap.quantity import Quantity, quantity_json
from netcap.report import SCHEMA_VERSION, Json, number_json


@dataclass(frozen=True)
class Finding:
    """One limit, and what a model has."""

    limit: Limit
    # The measure or the ratio. None for a ratio to 0.
    value: Quantity | None
    p: float
    q: float
    # For a ratio of `layers`, the worst one.
    layer: str | None = None
    # Likewise for `drift` and a ratio of `tensors`, and for `output_drift`.
    tensor: str | None = None
    output: str | None = None

    @property
    def places(self) -> dict[str, str]:
        named = {"layer": self.layer, "tensor": self.tensor, "output": self.output}
        return {kind: name for kind, name in named.items() if name is not None}

    @property
    def passed(self) -> bool:
        return self.value is not None and self.limit.admits(self.value)

    def to_dict(self) -> Json:
        return {
            "name": self.limit.name,
            "kind": self.limit.kind,
            "value": quantity_json(self.value),
            "limit": self.limit.value.to_dict(),
            "passed": self.passed,
            "p": number_json(self.p),
            "q": number_json(self.q),
        } | self.places


@dataclass(frozen=True)
class Verdict(Displayed):
    """One model against all its budgets. It is true if it passed."""

    path: str
    format: str
    findings: tuple[Finding, ...]
    moved: tuple[LayerMove, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    # The few with the largest drift. None if no budget compared the tensors.
    moved_tensors: tuple[TensorMove, ...] | None = None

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
            "notes": list(self.notes),
            "warnings": list(self.warnings),
        } | ({} if self.moved_tensors is None else {"moved_tensors": [move.to_dict() for move in self.moved_tensors]})
