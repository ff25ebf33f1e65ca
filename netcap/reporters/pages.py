"""What the table of one model shows: an analysis, a certificate, a rewrite, or the stored tensors."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator

from netcap.options import Options
from netcap.quantity import Quantity
from netcap.report import MEASURES, Certificate, Report, RewriteReport, TensorListing
from netcap.reporters.document import Block, Bullets, Column, Heading, Paragraph, Table

_MOST_LAYERS = 80
# Beyond this many examples, a bound is of no practical use.
_LN_HUGE_SAMPLE = math.log(1e9)
_MEANINGS = {
    "mu": "the units' norms, joined in one q-norm",
    "gamma": "the product of the levels' norms",
    "phi": "the p-norm over all input-output paths",
    "phi_max": "phi of the largest single output",
    "lipschitz": "bounds the slope, in the max norm",
    "nu": "the norm as a convex neural net",
}


def cell(quantity: Quantity | None, digits: int = 6) -> str:
    return "-" if quantity is None else quantity.text(digits)


def exponents(options: Options) -> str:
    return f"p = {options.p:g}, q = {options.q:g}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def guess_warning(assumption: str) -> Block:
    return Paragraph(f"{assumption} Confirm or correct this with --arch.", "warning")


def _opening(report: Report) -> Iterator[Block]:
    if report.assumption:
        yield guess_warning(report.assumption)
    network = report.network
    yield Heading(report.path)
    yield Paragraph(
        f"{_counted(network.inputs, 'input')}, {_counted(network.outputs, 'output')}, depth {network.depth}, "
        f"{'layered' if network.layered else 'with skips'}, {'with' if network.has_bias else 'no'} biases; "
        + exponents(report.options)
    )


def _assumptions(report: Report) -> Block:
    return Bullets("Assumptions", [note for note in report.notes if note != report.assumption])


def analysis(report: Report) -> Iterator[Block]:
    yield from _opening(report)
    yield Paragraph(_tightest_bound(report))
    yield Table(
        [Column("measure"), Column("weights only", True), Column("with bias", True), Column("meaning")],
        [
            [name, cell(report.measures[name]), cell(report.measures.get(f"{name}_with_bias")), meaning]
            for name, meaning in _MEANINGS.items()
            if report.measures[name]
        ],
    )
    yield from _bounds(report)
    yield from _layers(report)
    yield _assumptions(report)


def _examples_needed(coefficient: Quantity) -> str:
    """The least m at which coefficient / √m is below 1."""
    squared = Quantity(2 * coefficient.ln)
    return f"{math.floor(squared.value) + 1:,}" if squared.ln < _LN_HUGE_SAMPLE else squared.text(3)


def _tightest_bound(report: Report) -> str:
    if report.tightest_bound is None:
        return "No bound applies to this network."
    bound = report.bounds[report.tightest_bound]
    assert bound.coefficient
    opening = (
        f"Tightest bound: {report.tightest_bound}. On m examples, networks with norms this size can fit random signs "
        f"(their Rademacher complexity) by at most {bound.coefficient.text(4)} / sqrt(m)."
    )
    needed = f"It takes {_examples_needed(bound.coefficient)} examples to bring that below 1"
    if bound.rademacher:
        value = f"{opening} For {report.options.samples:,} examples that is {bound.rademacher.text(4)}"
        if bound.rademacher.ln >= 0:
            return f"{value}, which is not below 1 and says nothing about accuracy. {needed}."
        return f"{value}. `netcap certify` turns this into a bound on the error."
    if 2 * bound.coefficient.ln >= _LN_HUGE_SAMPLE:
        return f"{opening} {needed}, so it says nothing about this network's accuracy."
    return f"{opening} {needed}; with fewer it says nothing about accuracy."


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
    if len(rows) <= _MOST_LAYERS:
        yield Table(columns, rows)
        return
    yield Table(columns, [*rows[:20], ["..."] + [""] * 5, *rows[-20:]])
    yield Paragraph(f"{len(rows) - 40:,} layers are left out here; --format json lists all.")


def certificate(report: Report, result: Certificate) -> Iterator[Block]:
    yield from _opening(report)
    # Rounded up, so that the bound that is shown still holds.
    bound, chance = f"{math.ceil(result.error_bound * 1e4) / 1e4:.4f}", f"{1 - result.delta:.12g}"
    if result.vacuous:
        yield Paragraph(
            f"Vacuous: the bound {bound} on the true error is no better than always predicting the most common "
            f"class ({result.constant_error:.4f}).",
            "warning",
        )
        yield Paragraph(
            "That is the usual result, and says nothing against the network. A useful certificate takes training "
            "with a penalty on the path norm, and tens of thousands of examples."
        )
    else:
        yield Paragraph(f"With probability at least {chance}, the true error is at most {bound}.", "good")
    terms = [
        ("margin loss", result.margin_loss, "examples that are wrong, or right only narrowly"),
        ("complexity", result.complexity, "what networks of this path norm could overfit"),
        ("confidence", result.confidence, f"the chance of an unlucky sample, delta = {result.delta:g}"),
        ("sample error", result.sample_error, f"on {_counted(result.samples, 'example')}; not a term of the bound"),
    ]
    yield Table([Column("term"), Column("value", True), Column("meaning")], [[a, f"{b:.4f}", c] for a, b, c in terms])
    yield _assumptions(report)


def rewrite(result: RewriteReport) -> Iterator[Block]:
    before, after = result.before, result.after
    yield from _opening(before)
    yield Paragraph(
        f"Wrote the form {result.form} to {result.output}. On {result.probes} seeded inputs, its outputs differ from "
        f"the original's by at most {result.largest_difference:.3g}."
    )
    rows = [[name, cell(before.measures[name]), cell(after.measures[name])] for name in MEASURES]
    rows.append(["depth", *(str(report.network.depth) for report in (before, after))])
    rows.append(["units", *(f"{sum(layer.units for layer in report.layers):,}" for report in (before, after))])
    yield Table(
        [Column("measure"), Column("before", True), Column("after", True)], [r for r in rows if r[1:] != ["-"] * 2]
    )
    if notes := [note for note in result.notes if note != before.assumption]:
        yield Bullets("Notes", notes)


def tensors(listing: TensorListing) -> Iterator[Block]:
    yield Heading(listing.path)
    yield Paragraph(
        " ".join([f"{_counted(len(listing.tensors), 'tensor')}; {exponents(listing.options)}.", *listing.notes])
    )
    rows = [[each.name, each.dtype, str(list(each.shape)), cell(each.norm)] for each in listing.tensors]
    yield Table([Column("tensor"), Column("type"), Column("shape"), Column("norm", True)], rows)
    yield Paragraph(
        "The norm is the q-norm, over the entries of the first axis, of their p-norms. It is of the tensor as stored, "
        "and bounds nothing by itself. A tensor with an entry that is not a finite number has none."
    )
