"""Draws the distribution of the margins as SVG."""

from __future__ import annotations

from netcap.data_summary import DataSummary
from netcap.reporters import svg

_TOP, _HEIGHT = 18, 90


def margins(data: DataSummary | None, whose: str = "") -> str:
    if data is None or data.margin_histogram is None:
        return ""
    edges, counts = data.margin_histogram.edges, data.margin_histogram.counts
    width, base, zero = 100 / len(counts), _TOP + _HEIGHT, edges.index(0)
    parts = [svg.text("0", 11, f"examples, up to {max(counts):,} in a bar", "faint"), svg.bar(0, base, 100, 1, "grey")]
    for place, count in enumerate(counts):
        # A single example stays visible.
        height = max(2, round(_HEIGHT * count / max(counts))) if count else 0
        tip = f"{edges[place]:.3g} to {edges[place + 1]:.3g}: {count:,}"
        parts.append(svg.bar(place * width, base - height, 0.9 * width, height, "red" if place < zero else "blue", tip))
    step = 1 + len(counts) // 6
    for place in range(zero % step, len(edges), step):
        anchor = {0: "", len(counts): "end"}.get(place, "middle")
        parts.append(svg.text(f"{place * width:.4g}%", base + 15, f"{edges[place]:.3g}", anchor))
    caption = f"The margins{whose}: how far the right class's score leads. {sum(counts[:zero]):,} of {sum(counts):,}"
    return svg.figure(f"{caption} examples, in red, are wrong.", base + 20, parts, 520)
