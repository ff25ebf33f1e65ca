"""What `compare` shows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from netcap.analyzers.measures import ALWAYS
from netcap.comparison.result import ComparedReport, Drift
from netcap.errors import NetcapError
from netcap.options import Options
from netcap.reporters.document import Block, Bullets, Column, Paragraph, Picture, Table
from netcap.reporters.draw_drift import drift_map
from netcap.reporters.draw_margins import margins
from netcap.reporters.formats import View
from netcap.reporters.pages import cell, counted, exponents, first_few, further_measures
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
        return [entry.key for entry in further_measures(self.options) if entry.key != "path_distance"]

    @property
    def _drifts(self) -> list[str]:
        names = ["drift", "output_drift"] if self.options.has("data") else ["drift"]
        return [*names, "path_distance"] if self.options.has_graph else names

    def blocks(self, outcomes: Outcomes) -> Iterator[Block]:
        names = [name for name in self._further if name != "parameters"]
        shown = [*SHOWN, *names] if self.options.has_graph else names
        ratios = [*SHOWN, "lipschitz", *names] if self.options.has_graph else names
        drifts = [*self._drifts, "disagreement"] if self.options.has("data") else self._drifts

        def legend(first: ComparedReport | NetcapError) -> str:
            if isinstance(first, NetcapError):
                return "There are no ratios, because the first model could not be analyzed."
            if len(self.paths) == 1:
                return f"Ratios to the first model, at {exponents(self.options)}. {_DRIFT}"
            values = ", ".join(f"{name} {cell(first.measures[name])}" for name in shown)
            return f"Ratios to the first model, which has {values} at {exponents(self.options)}. {_DRIFT}"

        def cells(report: ComparedReport) -> list[str]:
            values = [*map(report.ratios.get, ratios), *map(report.drifts.get, drifts)]
            return [cell(value, DIGITS) for value in values]

        yield from series(self.paths, outcomes, legend, [*ratios, *drifts], cells, self._differences)

    def page(self, outcomes: Outcomes) -> Iterator[Block]:
        """Opens with the model that lies farthest from the first."""
        seen = list(outcomes)
        reports = [each for each in seen if isinstance(each, ComparedReport)]
        if failed := len(seen) - len(reports):
            yield Paragraph(f"{failed:,} of {counted(len(seen), 'model')} could not be analyzed.", "bad")
        if compared := [report for report in reports[1:] or reports if report.drift]:
            farthest = max(reversed(compared), key=lambda report: report.drifts.get("drift") or 0)
            place = f"Of {len(compared):,} models, the largest drift is in " if len(compared) > 1 else ""
            yield Paragraph(f"{place}{farthest.path}: {_gist(farthest)}.", "strong")
            yield Picture(lambda: drift_map(farthest.drift.tensors if farthest.drift else ()))
            for report in [farthest] if farthest is reports[0] else [reports[0], farthest]:
                yield Picture(partial(margins, report.data, f" of {report.path}"))
        yield from self.blocks(iter(seen))

    def _differences(self, reports: Sequence[ComparedReport]) -> Iterator[Block]:
        if items := [f"{report.path}: {moved_text(report.moved)}" for report in reports if report.moved]:
            yield Bullets("Layers whose norm moved most", items)
        others = [report for report in reports if report.drift and (report is not reports[0] or len(self.paths) == 1)]
        for report in others:
            if changes := [f"{change.name}: {change.explanation}" for change in report.changes]:
                yield Bullets(f"Settings that differ in {report.path}", first_few(changes, _MOST_TENSORS))
            for reason, names in report.unmatched.by_reason.items():
                yield Bullets(f"Tensors {reason} in {report.path}", first_few(names, _MOST_TENSORS))
        drifts = [(report.path, report.drift) for report in others if report.drift]
        if len(self.paths) > 2:
            if items := [f"{path}: {drift_text(drift.moved[:3])}" for path, drift in drifts if drift.moved]:
                yield Bullets("Tensors that moved most", items)
        elif drifts:
            yield from _moved_tensors(drifts[0][1])

    def csv(self, outcomes: Outcomes) -> Iterator[str]:
        further = with_logs(*self._further) + _ratio_columns(self._further)
        # The columns of `drift` and `output_drift` are older than the others.
        drifts = [name for name in self._drifts if name != "path_distance"]
        later = [name for name in (*self._drifts, "median_drift", "dead_units", "unchanged") if name not in drifts]
        later += ["disagreement"] if self.options.has("data") else []
        return report_csv(
            outcomes, _ratio_columns(ALWAYS), further + with_logs(*drifts) + with_logs(*later), _ratio_cells
        )


def _gist(report: ComparedReport) -> str:
    assert report.drift
    moved = report.drift.moved
    parts = [f"{len(moved):,} of {counted(len(report.drift.tensors), 'tensor')} moved"]
    if moved:
        parts[0] += f", most of all {moved[0].name}, with a drift of {moved[0].drift.text(3)}"
    parts += (f"{counted(len(names), 'tensor')} {reason}" for reason, names in report.unmatched.by_reason.items())
    return "; ".join([*parts, f"{counted(len(report.changes), 'setting')} changed"])


def _moved_tensors(drift: Drift) -> Iterator[Block]:
    moved = drift.moved
    text = (
        f"{len(moved):,} of {counted(len(drift.tensors), 'tensor')} moved. The median drift of the matrices is "
        f"{cell(drift.median, DIGITS)}, and {len(drift.unchanged):,} of the {drift.matrices:,} are unchanged."
    )
    if len(moved) > _MOST_TENSORS:
        text += f" These are the {_MOST_TENSORS} that moved most; --format json lists all."
    yield Paragraph(text)
    if rows := [[move.name, cell(move.drift, DIGITS), move.explanation] for move in moved[:_MOST_TENSORS]]:
        yield Table([Column("tensor"), Column("drift", True), Column("cause")], rows)
    if dead := [f"{name}: {count:,}" for name, count in drift.dead_units.items()]:
        yield Bullets("Rows and columns that became 0", first_few(dead, _MOST_TENSORS))


def _ratio_cells(report: ComparedReport) -> Row:
    return quantity_cells({f"{name}_ratio": ratio for name, ratio in report.ratios.items()})


def _ratio_columns(names: Sequence[str]) -> list[str]:
    return with_logs(*(f"{name}_ratio" for name in names))
