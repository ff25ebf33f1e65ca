"""What `compare` shows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from netcap.analyzers.measures import ALWAYS
from netcap.errors import NetcapError
from netcap.options import Options
from netcap.report import Report
from netcap.reporters.document import Block, Bullets
from netcap.reporters.formats import View
from netcap.reporters.pages import cell, exponents, further_measures
from netcap.reporters.records import report_csv, with_logs
from netcap.reporters.series import DIGITS, SHOWN, Outcomes, moved_text, series


@dataclass(frozen=True)
class ComparisonView(View[Outcomes]):
    paths: Sequence[str]
    options: Options

    @property
    def _further(self) -> list[str]:
        return [entry.key for entry in further_measures(self.options)]

    def blocks(self, outcomes: Outcomes) -> Iterator[Block]:
        names = [*SHOWN, "lipschitz", *self._further]

        def legend(first: Report | NetcapError) -> str:
            if isinstance(first, NetcapError):
                return "There are no ratios, because the first model could not be analyzed."
            values = ", ".join(f"{name} {cell(first.measures[name])}" for name in (*SHOWN, *self._further))
            return f"Ratios to the first model, which has {values} at {exponents(self.options)}."

        def cells(report: Report) -> list[str]:
            return [cell((report.ratios or {}).get(name), DIGITS) for name in names]

        def moved(reports: Sequence[Report]) -> Iterator[Block]:
            if items := [f"{report.path}: {moved_text(report.moved)}" for report in reports if report.moved]:
                yield Bullets("Layers whose norm moved most", items)

        yield from series(self.paths, outcomes, legend, names, cells, moved)

    def csv(self, outcomes: Outcomes) -> Iterator[str]:
        further = with_logs(*self._further) + _ratio_columns(self._further)
        return report_csv(outcomes, _ratio_columns(ALWAYS), further)


def _ratio_columns(names: Sequence[str]) -> list[str]:
    return with_logs(*(f"{name}_ratio" for name in names))
