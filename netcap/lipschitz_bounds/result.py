"""The result of `lipschitz`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from netcap.display import Displayed
from netcap.lipschitz_bounds.box.bound import Stage
from netcap.quantity import Quantity, quantity_json
from netcap.report import Json, Report
from netcap.weights.tensors import Array


@dataclass(frozen=True)
class Bracket:
    """The Lipschitz constant in one norm lies between `lower` and `upper`."""

    upper: Quantity
    lower: Quantity
    # How `upper` was proved.
    method: str
    # The two inputs between which the slope is `lower`, of shape (2, *the input's shape).
    witness: Array = field(repr=False, compare=False)
    # Only with a box: the number of its parts that were bounded.
    boxes: int | None = None

    @property
    def ratio(self) -> Quantity | None:
        """None if no slope was seen, though there may be one."""
        return self.upper.ratio_to(self.lower)

    def to_dict(self) -> Json:
        quantities = {"upper": self.upper, "lower": self.lower, "ratio": self.ratio}
        boxes = {} if self.boxes is None else {"boxes": self.boxes}
        return {name: quantity_json(each) for name, each in quantities.items()} | {"method": self.method, **boxes}


@dataclass(frozen=True)
class SlopeReport(Displayed):
    """A report, with a lower and an upper bound on the Lipschitz constant in each norm."""

    report: Report
    # Under "2" and "inf".
    slopes: Mapping[str, Bracket]
    # Those of the report's notes that concern the slopes, other than its warnings.
    assumptions: tuple[str, ...]
    # Only with a box: how the brackets closed as it was split.
    stages: tuple[Stage, ...] = field(default=(), repr=False)

    def to_dict(self) -> Json:
        return self.report.to_dict() | {"slopes": {name: each.to_dict() for name, each in self.slopes.items()}}
