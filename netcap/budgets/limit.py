"""One limit, and what a model has against it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from netcap.quantity import Quantity, quantity_json
from netcap.report import Json, number_json

KINDS = ("max", "min", "max_ratio", "min_ratio")
# Enough for a limit that was copied from the six digits of a table, and far above what machines differ by.
TOLERANCE = 5e-6
# For a ratio of a measure from data, since a runtime's kernels differ between processors.
DATA_TOLERANCE = 1e-3
_MOST_IN_JSON = 100


@dataclass(frozen=True)
class Limit:
    """An upper or lower limit on one value, or on its ratio to a reference's."""

    kind: str
    name: str
    value: Quantity
    # What its value is computed from: some of "graph", "tensors", "settings", "outputs" and "data".
    reads: frozenset[str]
    # Whether it needs a baseline or a reference.
    compares: bool

    @property
    def is_lower(self) -> bool:
        return self.kind.startswith("min")

    @property
    def is_ratio(self) -> bool:
        return self.kind.endswith("_ratio")

    def admits(self, value: Quantity | None) -> bool:
        """None stands for a ratio to 0, which no limit admits."""
        if value is None:
            return False
        smaller, larger = (self.value, value) if self.is_lower else (value, self.value)
        tolerance = DATA_TOLERANCE if self.is_ratio and "data" in self.reads else TOLERANCE
        return smaller.ln <= larger.ln + math.log1p(tolerance)


@dataclass(frozen=True)
class Finding:
    """One limit, and what a model has."""

    limit: Limit
    # The measure or the ratio. None for a ratio to 0.
    value: Quantity | None
    p: float
    q: float
    # The worst layer, tensor or output, for a limit that holds each of those.
    layer: str | None = None
    tensor: str | None = None
    output: str | None = None
    # If the limit is missed: the settings or tensors to blame, the worst first, each with a few words on it.
    culprits: tuple[tuple[str, str], ...] = ()
    remedy: str | None = None

    @property
    def places(self) -> dict[str, str]:
        named = {"layer": self.layer, "tensor": self.tensor, "output": self.output}
        return {kind: name for kind, name in named.items() if name is not None}

    @property
    def passed(self) -> bool:
        return self.limit.admits(self.value)

    def to_dict(self) -> Json:
        result: Json = {
            "name": self.limit.name,
            "kind": self.limit.kind,
            "value": quantity_json(self.value),
            "limit": self.limit.value.to_dict(),
            "passed": self.passed,
            "p": number_json(self.p),
            "q": number_json(self.q),
        }
        if self.culprits:
            result["culprits"] = [{"name": name, "detail": detail} for name, detail in self.culprits[:_MOST_IN_JSON]]
            result |= {"more_culprits": max(len(self.culprits) - _MOST_IN_JSON, 0), "remedy": self.remedy}
        return result | self.places
