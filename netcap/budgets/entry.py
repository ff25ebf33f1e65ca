"""One saved report: its numbers, and whether a new report can be compared with it."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from netcap.errors import NetcapError
from netcap.quantity import Quantity
from netcap.report import MEASURES, Json, LayerReport

UPDATE = "Run `netcap check --update-baseline` to record the model as it is now."
_SETTINGS = ("p", "q", "input_bound", "input_norm")


@dataclass(frozen=True)
class Entry:
    file: Path
    content: Json

    def difference_from(self, current: Json) -> str | None:
        """A setting that makes the two reports incomparable."""
        if "error" in self.content:
            return "an error in place of its report"
        for key in _SETTINGS:
            if self.content.get(key) != current[key]:
                return f"{key} = {self.content.get(key)}, not {current[key]}"
        shapes, own = self.content.get("input_shapes"), current["input_shapes"]
        # Exporters name inputs freely, so the names count only if they are the same.
        renamed = isinstance(shapes, dict) and shapes.keys() != own.keys()
        if isinstance(shapes, dict) and (shapes == own or (renamed and _unordered(shapes) == _unordered(own))):
            return None
        return f"the input shape {json.dumps(shapes)}, not {json.dumps(own)}"

    def quantity(self, name: str) -> Quantity:
        try:
            saved = self.content["measures"][name] if name in MEASURES else self.content["bounds"][name]["coefficient"]
            return _quantity(saved)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise NetcapError(f"the baseline {self.file} has no valid {name} for this model", UPDATE) from None

    def layers(self) -> list[LayerReport]:
        try:
            return [
                LayerReport(
                    str(layer["name"]),
                    str(layer["kind"]),
                    int(layer["level"]),
                    int(layer["units"]),
                    _quantity(layer["norm"]),
                    _quantity(layer["norm_with_bias"]),
                )
                for layer in self.content.get("layers", ())
            ]
        except (KeyError, TypeError, ValueError, OverflowError):
            raise NetcapError(f"the layers of this model in the baseline {self.file} are damaged", UPDATE) from None


def _unordered(shapes: Json) -> list[str]:
    return sorted(map(json.dumps, shapes.values()))


def _quantity(saved: Any) -> Quantity:
    log10, value = saved["log10"], saved["value"]
    if isinstance(log10, bool) or not (log10 is None or abs(log10) < 1e300):
        raise ValueError(log10)
    quantity = Quantity.from_log10(log10)
    if not math.isclose(quantity.value, value, rel_tol=1e-3, abs_tol=1e-300):
        raise ValueError("the value and its logarithm disagree")
    return quantity
