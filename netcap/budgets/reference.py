"""What a baseline holds for one model, and whether a new report can be compared with it."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from netcap.analyzers.measures import ALWAYS, find
from netcap.comparison.drift import checked_sketch, drift_of
from netcap.comparison.pairing import Pairing
from netcap.comparison.result import Drift
from netcap.errors import NetcapError, listed
from netcap.options import NO_GRAPH, is_ignored
from netcap.quantity import Quantity
from netcap.report import BOUNDS, ComparableTensor, Json, LayerReport, OutputSketch, Report

Sketched = TypeVar("Sketched")

UPDATE = "Run `netcap check --update-baseline` to record the model as it is now."
_SAME_AS_THEN = "Give the same as then, or record the model anew with `netcap check --update-baseline`."
_SETTINGS = ("p", "q", "input_bound", "input_norm")
_DAMAGE = (KeyError, TypeError, ValueError, OverflowError, AttributeError)


def other_setting(saved: Json, current: Json) -> str | None:
    """An option by which two reports measure different things. A baseline keeps the lines of both."""
    if "error" in saved:
        return None
    for key in _SETTINGS:
        if saved.get(key) != current[key]:
            return f"{key} = {saved.get(key)}, not {current[key]}"
    named, own = _named_outputs(saved), _named_outputs(current)
    if named != own and not _predates_output(saved):
        return f"another --output: {listed(named) or 'none'}, not {listed(own) or 'none'}"
    return None


class Reference:
    """The saved reports that fit a new one. There are several if budgets measure one model on different data.

    `title` says where they are from, and `remedy` what to do if they do not serve.
    """

    def __init__(self, title: str, remedy: str, candidates: Sequence[Json], report: Report, any_graph: bool) -> None:
        self.title, self.remedy, self.report, self.current = title, remedy, report, report.to_dict()
        self.any_graph = any_graph
        self._found: dict[str, None] = {}
        differences = [self._difference(saved) for saved in candidates]
        fitting = [saved for saved, difference in zip(candidates, differences, strict=True) if not difference]
        if not fitting:
            raise NetcapError(f"{title} has {differences[0]}", remedy)
        self.saved = fitting

    def _difference(self, saved: Json) -> str | None:
        """What makes the two reports incomparable."""
        if "error" in saved:
            return "an error in place of its report"
        return other_setting(saved, self.current) or (None if self.any_graph else self._other_graph(saved))

    def _other_graph(self, saved: Json) -> str | None:
        try:
            had_graph = saved["network"]["graph"] != NO_GRAPH
            if had_graph != self.report.options.has_graph:
                return "a graph, which --arch none does not read" if had_graph else "no graph (--arch none)"
            if not had_graph:
                return None
            passed = self._passed_through(saved)
            shapes = {name: shape for name, shape in saved["input_shapes"].items() if name not in passed}
            outputs = saved["network"]["outputs"] - sum(map(math.prod, passed.values()))
        except _DAMAGE:
            return "no valid input shape or outputs for this model"
        if not _same_shapes(shapes, self.current["input_shapes"]):
            return f"the input shape {json.dumps(shapes)}, not {json.dumps(self.current['input_shapes'])}"
        if outputs != self.report.network.outputs:
            return f"another number of outputs: {outputs}, not {self.report.network.outputs}"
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
            raise NetcapError(f"{self.title} has no valid {name} for this model", self.remedy)
        if not found:
            source = self._other_source(elsewhere[0], name)
            raise NetcapError(f"{self.title} took {name} {source}", _SAME_AS_THEN)
        self._require_agreement([[each] for each in found])
        return found[0]

    def _other_source(self, saved: Json, name: str) -> str | None:
        if name in ALWAYS or name in BOUNDS:
            return None
        if "data" in find(name).needs and _identity(saved, "data") != self.report.data_identity:
            return "on other data"
        if "box" in find(name).needs and saved.get("box") != self.current.get("box"):
            return "on another box"
        if "box" in find(name).needs and saved.get("max_boxes") != self.current.get("max_boxes"):
            return "with another max_boxes, which makes the bound tighter or looser"
        # Some measures that do not need --init use it if it is there.
        return "with another --init" if saved.get("init") != self.current.get("init") else None

    @cached_property
    def layers(self) -> list[LayerReport]:
        try:
            versions = [[_layer(layer) for layer in saved.get("layers", ())] for saved in self.saved]
        except _DAMAGE:
            raise NetcapError(f"the layers of this model in {self.title} are damaged", self.remedy) from None
        self._require_agreement([[layer.norm_with_bias for layer in layers] for layers in versions])
        return versions[0]

    def _require_agreement(self, versions: Sequence[Sequence[Quantity]]) -> None:
        """Reports disagree when a merge has kept the lines of two checkpoints."""
        first, *others = ([quantity.ln for quantity in version] for version in versions)
        for other in others:
            if len(other) != len(first) or not all(map(_close, first, other)):
                raise self._different_reports()

    def _different_reports(self) -> NetcapError:
        return NetcapError(f"{self.title} has different reports for this model", self.remedy)

    def tensors(self, as_recorded: bool = False) -> Pairing:
        """Each stored tensor with its saved one. Unless `as_recorded`, --ignore applies to the saved ones too."""
        old, options = self._saved_tensors, self.report.options
        assert self.report.tensors is not None
        kept = [tensor for tensor in old if as_recorded or not is_ignored(tensor.name, options.ignore)]
        pairing = Pairing(self.report.tensors, kept, (self.report.format, str(self.saved[0]["model"].get("format"))))
        pairing.require_complete(options, self.title)
        if pairing.warning:
            self.warn(pairing.warning)
        return pairing

    @cached_property
    def _saved_tensors(self) -> list[ComparableTensor]:
        return self._sketches(self.saved, "tensors", _tensor)

    @cached_property
    def drift(self) -> Drift:
        return drift_of(self.tensors())

    def outputs(self) -> list[OutputSketch]:
        alike = [saved for saved in self.saved if _identity(saved, "data") == self.report.data_identity]
        if not alike and any("output_sketches" in saved for saved in self.saved):
            raise NetcapError(f"{self.title} took its outputs on other data", _SAME_AS_THEN)
        return self._sketches(alike, "output_sketches", _output)

    def _sketches(self, reports: Sequence[Json], key: str, parse: Callable[[Json], Sketched]) -> list[Sketched]:
        try:
            versions = [list(map(parse, saved[key])) for saved in reports if key in saved]
        except _DAMAGE:
            raise NetcapError(f"the sketches of this model in {self.title} are damaged", self.remedy) from None
        if not versions:
            things = "tensors" if key == "tensors" else "outputs"
            raise NetcapError(f"{self.title} has no sketches of the {things}", self.remedy)
        if any(version != versions[0] for version in versions):
            raise self._different_reports()
        return versions[0]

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

    def warn(self, text: str) -> None:
        self._found[text] = None

    def warnings(self) -> Iterator[str]:
        yield from self._found
        if self.any_graph:
            return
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


def _named_outputs(report: Json) -> list[str]:
    return sorted(map(str, report["output"])) if isinstance(report.get("output"), list) else []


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


def _tensor(saved: Json) -> ComparableTensor:
    name, shape = str(saved["name"]), tuple(map(int, saved["shape"]))
    described = name, str(saved["dtype"]), shape, saved["sketch"] and _quantity(saved["norm"])
    keys = str(saved.get("key", name)), tuple(map(str, saved.get("tied", ())))
    digest = str(saved["digest"]) if "digest" in saved or not saved["sketch"] else None
    return ComparableTensor(*described, *keys, bool(saved["matrix"]), checked_sketch(saved["sketch"]), digest)


def _output(saved: Json) -> OutputSketch:
    return OutputSketch(str(saved["name"]), int(saved["entries"]), checked_sketch(saved["sketch"]))


def _quantity(saved: Any) -> Quantity:
    log10, value = saved["log10"], saved["value"]
    if isinstance(log10, bool) or not (log10 is None or abs(log10) < 1e300):
        raise ValueError(log10)
    quantity = Quantity.from_log10(log10)
    if not math.isclose(quantity.value, value, rel_tol=1e-3, abs_tol=1e-300):
        raise ValueError("the value and its logarithm disagree")
    return quantity
