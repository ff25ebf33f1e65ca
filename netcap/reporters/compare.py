"""What `compare` shows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from netcap.analyzers.measures import ALWAYS
from netcap.comparison.result import ComparedReport
from netcap.errors import NetcapError
from netcap.options import Options
from netcap.reporters.document import Block, Bullets, Column, Paragraph, Table
from netcap.reporters.formats import View
from netcap.reporters.pages import cell, counted, exponents, further_measures
from netcap.reporters.records import Row, quantity_cells, report_csv, with_logs
from netcap.reporters.series import DIGITS, SHOWN, drift_text, moved_text, series

Outcomes = Iterator[ComparedReport | NetcapError]

_MOST_TENSORS = 20
_DRIFT = (
    "The drift is the distance from the first model, as a share of the first's norm, for the tensor that moved most."
)


@dataclass(frozen=True)
class ComparisonView(View[Outcomes]):
    paths: Sequence[str]
    options: Options

    @property
    def _further(self) -> list[str]:
        return [entry.key for entry in further_measures(self.options)]

    def blocks(self, outcomes: Outcomes) -> Iterator[Block]:
        return self._with_graph(outcomes) if self.options.has_graph else self._without_graph(outcomes)

    def _with_graph(self, outcomes: Outcomes) -> Iterator[Block]:
        names = [*SHOWN, "lipschitz", *self._further]

        def legend(first: ComparedReport | NetcapError) -> str:
            if isinstance(first, NetcapError):
                return "There are no ratios, because the first model could not be analyzed."
            values = ", ".join(f"{name} {cell(first.measures[name])}" for name in (*SHOWN, *self._further))
            return f"Ratios to the first model, which has {values} at {exponents(self.options)}."

        def cells(report: ComparedReport) -> list[str]:
            return [cell(report.ratios.get(name), DIGITS) for name in names]

        def moved(reports: Sequence[ComparedReport]) -> Iterator[Block]:
            if items := [f"{report.path}: {moved_text(report.moved)}" for report in reports if report.moved]:
                yield Bullets("Layers whose norm moved most", items)

        yield from series(self.paths, outcomes, legend, names, cells, moved)

    @property
    def _drifts(self) -> list[str]:
        return [] if self.options.has_graph else ["drift", *["output_drift"] * self.options.has("data")]

    def _without_graph(self, outcomes: Outcomes) -> Iterator[Block]:
        names = [name for name in self._further if name != "parameters"]

        def legend(first: ComparedReport | NetcapError) -> str:
            if isinstance(first, NetcapError):
                return "There is no comparison, because the first model could not be analyzed."
            values = ", ".join(f"{name} {cell(first.measures[name])}" for name in names)
            return f"{_DRIFT} The measures are ratios to the first model, which has {values}."

        def cells(report: ComparedReport) -> list[str]:
            values = {**report.ratios, **report.drifts}
            return [cell(values.get(name), DIGITS) for name in (*self._drifts, *names)]

        yield from series(self.paths, outcomes, legend, [*self._drifts, *names], cells, self._moved_tensors)

    def _moved_tensors(self, reports: Sequence[ComparedReport]) -> Iterator[Block]:
        drifts = [(report.path, report.drift) for report in reports[1:] if report.drift]
        if len(self.paths) > 2:
            if items := [f"{path}: {drift_text(drift.moved[:3])}" for path, drift in drifts if drift.moved]:
                yield Bullets("Tensors that moved most", items)
            return
        for _, drift in drifts:
            moved, count = drift.moved, len(drift.tensors)
            shown = f" These are the {_MOST_TENSORS} that moved most; --format json lists all."
            yield Paragraph(
                f"{len(moved):,} of {counted(count, 'tensor')} moved.{shown * (len(moved) > _MOST_TENSORS)}"
            )
            if rows := [[move.name, cell(move.drift, DIGITS)] for move in moved[:_MOST_TENSORS]]:
                yield Table([Column("tensor"), Column("drift", True)], rows)

    def csv(self, outcomes: Outcomes) -> Iterator[str]:
        further = with_logs(*self._further) + _ratio_columns(self._further) + with_logs(*self._drifts)
        return report_csv(outcomes, _ratio_columns(ALWAYS), further, _ratio_cells)


def _ratio_cells(report: ComparedReport) -> Row:
    return quantity_cells({f"{name}_ratio": ratio for name, ratio in report.ratios.items()})


def _ratio_columns(names: Sequence[str]) -> list[str]:
    return with_logs(*(f"{name}_ratio" for name in names))
