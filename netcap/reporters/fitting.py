"""Shortens a document until it fits a size: its longest tables, lists and texts first."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from netcap.reporters.document import Block, Bullets, Folded, Heading, Paragraph, Picture, Table, abridged

# Each try keeps so many rows of a table or a list.
_TRIES = [2**power for power in range(13, -1, -1)]
_BLOCKS_PER_ROW, _CHARACTERS_PER_ROW = 8, 100
_REST = "left out for length; --format json has everything."


def within(limit: int, blocks: Iterable[Block], render: Callable[[list[Block]], Iterable[str]]) -> Iterator[str]:
    """The rendered lines, which take under `limit` bytes in UTF-8, and also where all but ASCII is escaped."""
    whole = [_settled(block) for block in blocks]
    for most in _TRIES if whole else ():
        lines = list(render(list(_shortened(whole, most))))
        if sum(len(line.encode("ascii", "backslashreplace")) + len("\r\n") for line in lines) < limit:
            yield from lines
            return
    if whole:
        yield from render([Paragraph(f"The result is {_REST}")])


def _settled(block: Block) -> Block:
    """Waits for the rows that are still to come."""
    if isinstance(block, Folded):
        return replace(block, blocks=[_settled(each) for each in block.blocks])
    return replace(block, rows=list(block.rows)) if isinstance(block, Table) else block


def _shortened(blocks: Sequence[Block], most: int) -> Iterator[Block]:
    def cut(text: str) -> str:
        return abridged(text, most * _CHARACTERS_PER_ROW)

    for block in blocks[: most * _BLOCKS_PER_ROW]:
        match block:
            case Heading(text) | Paragraph(text):
                yield replace(block, text=cut(text))
            case Bullets(title, items):
                yield Bullets(cut(title), [cut(item) for item in items[:most]])
                yield from _left_out(len(items) - most, "items")
            case Table(columns, arrived):
                rows = list(arrived)
                yield Table(columns, [[cut(text) for text in row] for row in rows[:most]])
                yield from _left_out(len(rows) - most, "rows")
            case Folded(title, inner):
                yield Folded(title, list(_shortened(inner, most)))
            # The last try does without pictures.
            case Picture() if most > 1:
                yield block
    if len(blocks) > most * _BLOCKS_PER_ROW:
        yield Paragraph(f"The rest is {_REST}")


def _left_out(count: int, things: str) -> Iterator[Block]:
    if count > 0:
        yield Paragraph(f"Further {things} ({count:,}) are {_REST}")
