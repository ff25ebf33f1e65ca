"""What `analyze` shows: a page for one model, or a row for each of several."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from netcap.analyzers.measures import ALWAYS, ENTRIES
from netcap.options import Options
from netcap.quantity import Quantity
from netcap.report import Report
from netcap.reporters.document import Block, Bullets, Column, Paragraph, Table
from netcap.reporters.formats import View
from netcap.reporters.pages import assumptions, cell, exponents, further_measures, opening, shortened
from netcap.reporters.records import report_csv, with_logs
from netcap.reporters.series import DIGITS, SHOWN, Outcomes, series
from netcap.reporters.tensors import tensor_table

# Beyond this many examples, a bound is of no practical use.
_LN_HUGE_SAMPLE = math.log(1e9)
_AGAINST_THE_MARGIN = (
    "A bound means something only against the margin: scaling the scores down shrinks both, and changes no "
    "prediction. `netcap certify` weighs the two."
)


@dataclass(frozen=True)
class AnalysisView(View[Outcomes]):
    paths: Sequence[str]
    options: Options

    def blocks(self, outcomes: Outcomes) -> Iterator[Block]:
        if len(self.paths) > 1:
            yield from _overview(self.paths, outcomes, self.options)
        elif isinstance(report := next(outcomes, None), Report):
            yield from _page(report) if self.options.has_graph else _page_without_graph(report)

    def csv(self, outcomes: Outcomes) -> Iterator[str]:
        return report_csv(outcomes, after_error=with_logs(*(entry.key for entry in further_measures(self.options))))


def _overview(paths: Sequence[str], outcomes: Outcomes, options: Options) -> Iterator[Block]:
    further = [entry.key for entry in further_measures(options)]
    if not options.has_graph:

        def values(report: Report) -> list[str]:
            return [cell(report.measures[name], DIGITS) for name in further]

        yield from series(paths, outcomes, lambda first: "No graph was read.", further, values, lambda reports: ())
        return
    names = [*SHOWN, *further]

    def cells(report: Report) -> list[str]:
        bound = report.bounds[report.tightest_bound] if report.tightest_bound else None
        values = [
            *(report.measures[name] for name in names),
            (bound.rademacher or bound.coefficient) if bound else None,
        ]
        return [cell(value, DIGITS) for value in values]

    bound = f"value for {options.samples:,} examples" if options.samples else "coefficient, to be divided by sqrt(m)"
    legend = f"{exponents(options)}. The last column is the tightest bound's {bound}. {_AGAINST_THE_MARGIN}"
    yield from series(paths, outcomes, lambda first: legend, [*names, "bound"], cells, lambda reports: ())


def _page(report: Report) -> Iterator[Block]:
    yield from opening(report)
    yield Paragraph(_tightest_bound(report))
    if report.tightest_bound:
        if report.input_box_warning:
            yield Paragraph(report.input_box_warning, "warning")
        yield Paragraph(_AGAINST_THE_MARGIN)
    yield _usual_measures(report)
    yield from _further_measures(report)
    yield from _bounds(report)
    yield from _layers(report)
    yield assumptions(report)


def _page_without_graph(report: Report) -> Iterator[Block]:
    yield from opening(report)
    yield from (Paragraph(f"Warning: {text}", "warning") for text in report.warnings)
    yield from _further_measures(report)
    yield from shortened(tensor_table(report.tensors or ()), "tensors", "json")
    yield Bullets("Assumptions", [note for note in report.notes if note not in report.warnings])


def _usual_measures(report: Report) -> Table:
    values = report.measures
    return Table(
        [Column("measure"), Column("weights only", True), Column("with bias", True), Column("meaning")],
        [
            [key, cell(values[key]), cell(values.get(f"{key}_with_bias")), ENTRIES[key].meaning]
            for key in ALWAYS
            if values[key] is not None and not key.endswith("_with_bias")
        ],
    )


def _further_measures(report: Report) -> Iterator[Block]:
    if rows := [[each.key, cell(report.measures[each.key]), each.meaning] for each in further_measures(report.options)]:
        yield Table([Column("measure"), Column("value", True), Column("meaning")], rows)


def _examples_needed(coefficient: Quantity) -> str:
    """The least m at which coefficient / √m is below 1."""
    squared = Quantity(2 * coefficient.ln)
    return f"{math.floor(squared.value) + 1:,}" if squared.ln < _LN_HUGE_SAMPLE else squared.text(3)


def _tightest_bound(report: Report) -> str:
    if report.tightest_bound is None:
        return "No bound applies to this network."
    bound = report.bounds[report.tightest_bound]
    assert bound.coefficient
    lead = (
        f"Tightest bound: {report.tightest_bound}. On m examples, networks with norms this size can fit random signs "
        f"(their Rademacher complexity) by at most {bound.coefficient.text(4)} / sqrt(m)."
    )
    needed = f"It takes {_examples_needed(bound.coefficient)} examples to bring that below 1"
    if bound.rademacher:
        value = f"{lead} For {report.options.samples:,} examples that is {bound.rademacher.text(4)}"
        if bound.rademacher.ln >= 0:
            return f"{value}, which is not below 1 and says nothing about accuracy. {needed}."
        return f"{value}."
    if 2 * bound.coefficient.ln >= _LN_HUGE_SAMPLE:
        return f"{lead} {needed}, so it says nothing about this network's accuracy."
    return f"{lead} {needed}; with fewer it says nothing about accuracy."


def _bounds(report: Report) -> Iterator[Block]:
    samples = report.options.samples
    applying = sorted((bound.coefficient, name) for name, bound in report.bounds.items() if bound.coefficient)
    if applying:
        last = f"at m = {samples:,}" if samples else "below 1 from m ="
        yield Table(
            [Column("bound"), Column("coefficient", True), Column(last, True)],
            [
                [name, cell(value), cell(report.bounds[name].rademacher) if samples else _examples_needed(value)]
                for value, name in applying
            ],
        )
    by_reason = defaultdict(list)
    for name, bound in report.bounds.items():
        if bound.reason:
            by_reason[bound.reason].append(name)
    yield Bullets("Not applicable", [f"{', '.join(names)}: {reason}." for reason, names in by_reason.items()])


def _layers(report: Report) -> Iterator[Block]:
    rows = [
        [layer.name, layer.kind, str(layer.level), f"{layer.units:,}", cell(layer.norm), cell(layer.norm_with_bias)]
        for layer in report.layers
    ]
    columns = [Column("layer"), Column("kind"), *(Column(t, True) for t in ("level", "units", "norm", "with bias"))]
    return shortened(Table(columns, rows), "layers", "json")
