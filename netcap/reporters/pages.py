"""The parts that the pages of several commands share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from netcap.analyzers.measures import ALWAYS, Measure, chosen
from netcap.options import Options
from netcap.quantity import Quantity
from netcap.report import Report
from netcap.reporters.document import Block, Bullets, Folded, Heading, Paragraph, Table

_MOST_ROWS = 80


def cell(quantity: Quantity | None, digits: int = 6) -> str:
    return "-" if quantity is None else quantity.text(digits)


def exponents(options: Options) -> str:
    return f"p = {options.p:g}, q = {options.q:g}"


def further_measures(options: Options) -> list[Measure]:
    """The measures that the options add to those of every report."""
    return [entry for entry in chosen(options) if entry.key not in ALWAYS]


def first_few(items: Sequence[str], most: int) -> list[str]:
    """A long list cut short, with the number that is left out."""
    return [*items[:most], f"and {len(items) - most:,} more"] if len(items) > most else list(items)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def guess_warning(assumption: str) -> Block:
    return Paragraph(f"{assumption} Confirm or correct this with --arch.", "warning")


def opening(report: Report, with_exponents: bool = True) -> Iterator[Block]:
    if report.assumption:
        yield guess_warning(report.assumption)
    network = report.network
    yield Heading(report.path)
    if network.inputs is None or network.outputs is None:
        summary = (
            f"No graph; {counted(len(report.tensors or ()), 'stored tensor')}, {report.matrices:,} of them matrices"
        )
    else:
        summary = (
            f"{counted(network.inputs, 'input')}, {counted(network.outputs, 'output')}, depth {network.depth}, "
            f"{'no skips' if network.layered else 'with skips'}, {'with' if network.has_bias else 'no'} biases"
        )
    yield Paragraph(f"{summary}; {exponents(report.options)}" if with_exponents else summary, "aside")


def assumptions(report: Report) -> Block:
    return folded_notes([note for note in report.notes if note not in (report.assumption, *report.warnings)])


def folded_notes(notes: Sequence[str]) -> Block:
    return Folded("Assumptions", [Bullets("", notes)])


def warnings(texts: Iterable[str]) -> Iterator[Block]:
    return (Paragraph(f"Warning: {text}", "warning") for text in texts)


def shortened(table: Table, things: str, full_format: str) -> Iterator[Block]:
    """The table or, if it is long, its first and last rows and a line that says so."""
    rows = list(table.rows)
    if len(rows) <= _MOST_ROWS:
        yield table
        return
    yield Table(table.columns, [*rows[:20], ["..."] + [""] * (len(table.columns) - 1), *rows[-20:]])
    yield Paragraph(f"{len(rows) - 40:,} {things} are left out here; --format {full_format} lists all.")
