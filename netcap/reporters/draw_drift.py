"""Draws the tensors' drift as SVG: a row for each repeated block, and a column for each kind of tensor."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from netcap.comparison.result import TensorMove
from netcap.files import natural_key
from netcap.reporters import svg
from netcap.reporters.document import abridged

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_KIND = 128, 40, 34
# The names' part of the width, in percent.
_NAMES = 36
# From the top down: the least drift of a shade, its label, colour and opacity.
_SHADES = (
    (1, "1+", "red", 1),
    (0.3, "0.3+", "orange", 1),
    (0.1, "0.1+", "blue", 0.85),
    (0.01, "0.01+", "blue", 0.45),
    (math.ulp(0), "> 0", "blue", 0.18),
    (0, "0", "grey", 0.5),
)
# A block's name ends at its first number.
_BLOCK = re.compile(r"(.*?(?<![^./_])[0-9]+)[./](.+)", re.DOTALL)
_OWNER = re.compile(r"(.+)[./](.+)", re.DOTALL)


def drift_map(moves: Sequence[TensorMove]) -> str:
    if not any(move.drift > 0 for move in moves):
        return ""
    places = _places([move.name for move in moves])
    row_of = _bands(sorted({block for block, _ in places}, key=natural_key), _MOST_ROWS)
    # The kinds that every block has come first.
    counts = Counter(kind for _, kind in places)
    column_of = _bands(sorted(counts, key=lambda kind: (-counts[kind], natural_key(kind))), _MOST_COLUMNS)
    # The largest drift comes last, and so keeps a cell that several tensors share.
    ranked = sorted(zip(moves, places, strict=True), key=lambda pair: pair[0].drift.ln)
    cells = {(row_of[block], column_of[kind]): move for move, (block, kind) in ranked}
    rows = {row_of[block]: block for _, (block, _) in ranked}
    columns = {column_of[kind]: kind for _, (_, kind) in ranked}
    worst, (block, kind) = ranked[-1]

    # Of many rows, every third is named, and the worst among them.
    height, step = (18, 1) if len(rows) <= 40 else (6, 3)
    top, width = 10 + round(6.3 * min(_LONGEST_KIND, max(map(len, columns.values())))), (100 - _NAMES) / len(columns)
    parts = [
        svg.name(f"{_NAMES - 1}%", top + (row + 0.5) * height + 3, rows[row], 19, 32, "end", _ending)
        for row in range(row_of[block] % step, len(rows), step)
    ]
    for column, name in columns.items():
        label = svg.text("0", 3, abridged(name, _LONGEST_KIND), "name end")
        place = f'x="{_NAMES + (column + 0.5) * width:.4g}%" y="{top - 5}"'
        parts.append(f'<svg {place}><g transform="rotate(70)">{label}</g></svg>')

    def box(row: int, column: int) -> tuple[float, float, float, float]:
        return _NAMES + column * width, top + row * height, width - 0.3, height - 1.5

    for (row, column), move in cells.items():
        colour, opacity = next(shade[2:] for shade in _SHADES if move.drift >= shade[0])
        parts.append(svg.bar(*box(row, column), colour, f"{move.name}: {move.drift.text(3)}", opacity))
    parts.append(svg.bar(*box(row_of[block], column_of[kind]), "ring"))
    bottom = top + len(rows) * height + 10
    caption = (
        "Each tensor's drift: its distance from the reference's, over that one's norm. The largest, outlined, is "
        f"{worst.drift.text(3)} in {abridged(worst.name, 120)}."
    )
    if len(cells) < len(moves):
        caption += " Where tensors share a cell, a row or a column, the one that moved most stands for them."
    return svg.figure(caption, bottom + 26, [*parts, *_legend(bottom)], max(640, 42 * len(columns)), 19 * len(columns))


def _ending(name: str, most: int) -> str:
    return name if len(name) <= most else f"...{name[3 - most :]}"


def _places(names: Sequence[str]) -> list[tuple[str, str]]:
    """Each tensor's block and kind. Outside the repeated blocks, they are its owner and its last name."""
    matches = ((name, _BLOCK.fullmatch(name) or _OWNER.fullmatch(name)) for name in names)
    places = [(match[1], match[2]) if match else (name, "") for name, match in matches]
    if len({kind for _, kind in places}) <= _MOST_COLUMNS:
        return places
    # A block's experts, for one, are of one kind.
    return [(block, re.sub(r"(?<![^./_])[0-9]+", "*", kind)) for block, kind in places]


def _bands(names: Sequence[str], most: int) -> dict[str, int]:
    """Each name's row or column. Neighbours share one if there are more than `most`."""
    size = math.ceil(len(names) / most)
    return {name: place // size for place, name in enumerate(names)}


def _legend(y: float) -> Iterator[str]:
    width = (100 - _NAMES) / len(_SHADES)
    yield svg.text(f"{_NAMES - 1}%", y + 8, "drift", "end faint")
    for place, (_, label, colour, opacity) in enumerate(reversed(_SHADES)):
        yield svg.bar(_NAMES + place * width, y, width - 0.3, 8, colour, opacity=opacity)
        yield svg.text(f"{_NAMES + (place + 0.5) * width:.4g}%", y + 22, label, "middle faint")
