"""The blocks that a result is described in, whatever the format: headings, paragraphs, lists and tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Tone = Literal["plain", "strong", "good", "warning", "bad"]


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Bullets:
    title: str
    items: Sequence[str]


@dataclass(frozen=True)
class Column:
    title: str
    numeric: bool = False
    # Needed only where the rows are still to come when the table starts.
    width: int = 0


@dataclass(frozen=True)
class Table:
    """A table of text. If `rows` is an iterator, the terminal shows each row as it arrives."""

    columns: Sequence[Column]
    rows: Iterable[Sequence[str]]


Block = Heading | Paragraph | Bullets | Table


def printable(text: str) -> str:
    """Writes out line breaks and control characters, so that a name cannot act on a terminal or a log."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
