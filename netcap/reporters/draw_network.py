"""Draws a network as SVG: a row for each layer, with its connections, its norm and its share of φ."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from netcap.report import Report
from netcap.reporters import svg

# In pixels: a row's height, where the layers' dots lie, and how far an arc may swing out.
_ROW, _SPINE, _REACH = 19, 58, 34
# The characters of a name that a screen has room for.
_NARROW, _WIDE = 22, 54


def network(report: Report, shares: Sequence[float] | None = None) -> str:
    """`shares` has that of the inputs, and then one for each layer."""
    layers = report.layers[: len(report.layer_sources)]
    names, depths = ["inputs", *(layer.name for layer in layers)], [0, *(layer.level for layer in layers)]
    parts = [svg.text("0", 12, "depth", "faint"), svg.text(f"{_SPINE + 12}", 12, "layer", "faint")]
    parts += _connections(report.layer_sources, depths)
    for row, name in enumerate(names):
        parts.append(f'<circle cx="{_SPINE}" cy="{_middle(row)}" r="3.5"/>')
        parts.append(svg.name(f"{_SPINE + 12}", _middle(row) + 4, name, _NARROW, _WIDE))
        if not row or depths[row] != depths[row - 1]:
            parts.append(svg.text("20", _middle(row) + 4, str(depths[row]), "faint end"))

    # In percent of the width, so that the names have room on a narrow screen.
    longest = max(map(len, names))
    right = 34 + 1.8 * min(longest, _NARROW)
    parts += _numbers(right, "norm", ["", *(layer.norm.text(4 if 1 <= layer.norm < 9999 else 2) for layer in layers)])
    caption = "A line joins each layer to those that it reads."
    if not report.network.layered:
        caption += " Orange arcs are skips."
    if shares is None:
        lengths = [0, *_on_log_scale([layer.norm.ln for layer in layers])]
        caption += " The bars show the norms on a log scale."
    else:
        lengths, right = list(shares[: len(names)]), right + 15
        parts += _numbers(right, "share", ["<0.1%" if 0 < share < 0.001 else f"{share:.1%}" for share in lengths])
    parts += (svg.bar(right + 2, _middle(row) - 5, (98 - right) * each, 10, "blue") for row, each in enumerate(lengths))
    if len(layers) < len(report.layers):
        caption += f" These are the first {len(layers):,} of {len(report.layers):,} layers."
    return svg.figure(caption, _middle(len(names)) - 8, parts, 520 if longest <= _NARROW else 680)


def _middle(row: int) -> int:
    return 30 + row * _ROW


def _connections(sources: Sequence[Sequence[int]], depths: Sequence[int]) -> Iterator[str]:
    curves: dict[str, list[str]] = {"edge": [], "skip": []}
    for row, own in enumerate(sources, 1):
        for source in (place + 1 for place in own):
            # A longer arc swings out further, so that arcs nest.
            swing, drop = round(1.33 * _REACH * (1 - (row - source) ** -0.6)), (row - source) * _ROW
            kind = "skip" if depths[row] - depths[source] > 1 else "edge"
            curves[kind].append(f"M{_SPINE} {_middle(source)}c{-swing} 0 {-swing} {drop} 0 {drop}")
    return (f'<path class="{kind}" d="{"".join(own)}"/>' for kind, own in curves.items() if own)


def _numbers(right: float, title: str, texts: Sequence[str]) -> Iterator[str]:
    yield svg.text(f"{right:g}%", 12, title, "faint end")
    yield from (svg.text(f"{right:g}%", _middle(row) + 4, text, "end") for row, text in enumerate(texts))


def _on_log_scale(logs: Sequence[float]) -> list[float]:
    """Lengths from 0 to 1. The least norm keeps a short bar, so that only a norm of 0 has none."""
    low, high = min((log for log in logs if log > -math.inf), default=0) - math.log(2), max(logs)
    return [(log - low) / (high - low) if log > low else 0 for log in logs]
