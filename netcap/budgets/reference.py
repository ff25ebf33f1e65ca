"""What a baseline holds for one model, and whether a new report can be compared with it."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from netcap.analyzers.measures import ALWAYS, find
from netcap.errors import NetcapError, listed
from netcap.quantity import Quantity
from netcap.report import BOUNDS, Json, LayerReport, Report

UPDATE = "Run `netcap check --update-baseline` to record the model as it is now."
_SETTINGS = ("p", "q", "input_bound", "input_norm")
_DAMAGE = (KeyError, TypeError, ValueError, OverflowError, AttributeError)


class Reference:
    """The saved reports that fit a new one. There are several if budgets measure one model on different data."""

    def __init__(self, file: Path, candidates: Sequence[Json], report: Report) -> None:
        self.file, self.report, self.current = file, report, report.to_dict()
        differences = [self._difference(saved) for saved in candidates]
        fitting = [saved for saved, difference in zip(candidates, differences, strict=True) if not difference]
        if not fitting:
            raise NetcapError(f"the baseline {file} has {differences[0]}", UPDATE)
        self.saved = fitting

    def _difference(self, saved: Json) -> str | None:
        """A setting that makes the two reports incomparable."""
        if "error" in saved:
            return "an error in place of its report"
        for key in _SETTINGS:
            if saved.get(key) != self.current[key]:
                return f"{key} = {saved.get(key)}, not {self.current[key]}"
        try:
            passed = self._passed_through(saved)
            shapes = {name: shape for name, shape in saved["input_shapes"].items() if name not in passed}
            outputs = saved["network"]["outputs"] - sum(map(math.prod, passed.values()))
            named = sorted(saved.get("output", ()))
        except _DAMAGE:
            return "no valid input shape or outputs for this model"
        if not _same_shapes(shapes, self.current["input_shapes"]):
            return f"the input shape {json.dumps(shapes)}, not {json.dumps(self.current['input_shapes'])}"
        if outputs != self.report.network.outputs:
            return f"another number of outputs: {outputs}, not {self.report.network.outputs}"
        if named != sorted(self.report.options.outputs) and not _predates_output(saved):
            return f"another --output: {listed(named) or 'none'}, not {listed(self.report.options.outputs) or 'none'}"
        return None

    def _passed_through(self, saved: Json) -> Json:
        """The shapes of inputs that the saved report counts, and that netcap now drops with their outputs."""
        return {name: shape for name, shape in saved["input_shapes"].items() if name in self.report.passed_inputs}

    def quantity(self, name: str) -> Quantity:
        alike = [saved for saved in self.saved if not self._other_source(saved, name)]
        try:
            found = [each for saved in alike if (each := _saved_quantity(saved, name))]
            elsewhere = [saved for saved in self.saved if _saved_quantity(saved, name)]
        except _DAMAGE:
            found, elsewhere = [], []
        if not elsewhere:
            raise NetcapError(f"the baseline {self.file} has no valid {name} for this model", UPDATE)
        if not found:
            source = self._other_source(elsewhere[0], name)
            remedy = "Give the same as then, or record the model anew with `netcap check --update-baseline`."
            raise NetcapError(f"the baseline {self.file} took {name} {source}", remedy)
        self._require_agreement([[each] for each in found])
        return found[0]

    def _other_source(self, saved: Json, name: str) -> str | None:
        if name in ALWAYS or name in BOUNDS:
            return None
        if "data" in find(name).needs and _identity(saved, "data") != self.report.data_identity:
            return "on other data"
        if "box" in find(name).needs and saved.get("box") != self.current.get("box"):
            return "on another box"
        # Some measures that do not need --init use it if it is there.
        return "with another --init" if saved.get("init") != self.current.get("init") else None

    @cached_property
    def layers(self) -> list[LayerReport]:
        try:
            versions = [[_layer(layer) for layer in saved.get("layers", ())] for saved in self.saved]
        except _DAMAGE:
            raise NetcapError(f"the layers of this model in the baseline {self.file} are damaged", UPDATE) from None
        self._require_agreement([[layer.norm_with_bias for layer in layers] for layers in versions])
        return versions[0]

    def _require_agreement(self, versions: Sequence[Sequence[Quantity]]) -> None:
        """Reports disagree when a merge has kept the lines of two checkpoints."""
        first, *others = ([quantity.ln for quantity in version] for version in versions)
        for other in others:
            if len(other) != len(first) or not all(map(_close, first, other)):
                raise NetcapError(f"the baseline {self.file} has different reports for this model", UPDATE)

    @cached_property
    def layer_difference(self) -> str | None:
        """By level, order and size, because exporters choose names freely."""
        if len(self.layers) != len(self.report.layers):
            return f"the model has {len(self.report.layers)}, and the baseline {len(self.layers)}"
        for saved, layer in zip(self.layers, self.report.layers, strict=True):
            if (saved.level, saved.units) != (layer.level, layer.units):
                return (
                    f"{layer.name!r} has {layer.units:,} units on level {layer.level}, "
                    f"where the baseline has {saved.units:,} on level {saved.level}"
                )
        return None

    def warnings(self) -> Iterator[str]:
        if self.layer_difference:
            yield f"The layers differ from the baseline's: {self.layer_difference}. The measures depend on that."
        if passed := self._passed_through(self.saved[0]):
            yield (
                f"The baseline still counts the input {listed(map(repr, passed))}, which is only passed through, "
                f"and its output. {UPDATE}"
            )
        if self.report.options.outputs and _predates_output(self.saved[0]):
            yield f"The baseline was taken without --output, so it may end at other tensors. {UPDATE}"


def _identity(saved: Json, option: str) -> object:
    return saved[option].get("identity") if isinstance(saved.get(option), dict) else None


def _predates_output(saved: Json) -> bool:
    """The first release had no --output, and wrote no warnings. --output is the way to keep its numbers."""
    return "warnings" not in saved and "output" not in saved


def _same_shapes(saved: Json, own: Json) -> bool:
    # Exporters name inputs freely, so the names count only if they are the same.
    if saved.keys() == own.keys():
        return saved == own
    return sorted(map(json.dumps, saved.values())) == sorted(map(json.dumps, own.values()))


def _close(first: float, second: float) -> bool:
    return math.isclose(first, second, abs_tol=1e-9)


def _saved_quantity(saved: Json, name: str) -> Quantity | None:
    content = saved["bounds"][name]["coefficient"] if name in BOUNDS else saved["measures"].get(name)
    return None if content is None else _quantity(content)


def _layer(saved: Json) -> LayerReport:
    norms = _quantity(saved["norm"]), _quantity(saved["norm_with_bias"])
    return LayerReport(str(saved["name"]), str(saved["kind"]), int(saved["level"]), int(saved["units"]), *norms)


def _quantity(saved: Any) -> Quantity:
    log10, value = saved["log10"], saved["value"]
    if isinstance(log10, bool) or not (log10 is None or abs(log10) < 1e300):
        raise ValueError(log10)
    quantity = Quantity.from_log10(log10)
    if not math.isclose(quantity.value, value, rel_tol=1e-3, abs_tol=1e-300):
        raise ValueError("the value and its logarithm disagree")
    return quantity
