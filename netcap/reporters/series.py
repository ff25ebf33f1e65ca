"""What the table of several models shows: one row for each, as it arrives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from netcap.errors import NetcapError, listed
from netcap.options import Options
from netcap.report import LayerMove, Report
from netcap.reporters.document import Block, Bullets, Column, Paragraph, Table, printable
from netcap.reporters.pages import cell, exponents, guess_warning

SHOWN = ("mu", "gamma", "phi", "phi_with_bias")
_DIGITS, _NUMBER_WIDTH = 4, 9

Outcomes = Iterable[Report | NetcapError]


def moved_text(moves: Sequence[LayerMove]) -> str:
    return ", ".join(
        f"{move.name} (level {move.level}) {f'x{move.ratio.text(4)}' if move.ratio else 'up from 0'}" for move in moves
    )


def overview(paths: Sequence[str], outcomes: Outcomes, options: Options) -> Iterator[Block]:
    def cells(report: Report) -> list[str]:
        bound = report.bounds[report.tightest_bound] if report.tightest_bound else None
        values = [
            *(report.measures[name] for name in SHOWN),
            (bound.rademacher or bound.coefficient) if bound else None,
        ]
        return [cell(value, _DIGITS) for value in values]

    bound = f"value for {options.samples:,} examples" if options.samples else "coefficient, to be divided by sqrt(m)"
    legend = f"{exponents(options)}. The last column is the tightest bound's {bound}."
    yield from _series(paths, outcomes, lambda first: legend, "bound", cells, lambda reports: ())


def comparison(paths: Sequence[str], outcomes: Outcomes, options: Options) -> Iterator[Block]:
    def legend(first: Report | NetcapError) -> str:
        if isinstance(first, NetcapError):
            return "There are no ratios, because the first model could not be analyzed."
        values = ", ".join(f"{name} {cell(first.measures[name])}" for name in SHOWN)
        return f"Ratios to the first model, which has {values} at {exponents(options)}."

    def cells(report: Report) -> list[str]:
        return [cell((report.ratios or {}).get(name), _DIGITS) for name in (*SHOWN, "lipschitz")]

    def moved(reports: Sequence[Report]) -> Iterator[Block]:
        if items := [f"{report.path}: {moved_text(report.moved)}" for report in reports if report.moved]:
            yield Bullets("Layers whose norm moved most", items)

    yield from _series(paths, outcomes, legend, "lipschitz", cells, moved)


def _series(
    paths: Sequence[str],
    outcomes: Outcomes,
    legend: Callable[[Report | NetcapError], str],
    last_title: str,
    cells: Callable[[Report], list[str]],
    closing: Callable[[Sequence[Report]], Iterable[Block]],
) -> Iterator[Block]:
    remaining = iter(outcomes)
    first = next(remaining)
    reports: list[Report] = []

    def rows() -> Iterator[list[str]]:
        for outcome in chain([first], remaining):
            if isinstance(outcome, NetcapError):
                yield [outcome.file or "", "error", *[""] * len(SHOWN)]
            else:
                reports.append(outcome)
                yield [outcome.path + " (assumed)" * bool(outcome.assumption), *cells(outcome)]

    assumption = first.assumption if isinstance(first, Report) else None
    if assumption:
        yield guess_warning(assumption)
    yield Paragraph(legend(first))
    width = max(len(printable(path)) for path in paths) + len(" (assumed)") * bool(assumption)
    numbers = [Column(title, True, _NUMBER_WIDTH) for title in (*SHOWN, last_title)]
    yield Table([Column("model", width=width), *numbers], rows())
    yield from closing(reports)
    yield from shared_notes([(report.path, report.notes) for report in reports])


def shared_notes(notes: Sequence[tuple[str, Sequence[str]]]) -> Iterator[Block]:
    """Each note once, with its models unless it is about all of them."""
    paths_of = defaultdict(list)
    for path, own in notes:
        for note in own:
            paths_of[note].append(path)
    if paths_of:
        items = [
            note if len(paths) == len(notes) else f"{listed(paths, 3)}: {note}" for note, paths in paths_of.items()
        ]
        yield Bullets("Assumptions", items)
