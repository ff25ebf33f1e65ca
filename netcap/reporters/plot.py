"""Draws --plot with matplotlib. The vertical axis holds logarithms, so values beyond float64 fit on it."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netcap.comparison.result import ComparedReport
from netcap.errors import NetcapError
from netcap.files import write_whole
from netcap.quantity import Quantity
from netcap.report import Report
from netcap.reporters.document import printable
from netcap.reporters.pages import exponents, further_measures

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PLOTTED = ("mu", "gamma", "phi", "phi_with_bias", "lipschitz")
_MARKERS = "osD^v<>"
_MOST_TICKS, _MOST_MODELS_NAMED, _LONGEST_LABEL = 24, 10, 32
# Names are text, not formulas, and the same reports give the same bytes.
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "svg.hashsalt": "netcap", "svg.fonttype": "none"}


def require_plotting(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg"):
        raise NetcapError("a plot is written as PNG or SVG", "End the name in .png or .svg.", str(path))
    if not path.parent.is_dir():
        raise NetcapError("its folder does not exist", "Create the folder first.", str(path))
    try:
        import matplotlib.figure  # noqa: F401
    except ImportError:
        raise NetcapError(
            "--plot needs matplotlib, which is the extra netcap[plot]",
            "Install it with `pip install matplotlib`, or with `pip install '.[plot]'` in a clone of netcap.",
        ) from None


def plot_norms(reports: Sequence[Report], path: Path) -> None:
    (_plot_layers if reports[0].options.has_graph else _plot_matrices)(reports, path)


def _plot_matrices(reports: Sequence[Report], path: Path) -> None:
    matrices = [[tensor for tensor in report.tensors or () if tensor.is_matrix] for report in reports]
    lines = [(report.path, [each.norm for each in own]) for report, own in zip(reports, matrices, strict=True)]
    ticks = [each.name for each in max(matrices, key=len)]
    _draw(path, "Each stored matrix's norm", reports, ticks, lines, _MOST_MODELS_NAMED)


def _plot_layers(reports: Sequence[Report], path: Path) -> None:
    longest = max(reports, key=lambda report: len(report.layers))
    if len(reports) == 1:
        lines = [
            ("weights only", [layer.norm for layer in longest.layers]),
            ("with bias", [layer.norm_with_bias for layer in longest.layers]),
        ]
    else:
        lines = [(report.path, [layer.norm for layer in report.layers]) for report in reports]
    title = f"{short_label(longest.path, 60) if len(reports) == 1 else 'Weights only'}: each layer's norm"
    _draw(path, title, reports, [layer.name for layer in longest.layers], lines, _MOST_MODELS_NAMED)


def plot_comparison(reports: Sequence[ComparedReport], path: Path) -> None:
    if reports[0].options.has_graph:
        _plot_run(reports, path)
    else:
        _plot_drifts(reports, path)


def _plot_drifts(reports: Sequence[ComparedReport], path: Path) -> None:
    drifts = [(report.path, report.drift.tensors) for report in reports[1:] if report.drift]
    lines = [(name, [move.drift for move in moves]) for name, moves in drifts]
    ticks = max(([move.name for move in moves] for _, moves in drifts), key=len, default=[])
    title = f"Each tensor's drift from {short_label(reports[0].path, 50)}"
    _draw(path, title, reports, ticks, lines, _MOST_MODELS_NAMED, are_norms=False)


def _plot_run(reports: Sequence[Report], path: Path) -> None:
    names = [*_PLOTTED, *(entry.key for entry in further_measures(reports[0].options))]
    lines = [(name, [report.measures[name] for report in reports]) for name in names]
    _draw(path, "Measures along the run", reports, [report.path for report in reports], lines, len(lines))


def short_label(name: str, longest: int = _LONGEST_LABEL) -> str:
    text = printable(name)
    return text if len(text) <= longest else "..." + text[3 - longest :]


def _draw(
    path: Path,
    title: str,
    reports: Sequence[Report],
    ticks: Sequence[str],
    lines: Sequence[tuple[str, Sequence[Quantity | None]]],
    most_named: int,
    are_norms: bool = True,
) -> None:
    """With more lines than the legend names, their colours form a gradient."""
    import matplotlib

    with figure_for(path, (9, 5.5)) as figure:
        axes = figure.subplots()
        handles = []
        for i, (_, values) in enumerate(lines):
            logs = [math.nan if value is None or value.log10 is None else value.log10 for value in values]
            colour = matplotlib.colormaps["viridis"](i / len(lines)) if len(lines) > most_named else f"C{i}"
            marker = _MARKERS[i % len(_MARKERS)] if len(values) <= 100 or not are_norms else None
            style = "solid" if are_norms else "none"
            handles += axes.plot(logs, color=colour, linestyle=style, marker=marker, markersize=4, fillstyle="none")
        assumed = ", graph assumed" if any(report.assumption for report in reports) else ""
        axes.set_title(f"{title} ({exponents(reports[0].options)}{assumed})" if are_norms else title)
        name_ticks(axes, ticks)
        logarithmic_ticks(axes)
        named = _spread(len(lines), most_named)
        figure.legend(
            [handles[i] for i in named],
            [" " + short_label(lines[i][0]) for i in named],
            loc="outside right upper",
            fontsize="x-small" if len(named) > 20 else None,
        )


@contextmanager
def figure_for(path: Path, inches: tuple[float, float]) -> Iterator[Figure]:
    """A figure to draw on, which is then written whole."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # A glyph that the font lacks is drawn as a box.
        warnings.simplefilter("ignore", UserWarning)
        figure = Figure(figsize=inches, layout="constrained")
        yield figure
        picture, kind = io.BytesIO(), path.suffix.lower()[1:]
        figure.savefig(picture, format=kind, dpi=110, metadata={"Date": None} if kind == "svg" else {"Software": None})
    write_whole(path, picture.getvalue())


def name_ticks(axes: Axes, names: Sequence[str]) -> None:
    shown = _spread(len(names), _MOST_TICKS)
    axes.set_xticks(shown, [short_label(names[i]) for i in shown], rotation=45, ha="right", fontsize="small")


def _spread(count: int, most: int) -> range:
    return range(0, count, max(1, -(-count // most)))


def logarithmic_ticks(axes: Axes) -> None:
    from matplotlib.ticker import FixedLocator, MaxNLocator

    low, high = axes.get_ylim()
    if high - low > 3:
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    elif high - low > 0.7:
        decades = range(math.floor(low), math.ceil(high))
        axes.yaxis.set_major_locator(FixedLocator([d + math.log10(m) for d in decades for m in (1, 2, 5)]))
    axes.yaxis.set_major_formatter(lambda log10, _: Quantity.from_log10(log10).text(4 if high - low > 0.05 else 6))
    axes.set_ylabel("log scale (0 is not drawn)")
    axes.grid(alpha=0.3)
