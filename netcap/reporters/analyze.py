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
from netcap.reporters.document import Block, Bullets, Column, Folded, Heading, Paragraph, Picture, Table
from netcap.reporters.draw_margins import margins
from netcap.reporters.draw_network import network
from netcap.reporters.formats import View
from netcap.reporters.pages import assumptions, cell, counted, exponents, further_measures, opening, shortened, warnings
from netcap.reporters.records import report_csv, with_logs
from netcap.reporters.series import DIGITS, SHOWN, Outcomes, series
from netcap.reporters.tensors import tensor_table

# Beyond this, a number of examples is given to three digits.
_LN_HUGE_SAMPLE = math.log(1e9)
_AGAINST_THE_MARGIN = (
    "A bound means something only against the margin, the lead of the right class's score: scaling the scores "
    "shrinks both, and changes no prediction."
)
_TERMS = (
    "A unit is one neuron, and its norm is the p-norm of its incoming weights. A path runs from an input to an output, "
    'and its product is that of its weights. "With bias" counts each bias as one more weight.'
)
_LAYER_TERMS = (
    "A layer's norm is the group norm of its units. Its depth is the most layers on a path from the inputs to it."
)


@dataclass(frozen=True)
class AnalysisView(View[Outcomes]):
    paths: Sequence[str]
    options: Options

    def blocks(self, outcomes: Outcomes) -> Iterator[Block]:
        if len(self.paths) > 1:
            yield Heading(counted(len(self.paths), "model"))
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
    legend = f'{exponents(options)}. The column "bound" has the tightest bound\'s {bound}. {_AGAINST_THE_MARGIN}'
    yield from series(paths, outcomes, lambda first: legend, [*names, "bound"], cells, lambda reports: ())


def _page(report: Report) -> Iterator[Block]:
    yield from opening(report)
    yield _usual_measures(report)
    yield Paragraph(_TERMS, "aside")
    yield from _further_measures(report)
    yield from warnings(report.warnings)
    yield from _bounds(report)
    yield Heading("Layers", minor=True)
    yield Paragraph(_LAYER_TERMS, "aside")
    yield Picture(lambda: network(report))
    yield Folded("Layers, in numbers", list(_layers(report)))
    yield assumptions(report)
    yield _next_steps(report)


def _page_without_graph(report: Report) -> Iterator[Block]:
    yield from opening(report)
    yield from warnings(report.warnings)
    yield from _further_measures(report)
    yield Folded("Tensors", list(shortened(tensor_table(report.tensors or ()), "tensors", "json")))
    yield assumptions(report)
    yield _next_steps(report)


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
    meanings = {entry.key: entry.meaning for entry in further_measures(report.options)}
    if "margin" in meanings:
        share = 100 * (1 - report.options.margin_quantile)
        meanings["margin"] = f"the lead of the right class's score that {share:g}% of the examples reach"
    if rows := [[key, cell(report.measures[key]), meaning] for key, meaning in meanings.items()]:
        yield Table([Column("measure"), Column("value", True), Column("meaning")], rows)
    yield Picture(lambda: margins(report.data))


def _bounds(report: Report) -> Iterator[Block]:
    yield Heading("Generalization bound", minor=True)
    if report.input_box_warning:
        yield Paragraph(report.input_box_warning, "warning")
        return
    yield Paragraph(_tightest_bound(report))
    columns, samples = [Column("bound"), Column("coefficient", True)], report.options.samples
    columns += [Column(f"at m = {samples:,}", True)] if samples else []
    applying = sorted((each.coefficient, name, each) for name, each in report.bounds.items() if each.coefficient)
    rows = [[name, cell(value), cell(bound.rademacher)][: len(columns)] for value, name, bound in applying]
    by_reason = defaultdict(list)
    for name, bound in report.bounds.items():
        if bound.reason:
            by_reason[bound.reason].append(name)
    reasons = Bullets(
        "Not applicable" if rows else "", [f"{', '.join(names)}: {reason}." for reason, names in by_reason.items()]
    )
    yield Folded("All bounds", [Table(columns, rows), reasons]) if rows else reasons


def _tightest_bound(report: Report) -> str:
    if report.tightest_bound is None:
        return "No bound applies to this network."
    bound, margin = report.bounds[report.tightest_bound], report.measures.get("margin")
    assert bound.coefficient
    text = (
        "The Rademacher complexity, or how well networks with these norms can fit random labels on m examples, is at "
        f"most {bound.coefficient.text(4)} / sqrt(m), by the tightest bound, {report.tightest_bound}."
    )
    if bound.rademacher:
        text += f" For {report.options.samples:,} examples that is {bound.rademacher.text(4)}."
    if margin is None:
        return f"{text} {_AGAINST_THE_MARGIN}"
    if margin.ln == -math.inf:
        return f"{text} The margin is 0, so it says nothing about this network's accuracy."
    over_margin = Quantity(bound.coefficient.ln - margin.ln)
    needed = Quantity(2 * over_margin.ln)
    count = f"{math.floor(needed.value) + 1:,}" if needed.ln < _LN_HUGE_SAMPLE else needed.text(3)
    return (
        f"{text} Over the margin, it is {over_margin.text(4)} / sqrt(m). It takes {count} examples to bring that below "
        "1; with fewer it says nothing about accuracy."
    )


def _next_steps(report: Report) -> Table:
    """The commands that apply to this model, and add to this report."""
    values, rows = report.measures, []
    if report.assumption:
        rows.append(["netcap arch", "write down the graph, which is only assumed here"])
    if report.data is None or not report.data.has_labels:
        rows.append(["--data FILE.npz", "add the error and the margin on labelled examples"])
    elif values.get("sample_error") is not None and not report.assumption:
        rows.append(["netcap certify", "bound the true error; --held-out suits any network"])
    if not report.options.has_graph:
        rows.append(["netcap compare", "see which tensors differ from another model's"])
    elif (values["phi_with_bias"] or 0) > 0 and report.options.p < math.inf:
        rows.append(["netcap explain", "see which layers and inputs carry the path norm"])
    if values["lipschitz"] is not None and len(report.input_shapes) == 1 and not report.assumption:
        rows.append(["netcap lipschitz", "bracket the Lipschitz constant from both sides"])
    rows.append(["netcap check", "gate later versions, with this one as --reference"])
    return Table([Column("try next"), Column("to")], rows)


def _layers(report: Report) -> Iterator[Block]:
    rows = [
        [layer.name, layer.kind, str(layer.level), f"{layer.units:,}", cell(layer.norm), cell(layer.norm_with_bias)]
        for layer in report.layers
    ]
    columns = [Column("layer"), Column("kind"), *(Column(t, True) for t in ("depth", "units", "norm", "with bias"))]
    return shortened(Table(columns, rows), "layers", "json")
