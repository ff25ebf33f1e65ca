"""What one model is held against, and whether the two can be compared."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

from netcap.analyzers.measures import ALWAYS, find
from netcap.budgets.saved import DAMAGE, saved_report
from netcap.comparison.outputs import OutputComparison, compare_outputs
from netcap.comparison.patterns import MayChange
from netcap.comparison.reports import Comparison
from netcap.comparison.result import Change
from netcap.errors import NetcapError, listed
from netcap.options import Shape, is_ignored
from netcap.quantity import Quantity
from netcap.report import BOUNDS, FORMAT_VERSION, Json, Report, number_json

Part = TypeVar("Part")

UPDATE = "Run `netcap check --update-baseline` to record the model as it is now."
_SAME_AS_THEN = "Give the same as then, or record the model anew with `netcap check --update-baseline`."


def read_lines(lines: Sequence[Json], title: str, remedy: str) -> list[Report]:
    """The reports in one model's lines of a baseline."""
    if all("error" in line for line in lines):
        raise NetcapError(f"{title} has an error in place of its report", remedy)
    try:
        return [saved_report(line) for line in lines if "error" not in line]
    except DAMAGE:
        raise NetcapError(f"the report of this model in {title} is damaged", remedy) from None


def other_option(old: Report, own: Report) -> str | None:
    """An option by which two reports measure different things. A baseline keeps the lines of both."""
    for key, field in (("p", "p"), ("q", "q"), ("input_bound", "largest_input"), ("input_norm", "input_norm")):
        theirs, ours = (number_json(getattr(each.options, field)) for each in (old, own))
        if theirs != ours:
            return f"{key} = {theirs}, not {ours}"
    named, now = sorted(old.options.outputs), sorted(own.options.outputs)
    if named != now and old.format_version > 1:
        return f"another --output: {listed(named) or 'none'}, not {listed(now) or 'none'}"
    return None


class Reference:
    """The earlier reports that fit a new one. There are several if budgets measure one model in different ways.

    `title` says where they are from, and `remedy` what to do if they do not serve. The keywords come from the budget.
    """

    def __init__(
        self,
        title: str,
        remedy: str,
        candidates: Sequence[Report],
        report: Report,
        *,
        any_graph: bool,
        names_q: bool,
        may_change: Sequence[str],
    ) -> None:
        self.title, self.remedy, self.report = title, remedy, report
        self.any_graph, self.names_q, self.may_change = any_graph, names_q, MayChange(may_change)
        self.notes: list[str] = []
        self._warnings: dict[str, None] = {}
        differences = [other_option(old, report) or self._other_graph(old) for old in candidates]
        self.fitting = [old for old, difference in zip(candidates, differences, strict=True) if not difference]
        if not self.fitting:
            raise NetcapError(f"{title} has {differences[0]}", remedy)

    def _other_graph(self, old: Report) -> str | None:
        if self.any_graph or not (old.options.has_graph or self.report.options.has_graph):
            return None
        if old.options.has_graph != self.report.options.has_graph:
            return "a graph, which --arch none does not read" if old.options.has_graph else "no graph (--arch none)"
        passed = self._passed_through(old)
        shapes = {name: shape for name, shape in old.input_shapes.items() if name not in passed}
        outputs = (old.network.outputs or 0) - sum(map(math.prod, passed.values()))
        if not _same_shapes(shapes, self.report.input_shapes):
            return f"the input shape {json.dumps(shapes)}, not {json.dumps(self.report.input_shapes)}"
        if outputs != self.report.network.outputs:
            return f"another number of outputs: {outputs}, not {self.report.network.outputs}"
        return None

    def _passed_through(self, old: Report) -> dict[str, Shape]:
        """The shapes of inputs that the old report counts, and that netcap now drops with their outputs."""
        return {name: shape for name, shape in old.input_shapes.items() if name in self.report.passed_inputs}

    def quantity(self, name: str) -> Quantity:
        """The old value of a measure or a bound."""
        having = [(old, value) for old in self.fitting if (value := old.quantities.get(name))]
        if not having:
            raise NetcapError(f"{self.title} has no valid {name} for this model", self.remedy)
        found = [value for old, value in having if not self._other_source(old, name)]
        if not found:
            raise NetcapError(f"{self.title} took {name} {self._other_source(having[0][0], name)}", _SAME_AS_THEN)
        self._require_agreement([[each] for each in found])
        return found[0]

    def _other_source(self, old: Report, name: str) -> str | None:
        if name in ALWAYS or name in BOUNDS:
            return None
        if "data" in find(name).needs and old.data_identity != self.report.data_identity:
            return "on other data"
        if name.endswith("margin") and old.options.margin_quantile != self.report.options.margin_quantile:
            return "with another --margin-quantile"
        if "box" in find(name).needs and old.box_identity != self.report.box_identity:
            return "on another box"
        if "box" in find(name).needs and old.options.max_boxes != self.report.options.max_boxes:
            return "with another max_boxes, which makes the bound tighter or looser"
        # Some measures that do not need --init use it if it is there.
        return "with another --init" if old.init_identity != self.report.init_identity else None

    def _require_agreement(self, versions: Sequence[Sequence[Quantity]]) -> None:
        """Reports disagree when a merge has kept the lines of two checkpoints."""
        first, *others = ([quantity.ln for quantity in version] for version in versions)
        for other in others:
            if len(other) != len(first) or not all(map(_close, first, other)):
                raise self._different_reports()

    def _different_reports(self) -> NetcapError:
        return NetcapError(f"{self.title} has different reports for this model", self.remedy)

    def _only(self, versions: Sequence[Part | None], things: str) -> Part:
        """The part that some of the reports have, and on which they must agree."""
        present = [each for each in versions if each is not None]
        if not present:
            raise NetcapError(f"{self.title} has no {things}", self.remedy)
        if any(each != present[0] for each in present):
            raise self._different_reports()
        return present[0]

    @cached_property
    def of_layers(self) -> Comparison:
        self._require_agreement([[layer.norm_with_bias for layer in old.layers] for old in self.fitting])
        return Comparison(self.report, self.fitting[0], self.title)

    @cached_property
    def of_tensors(self) -> Comparison:
        """Raises unless every tensor has a partner, or may lack one."""
        tensors = self._only([old.tensors for old in self.fitting], "sketches of the tensors")
        old = max(
            (each for each in self.fitting if each.tensors == tensors), key=lambda each: each.settings is not None
        )
        comparison = Comparison(self.report, old, self.title, self.may_change)
        comparison.require_complete()
        return comparison

    @cached_property
    def changes(self) -> tuple[Change, ...]:
        self._only([old.settings for old in self.fitting], "record of the model's settings")
        return self.of_tensors.changes

    def require_current_format(self, name: str) -> None:
        if self.of_tensors.old.format_version < FORMAT_VERSION:
            raise NetcapError(f"{self.title} is from an earlier netcap, and lacks what {name} needs", self.remedy)

    def require_same_matrices(self) -> None:
        """A measure over other matrices is another measure."""
        own, old = (
            [each for each in report.tensors or () if each.is_matrix] for report in (self.report, self.of_tensors.old)
        )
        paired = {a.name for a, b in self.of_tensors.tensors.pairs if a.is_matrix and b.is_matrix}
        if not len(own) == len(old) == len(paired):
            ignored = [repr(each.name) for each in old if is_ignored(each.name, self.report.options.ignore)]
            missing = f" (missing: {listed(ignored)})" if ignored else ""
            raise NetcapError(f"{self.title} took its measures over other matrices{missing}", _SAME_AS_THEN)

    @cached_property
    def outputs(self) -> OutputComparison:
        having = [old.data for old in self.fitting if old.data and old.data.outputs is not None]
        # If none has the same examples, the comparison says what differs.
        alike = [data for data in having if data.identity == self.report.data_identity] or having[:1]
        self._only([data.outputs for data in alike], "sketches of the outputs")
        assert self.report.data
        return compare_outputs(self.report.data, alike[0], self.title)

    def warn(self, text: str) -> None:
        self._warnings[text] = None

    def warnings(self) -> Iterator[str]:
        yield from self._warnings
        if self.any_graph:
            return
        if difference := self.of_layers.layer_difference:
            yield f"The layers differ from the baseline's: {difference}. The measures depend on that."
        if passed := self._passed_through(self.fitting[0]):
            yield (
                f"The baseline still counts the input {listed(map(repr, passed))}, which is only passed through, "
                f"and its output. {UPDATE}"
            )
        if self.report.options.outputs and self.fitting[0].format_version == 1:
            yield f"The baseline was taken without --output, so it may end at other tensors. {UPDATE}"


def _same_shapes(old: Mapping[str, Shape], own: Mapping[str, Shape]) -> bool:
    # Exporters name inputs freely, so the names count only if they are the same.
    return old == own if old.keys() == own.keys() else sorted(old.values()) == sorted(own.values())


def _close(first: float, second: float) -> bool:
    return math.isclose(first, second, abs_tol=1e-9)
