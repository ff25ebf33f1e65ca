"""Blocks as lines of plain text, which fit the terminal. In a pipe, each row of a table is one line."""

from __future__ import annotations

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, tee

import click
from rich.cells import cell_len, chop_cells

from netcap.reporters.document import Block, Bullets, Folded, Heading, Paragraph, Picture, Table, Tone, inert, printable

_PROSE_WIDTH, _LEAST_TEXT_WIDTH = 80, 22
_GAP = "  "
# A list in TOML that a remedy offers is broken only between its entries, so that it can be copied.
_UNBROKEN = re.compile(r'(\w+ = \[|(?<=", ))"(\\.|[^"\\])*"')
_COLOURS = {"good": "green", "warning": "yellow", "bad": "red"}


def _on_terminal() -> bool:
    return sys.stdout.isatty()


def render(blocks: Iterable[Block]) -> Iterator[str]:
    width = max(40, shutil.get_terminal_size().columns) if _on_terminal() else sys.maxsize
    prose, previous = min(width, _PROSE_WIDTH), None
    for block in _unfolded(blocks):
        if previous is not None and not isinstance(previous, Heading):
            yield ""
        previous = block
        match block:
            case Heading(text):
                yield from (_styled(line, "strong") for line in chop_cells(printable(text), width))
            case Paragraph(text, tone):
                yield from (_styled(line, tone) for line in _wrapped(text, prose))
            case Bullets(title, items):
                yield from (_styled(line, "strong") for line in _wrapped(title, prose))
                yield from (line for item in items for line in _wrapped(item, prose, "- "))
            case Table():
                yield from _table_in_parts(block, width)


def _unfolded(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, Folded):
            # A table has titles of its own.
            yield from [] if isinstance(block.blocks[0], Table) else [Heading(block.title)]
            yield from _unfolded(block.blocks)
        elif not isinstance(block, Picture):
            yield block


def _shown(text: str) -> str:
    return inert(printable(text))


def _styled(line: str, tone: Tone) -> str:
    has_styles = _on_terminal() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    if tone in ("plain", "aside") or not has_styles:
        return line
    return click.style(line, fg=_COLOURS.get(tone), bold=True)


def _wrapped(text: str, width: int, bullet: str = "") -> list[str]:
    indent = " " * len(bullet)
    lines = textwrap.wrap(
        _UNBROKEN.sub(lambda match: match[0].replace(" ", "\N{NO-BREAK SPACE}"), printable(text)),
        width,
        initial_indent=bullet,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=_on_terminal(),
    )
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in lines]


def _widths(table: Table) -> list[int]:
    titles = [column.title for column in table.columns]
    known = [titles, *table.rows] if isinstance(table.rows, list) else [titles]
    return [max(column.width, *(cell_len(_shown(row[i])) for row in known)) for i, column in enumerate(table.columns)]


def _table_in_parts(table: Table, width: int) -> Iterator[str]:
    """Lays out a table. Columns of numbers that do not fit follow in a second one, beside the same names."""
    widths = _widths(table)
    ends = accumulate((len(_GAP) + size for size in widths[1:]), initial=min(widths[0], _LEAST_TEXT_WIDTH))
    fitting = max(2, sum(end <= width for end in ends))
    if fitting >= len(widths) or not all(column.numeric for column in table.columns[1:]):
        yield from _table(table, widths, width)
        return
    now, later = tee(table.rows)
    yield from _table(Table(table.columns[:fitting], (row[:fitting] for row in now)), widths[:fitting], width)
    yield ""
    rest = Table([table.columns[0], *table.columns[fitting:]], [[row[0], *row[fitting:]] for row in later])
    yield from _table_in_parts(rest, width)


def _table(table: Table, widths: list[int], width: int) -> Iterator[str]:
    def left_for(column: int) -> int:
        return width - (sum(widths) - widths[column]) - len(_GAP) * (len(widths) - 1)

    # A last column of words is wrapped, and then the first, which holds names, gives way.
    titles, ends_in_words = [column.title for column in table.columns], not table.columns[-1].numeric
    if ends_in_words:
        widths[-1] = min(widths[-1], max(left_for(-1), _LEAST_TEXT_WIDTH))
    widths[0] = max(len(titles[0]), min(widths[0], left_for(0)))

    def lines(row: Sequence[str]) -> Iterator[str]:
        name, *cells = map(_shown, row)
        overflow: list[str] = []
        if ends_in_words and cell_len(cells[-1]) > widths[-1]:
            cells[-1], *overflow = _wrapped(cells[-1], widths[-1])
        padded = (
            " " * (size - cell_len(cell)) + cell if column.numeric else cell + " " * (size - cell_len(cell))
            for cell, column, size in zip(cells, table.columns[1:], widths[1:], strict=True)
        )
        rest = "".join(_GAP + cell for cell in padded).rstrip()
        room = min(widths[0], width - cell_len(rest))
        if cell_len(name) > room:
            yield from chop_cells(name, width)
            name = ""
        yield (name + " " * (room - cell_len(name)) + rest).rstrip()
        yield from (" " * (sum(widths[:-1]) + len(_GAP) * len(cells)) + line for line in overflow)

    yield from (_styled(line, "strong") for line in lines(titles))
    for row in table.rows:
        yield from lines(row)
