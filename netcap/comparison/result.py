"""The result of `compare`: how far a model's layers, tensors and outputs moved."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from netcap.quantity import Quantity, quantity_json
from netcap.report import Json, Report


@dataclass(frozen=True)
class LayerMove:
    name: str
    level: int
    # Of the norms with bias. None if the layer grew from 0.
    ratio: Quantity | None

    def to_dict(self) -> Json:
        return vars(self) | {"ratio": quantity_json(self.ratio)}


@dataclass(frozen=True)
class TensorMove:
    name: str
    drift: Quantity

    def to_dict(self) -> Json:
        return {"name": self.name, "drift": self.drift.to_dict()}


@dataclass(frozen=True)
class Drift:
    """How far a model lies from another."""

    # In the model's order.
    tensors: tuple[TensorMove, ...]
    outputs: Quantity | None = None

    @property
    def largest(self) -> Quantity:
        return max(move.drift for move in self.tensors)

    @property
    def moved(self) -> list[TensorMove]:
        """The tensors that moved at all, from the largest drift down."""
        return sorted((move for move in self.tensors if move.drift > 0), key=lambda move: -move.drift.ln)


@dataclass(frozen=True, kw_only=True)
class ComparedReport(Report):
    """A model's report, with its differences from the first model."""

    ratios: Mapping[str, Quantity | None]
    moved: tuple[LayerMove, ...] = ()
    drift: Drift | None = None

    @property
    def drifts(self) -> dict[str, Quantity | None]:
        """From `compare` without a graph: `drift` and, with data, `output_drift`."""
        if self.drift is None:
            return {}
        return {"drift": self.drift.largest} | ({"output_drift": self.drift.outputs} if self.data else {})

    @property
    def quantities(self) -> dict[str, Quantity | None]:
        return super().quantities | self.drifts

    def to_dict(self) -> Json:
        result = super().to_dict()
        result["ratios"] = {name: quantity_json(ratio) for name, ratio in self.ratios.items()}
        result["moved_layers"] = [move.to_dict() for move in self.moved]
        if self.drift:
            result |= {name: quantity_json(drift) for name, drift in self.drifts.items()}
            result["moved_tensors"] = [move.to_dict() for move in self.drift.moved]
        return result
