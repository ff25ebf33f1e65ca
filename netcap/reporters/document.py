"""The blocks that a result is described in, whatever the format: headings, paragraphs, tables and so on."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Tone = Literal["plain", "aside", "strong", "good", "warning", "bad"]

# GitHub's runner takes "::" for a command at the start of a line, even after blanks, and "##[" anywhere in it.
# Azure's does the same with "##vso[".
_AT_THE_START, _ANYWHERE = re.compile(r"(?<![^\r\n])([^\S\r\n]*)::"), re.compile(r"(##|##vso)\[")


@dataclass(frozen=True)
class Heading:
    text: str
    minor: bool = False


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


@dataclass(frozen=True)
class Folded:
    """Details that Markdown and HTML hide until the title is clicked. The title holds no text from a user's file."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Picture:
    """SVG, which only HTML shows. It is drawn after the rows of all tables have arrived, and may be empty."""

    draw: Callable[[], str]


Block = Heading | Paragraph | Bullets | Table | Folded | Picture


def printable(text: str) -> str:
    """Writes out line breaks and control characters, so that a name cannot act on a terminal or a log."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def inert(lines: str) -> str:
    """Escapes what CI would take for a command. JSON, TOML and Markdown still read the same text."""
    return _AT_THE_START.sub(r"\1\\::", _ANYWHERE.sub(r"\1\\u005b", lines))


def abridged(text: str, most: int) -> str:
    """At most so many characters. The middle goes, since names tend to differ at either end."""
    start = (most - 3) * 2 // 5
    return text if len(text) <= most else f"{text[:start]}...{text[start + 3 - most :]}"
