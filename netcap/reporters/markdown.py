"""Blocks as Markdown that fits a comment on a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from netcap.reporters.document import Block, Bullets, Folded, Heading, Paragraph, Picture, Table, inert, printable
from netcap.reporters.fitting import within

# The most that a comment on a pull request holds.
_COMMENT_LENGTH = 65_536
# An underscore within a word is never markup, and the names of measures stay easy to find.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LIST_START = re.compile(r"^([0-9]*)([-+.)])(?=\s)")


def escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _line(text: str) -> str:
    return inert(_LIST_START.sub(r"\1\\\2", escaped(text).lstrip()))


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def render(blocks: Iterable[Block]) -> Iterator[str]:
    return within(_COMMENT_LENGTH, blocks, _lines)


def _lines(blocks: Iterable[Block]) -> Iterator[str]:
    for number, block in enumerate(block for block in blocks if not isinstance(block, Picture)):
        if number:
            yield ""
        match block:
            case Heading(text, minor):
                yield f"{'####' if minor else '###'} {escaped(text)}"
            case Paragraph(text, tone):
                yield _line(text) if tone in ("plain", "aside") else f"**{_line(text)}**"
            case Bullets(title, items):
                yield from (f"**{escaped(title)}**", "") if title else ()
                yield from (f"- {_line(item)}" for item in items)
            case Table(columns, rows):
                yield _row(escaped(column.title) for column in columns)
                yield _row("---:" if column.numeric else "---" for column in columns)
                yield from (_row(map(escaped, row)) for row in rows)
            case Folded(title, inner):
                yield from (f"<details><summary>{title}</summary>", "", *_lines(inner), "", "</details>")
