"""The table of several models, with a row for each as it arrives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from netcap.comparison.result import LayerMove, TensorMove
from netcap.errors import NetcapError, listed
from netcap.report import Report
from netcap.reporters.document import Block, Column, Paragraph, Table, printable
from netcap.reporters.pages import folded_notes, guess_warning, warnings
from netcap.reporters.records import AnyReport

if TYPE_CHECKING:
    from netcap.budgets.verdict import Verdict

SHOWN = ("mu", "gamma", "phi", "phi_with_bias")
DIGITS, _NUMBER_WIDTH = 4, 9

Outcomes = Iterator[Report | NetcapError]


def moved_text(moves: Sequence[LayerMove]) -> str:
    return ", ".join(
        f"{move.name} (depth {move.level}) {f'x{move.ratio.text(4)}' if move.ratio else 'up from 0'}" for move in moves
    )


def drift_text(moves: Sequence[TensorMove]) -> str:
    return ", ".join(f"{move.name} {move.drift.text(3)} {move.cause or ''}".rstrip() for move in moves)


def series(
    paths: Sequence[str],
    outcomes: Iterator[AnyReport | NetcapError],
    legend: Callable[[AnyReport | NetcapError], str],
    titles: Sequence[str],
    cells: Callable[[AnyReport], list[str]],
    closing: Callable[[Sequence[AnyReport]], Iterable[Block]],
) -> Iterator[Block]:
    first = next(outcomes)
    reports: list[AnyReport] = []

    def rows() -> Iterator[list[str]]:
        for outcome in chain([first], outcomes):
            if isinstance(outcome, NetcapError):
                yield [outcome.file or "", "error", *[""] * (len(titles) - 1)]
            else:
                reports.append(outcome)
                yield [f"{outcome.path} (assumed)" if outcome.assumption else outcome.path, *cells(outcome)]

    assumption = first.assumption if isinstance(first, Report) else None
    if assumption:
        yield guess_warning(assumption)
    yield Paragraph(legend(first))
    width = max(len(printable(path)) for path in paths) + (len(" (assumed)") if assumption else 0)
    numbers = [Column(title, True, _NUMBER_WIDTH) for title in titles]
    yield Table([Column("model", width=width), *numbers], rows())
    yield from closing(reports)
    yield from warnings(shared([(report.path, report.warnings) for report in reports]))
    yield from shared_notes(reports)


def shared_notes(results: Sequence[Report | Verdict]) -> Iterator[Block]:
    if items := shared([(each.path, [note for note in each.notes if note not in each.warnings]) for each in results]):
        yield folded_notes(items)


def shared(notes: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
    """Lists each note once, and names its models unless it is about all of them."""
    paths_of = defaultdict(list)
    for path, own in notes:
        for note in own:
            paths_of[note].append(path)
    return [note if len(paths) == len(notes) else f"{listed(paths, 3)}: {note}" for note, paths in paths_of.items()]
