"""What `compare` shows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from netcap.errors import NetcapError
from netcap.options import Options
from netcap.report import MEASURES, Report
from netcap.reporters.document import Block, Bullets
from netcap.reporters.formats import View
from netcap.reporters.pages import cell, exponents
from netcap.reporters.records import report_csv, with_logs
from netcap.reporters.series import DIGITS, SHOWN, Outcomes, moved_text, series


@dataclass(frozen=True)
class ComparisonView(View[Outcomes]):
    paths: Sequence[str]
    options: Options

    def blocks(self, outcomes: Outcomes) -> Iterator[Block]:
        def legend(first: Report | NetcapError) -> str:
            if isinstance(first, NetcapError):
                return "There are no ratios, because the first model could not be analyzed."
            values = ", ".join(f"{name} {cell(first.measures[name])}" for name in SHOWN)
            return f"Ratios to the first model, which has {values} at {exponents(self.options)}."

        def cells(report: Report) -> list[str]:
            return [cell((report.ratios or {}).get(name), DIGITS) for name in (*SHOWN, "lipschitz")]

        def moved(reports: Sequence[Report]) -> Iterator[Block]:
            if items := [f"{report.path}: {moved_text(report.moved)}" for report in reports if report.moved]:
                yield Bullets("Layers whose norm moved most", items)

        yield from series(self.paths, outcomes, legend, "lipschitz", cells, moved)

    def csv(self, outcomes: Outcomes) -> Iterator[str]:
        return report_csv(outcomes, with_logs(*(f"{name}_ratio" for name in MEASURES)))
