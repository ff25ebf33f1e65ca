"""What a comparison finds, and the result of `compare`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from netcap.errors import listed
from netcap.quantity import Quantity, ln, quantity_json
from netcap.report import Json, Report


@dataclass(frozen=True)
class LayerMove:
    """The factor by which a layer's norm with bias changed. It is None if the layer grew from 0."""

    name: str
    level: int
    ratio: Quantity | None

    def to_dict(self) -> Json:
        return vars(self) | {"ratio": quantity_json(self.ratio)}


@dataclass(frozen=True)
class TensorMove:
    """A tensor's drift and, where the sketches show it, what happened to the tensor."""

    name: str
    drift: Quantity
    cause: Literal["zeroed", "negated", "scaled", "swapped", "rearranged"] | None = None
    # What it was scaled by, or the reference's tensor that it now is.
    factor: float | None = None
    source: str | None = None

    @property
    def explanation(self) -> str:
        if self.factor is not None:
            return f"scaled by {self.factor:.3g}"
        return f"swapped: it is the reference's {self.source}" if self.source else self.cause or ""

    def to_dict(self) -> Json:
        rare = {"factor": self.factor and float(f"{self.factor:.6g}"), "source": self.source}
        usual = {"name": self.name, "drift": self.drift.to_dict(), "cause": self.cause}
        return usual | {key: value for key, value in rare.items() if value}


@dataclass(frozen=True)
class Drift:
    """How far a model's tensors lie from another's."""

    # In the model's order.
    tensors: tuple[TensorMove, ...]
    # The median drift of the matrices, their number, and the names of those that are still the other model's.
    median: Quantity
    matrices: int
    unchanged: tuple[str, ...]
    # For each matrix that has any, the number of rows and columns that became 0.
    dead_units: Mapping[str, int]

    @property
    def moved(self) -> list[TensorMove]:
        """The tensors that moved at all, from the largest drift down."""
        return sorted((move for move in self.tensors if move.drift > 0), key=lambda move: -move.drift.ln)

    @property
    def quantities(self) -> dict[str, Quantity | None]:
        """By the names of their limits."""
        return {
            "drift": max((move.drift for move in self.tensors), default=None),
            "median_drift": self.median,
            "dead_units": Quantity(ln(sum(self.dead_units.values()))),
            "unchanged": Quantity(ln(len(self.unchanged) / self.matrices)) if self.matrices else None,
        }


@dataclass(frozen=True)
class Unmatched:
    """The names of the tensors that have no drift from the other model's."""

    new: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    reshaped: tuple[str, ...] = ()
    # They hold codes, text or a mask, which must be equal, and are not.
    unequal: tuple[str, ...] = ()

    @property
    def by_reason(self) -> dict[str, tuple[str, ...]]:
        reasons = "new", "missing", "of another shape", "with other codes, text or masks"
        return {reason: names for reason, names in zip(reasons, vars(self).values(), strict=True) if names}

    def __str__(self) -> str:
        return "; ".join(f"{reason}: {listed(map(repr, names))}" for reason, names in self.by_reason.items())


@dataclass(frozen=True)
class Change:
    """A setting that differs. `old` or `new` is None where a model lacks it, and a digest where it is long."""

    name: str
    old: Any
    new: Any
    # Says what the values do not, such as the operators that came and went.
    detail: str | None = None

    @property
    def explanation(self) -> str:
        old, new = (_shown(each) for each in (self.old, self.new))
        if self.old is None or self.new is None:
            return self.detail or (f"is new: {new}" if self.old is None else f"is missing; it was {old}")
        return self.detail or f"was {old}, and is {new}"

    def to_dict(self) -> Json:
        return {key: value for key, value in asdict(self).items() if key != "detail" or value}


def _shown(value: Any) -> str:
    is_digest = isinstance(value, str) and value.startswith("sha256:")
    return value[:15] if is_digest else json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True, kw_only=True)
class ComparedReport(Report):
    """A model's report, with its differences from the first model."""

    ratios: Mapping[str, Quantity | None]
    moved: tuple[LayerMove, ...] = ()
    # None if the first model could not be read.
    drift: Drift | None = None
    unmatched: Unmatched = field(default_factory=Unmatched)
    changes: tuple[Change, ...] = ()
    # `drift` and its kin, and where they apply `output_drift`, `disagreement` and `path_distance`.
    drifts: Mapping[str, Quantity | None] = field(default_factory=dict)

    @property
    def quantities(self) -> dict[str, Quantity | None]:
        return super().quantities | dict(self.drifts)

    def to_dict(self) -> Json:
        result = super().to_dict() | {name: quantity_json(drift) for name, drift in self.drifts.items()}
        result["ratios"] = {name: quantity_json(ratio) for name, ratio in self.ratios.items()}
        result["moved_layers"] = [move.to_dict() for move in self.moved]
        result["moved_tensors"] = [move.to_dict() for move in self.drift.moved] if self.drift else []
        result["changes"] = [change.to_dict() for change in self.changes]
        return result | {f"{kind}_tensors": list(names) for kind, names in vars(self.unmatched).items()}
