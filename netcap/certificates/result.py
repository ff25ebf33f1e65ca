"""The result of `certify`."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from netcap.report import Json, Report


@dataclass(frozen=True)
class Certificate:
    """A bound on the true error, as the sum of its first three fields."""

    margin_loss: float
    complexity: float
    confidence: float
    sample_error: float
    # The sample error of the best constant prediction.
    constant_error: float
    samples: int
    delta: float
    # The scale that `path_norm` chose.
    j: int | None = None
    method: str = "path_norm"
    # From `cell`: the length of the cell's code, and how many parameters it gives a sign and a size.
    bits: int | None = None
    parameters: int | None = None
    # Estimates of what would end a vacuous result: so many examples, or no more parameters than this.
    examples_needed: int | None = None
    parameters_allowed: int | None = None
    # If `cell` gives the bound 1 without running the sample through a cell, the reason.
    abandoned: str | None = None
    # Those of the report's notes that the certificate rests on.
    assumptions: tuple[str, ...] = ()

    @property
    def error_bound(self) -> float:
        return self.margin_loss + self.complexity + self.confidence

    @property
    def vacuous(self) -> bool:
        return self.error_bound >= self.constant_error

    def to_dict(self) -> Json:
        fields = {name: value for name, value in asdict(self).items() if name != "assumptions"}
        return {"error_bound": self.error_bound, "vacuous": self.vacuous} | fields


@dataclass(frozen=True, kw_only=True)
class CertifiedReport(Report):
    """A model's report, with the certificate for its true error."""

    certificate: Certificate

    def to_dict(self) -> Json:
        return super().to_dict() | {"certificate": self.certificate.to_dict()}
