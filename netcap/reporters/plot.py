"""The plots of `analyze` and `compare`: a value for each layer or tensor, or the measures along a run."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netcap.comparison.result import ComparedReport
from netcap.errors import NetcapError
from netcap.files import check_target
from netcap.quantity import Quantity
from netcap.report import Report
from netcap.reporters import figures
from netcap.reporters.figures import ROW, figure_for, label_logs, logs_of, model_labels, name_rows, short_label
from netcap.reporters.pages import exponents, further_measures

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Each layer's or tensor's name, with its value.
Named = Iterable[tuple[str, Quantity | None]]

_PLOTTED = ("mu", "gamma", "phi", "phi_with_bias", "lipschitz")
_MARKERS = "osD^v<>ph*"
_LARGEST = 10


def require_plotting(path: Path) -> None:
    check_target(path, "--plot", list(figures.METADATA))
    try:
        import matplotlib.figure  # noqa: F401
    except ImportError:
        raise NetcapError(
            "--plot needs matplotlib, which is the extra netcap[plot]",
            "Install it with `pip install matplotlib`, or with `pip install '.[plot]'` in a clone of netcap.",
        ) from None


def plot_norms(reports: Sequence[Report], path: Path) -> None:
    first, labels = reports[0], model_labels([report.path for report in reports])
    lines: list[Named]
    if not first.options.has_graph:
        lines = [[(each.name, each.norm) for each in report.tensors or () if each.is_matrix] for report in reports]
    else:
        lines = [[(layer.name, layer.norm) for layer in report.layers] for report in reports]
        if len(reports) == 1:
            lines.append([(layer.name, layer.norm_with_bias) for layer in first.layers])
            labels = ["weights only", "with bias"]
    title = short_label(first.path, 60) if len(reports) == 1 else f"{len(reports):,} models"
    thing = "layer" if first.options.has_graph else "matrix"
    _plot_named(path, f"{title} ({_settings(reports)})", thing, "group norm", labels, lines)


def plot_comparison(reports: Sequence[ComparedReport], path: Path) -> None:
    if reports[0].options.has_graph:
        _plot_run(reports, path)
        return
    first, *labels = model_labels([report.path for report in reports])
    drifts = [report.drift.tensors if report.drift else () for report in reports[1:]]
    lines = [[(move.name, move.drift) for move in moves] for moves in drifts]
    _plot_named(path, f"Each tensor's drift from {first}", "tensor", "drift", labels, lines)


def _settings(reports: Sequence[Report]) -> str:
    return exponents(reports[0].options) + (", graph assumed" if any(each.assumption for each in reports) else "")


def _by_name(lines: Sequence[Named]) -> dict[tuple[str, int], list[Quantity | None]]:
    """A row for each name, with each line's value. Models may differ in their names, and may repeat one."""
    rows: dict[tuple[str, int], list[Quantity | None]] = {}
    for place, line in enumerate(lines):
        seen = Counter[str]()
        for name, value in line:
            seen[name] += 1
            rows.setdefault((name, seen[name]), [None] * len(lines))[place] = value
    return rows


def _plot_named(
    path: Path, title: str, thing: str, quantity: str, labels: Sequence[str], lines: Sequence[Named]
) -> None:
    """A row for each name. Where there are too many, all by their position, and below them the largest by name."""
    rows = [(name, logs_of(values)) for (name, _), values in _by_name(lines).items()]
    is_long, named = len(rows) > figures.MOST_NAMED, rows
    if is_long:
        named = sorted(rows, key=lambda row: -max((log for log in row[1] if not math.isnan(log)), default=-math.inf))
        named = named[:_LARGEST]
    height = 1.3 + ROW * len(named) + (2.6 if is_long else 0) + ROW * min(len(labels), len(_MARKERS)) / 2
    with figure_for(path, height, title) as figure:
        # Each has margins of its own, so the names do not narrow the overview.
        panels: Any = figure.subfigures(2, height_ratios=[5, 4]) if is_long else [figure]
        axes = panels[-1].subplots()
        overview = panels[0].subplots() if is_long else None
        handles: list[Any] = []
        for line in range(len(lines)):
            style = _style(line, len(lines))
            handles += axes.plot([logs[line] for _, logs in named], range(len(named)), markersize=4, **style)
            if overview:
                overview.plot(range(1, len(rows) + 1), [logs[line] for _, logs in rows], markersize=2.5, **style)
        name_rows(axes, [name for name, _ in named])
        label_logs(axes.xaxis, f"{thing}'s {quantity}")
        if overview:
            label_logs(overview.yaxis, quantity)
            overview.set_xlabel(f"{thing}, by its position in the model")
            axes.set_title(f"The {_LARGEST} largest")
        if zeros := sum(value == 0 for line in lines for _, value in line):
            figure.suptitle(f"{title}\nValues of 0 are not drawn: {zeros:,}")
        _legend(figure, handles, labels)


def _style(line: int, count: int) -> dict[str, Any]:
    """With more lines than markers, their colours form a gradient."""
    import matplotlib

    if count > len(_MARKERS):
        return {"linestyle": "none", "marker": ".", "color": matplotlib.colormaps["viridis"](line / count)}
    return {"linestyle": "none", "marker": _MARKERS[line], "color": f"C{line}", "fillstyle": "none" if line else "full"}


def _legend(figure: Figure, handles: Sequence[Any], labels: Sequence[str]) -> None:
    shown, title = list(range(len(labels))), None
    if len(labels) > len(_MARKERS):
        shown, title = (
            [round(step * (len(labels) - 1) / 5) for step in range(6)],
            "The colours follow the models' order",
        )
    # matplotlib leaves out a label that starts with an underscore.
    texts = [f" {labels[each]}" for each in shown]
    figure.legend([handles[each] for each in shown], texts, title=title, loc="outside lower center", ncols=2)


def _plot_run(reports: Sequence[Report], path: Path) -> None:
    """A panel for each measure, since no two have the same unit."""
    keys = [*_PLOTTED, *(entry.key for entry in further_measures(reports[0].options))]
    keys = [key for key in keys if any(report.measures[key] is not None for report in reports)]
    steps, meaning = _steps([report.path for report in reports])
    rows = math.ceil(len(keys) / 3)
    height = 0.5 + 2 * rows + ROW * meaning.count("\n")
    with figure_for(path, height, f"Measures of {len(reports):,} models ({_settings(reports)})") as figure:
        for place, key in enumerate(keys, 1):
            axes = figure.add_subplot(rows, 3, place)
            _draw_measure(axes, key, steps, [report.measures[key] for report in reports])
        figure.supxlabel(meaning, multialignment="left")


def _draw_measure(axes: Axes, key: str, steps: Sequence[int], values: Sequence[Quantity | None]) -> None:
    from matplotlib.ticker import MaxNLocator

    logs = [log for log in logs_of(values) if not math.isnan(log)]
    # A plain axis can show 0, as an error often is.
    is_plain = all(abs(log) < 5 for log in logs) and (0 in values or max(logs) - min(logs) < 2)
    numbers = [math.nan if value is None else value.value for value in values] if is_plain else logs_of(values)
    axes.plot(steps, numbers, marker="o", markersize=2.5, linewidth=1)
    room = (steps[-1] - steps[0]) / 20 or 1
    axes.set_xlim(steps[0] - room, steps[-1] + room)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    if is_plain:
        axes.set_ylabel(key)
        axes.ticklabel_format(axis="y", useOffset=False)
    else:
        label_logs(axes.yaxis, key)


def _steps(paths: Sequence[str]) -> tuple[Sequence[int], str]:
    """Each model's place on the horizontal axis, and what that means: the number in its name, or its position."""
    parts = [re.split(r"([0-9]{1,15})", path) for path in paths]
    if len({len(each) for each in parts}) == 1:
        differing = [place for place, texts in enumerate(zip(*parts, strict=True)) if len(set(texts)) > 1]
        if len(differing) == 1 and (place := differing[0]) % 2:
            numbers = [int(each[place]) for each in parts]
            if numbers == sorted(set(numbers)):
                return numbers, "N in " + short_label("".join([*parts[0][:place], "N", *parts[0][place + 1 :]]), 70)
    key = [f"{number}: {label}" for number, label in enumerate(model_labels(paths), 1)]
    return range(1, len(paths) + 1), "\n".join(["model", *(key if len(key) <= 12 else [*key[:2], "...", key[-1]])])
