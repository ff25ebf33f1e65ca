"""What `rewrite` shows."""

from __future__ import annotations

from collections.abc import Iterator

from netcap.reporters.document import Block, Bullets, Column, Paragraph, Table
from netcap.reporters.formats import View
from netcap.reporters.pages import cell, opening
from netcap.reporters.records import report_csv
from netcap.rewrites.result import RewriteReport


class RewriteView(View[RewriteReport]):
    def blocks(self, result: RewriteReport) -> Iterator[Block]:
        before, after = result.before, result.after
        yield from opening(before)
        yield Paragraph(
            f"Wrote the form {result.form} to {result.output}. On {result.probes} seeded inputs, its outputs differ "
            f"from the original's by at most {result.largest_difference:.3g}."
        )
        rows = [[name, cell(before.measures[name]), cell(after.measures[name])] for name in before.measures]
        rows.append(["depth", *(str(report.network.depth) for report in (before, after))])
        rows.append(["units", *(f"{sum(layer.units for layer in report.layers):,}" for report in (before, after))])
        yield Table(
            [Column("measure"), Column("before", True), Column("after", True)], [r for r in rows if r[1:] != ["-"] * 2]
        )
        if notes := [note for note in result.notes if note != before.assumption]:
            yield Bullets("Notes", notes)

    def csv(self, result: RewriteReport) -> Iterator[str]:
        return report_csv([result.before, result.after])
