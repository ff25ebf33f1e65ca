"""The few kinds of block that the terminal and Markdown both show."""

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
    """Rows that are not a list are shown one by one as they arrive."""

    columns: Sequence[Column]
    rows: Iterable[Sequence[str]]


Block = Heading | Paragraph | Bullets | Table


def printable(text: str) -> str:
    """With line breaks and control characters written out, so that a name cannot act on a terminal or a log."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
