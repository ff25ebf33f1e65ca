"""What `lipschitz` shows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from pathlib import Path

from netcap.lipschitz_bounds.result import Bracket, SlopeReport
from netcap.quantity import Quantity
from netcap.reporters.document import Block, Column, Paragraph, Table
from netcap.reporters.figures import figure_for, label_logs, short_label
from netcap.reporters.formats import View
from netcap.reporters.pages import cell, folded_notes, opening
from netcap.reporters.records import csv_lines, quantity_cells, with_logs

_DIGITS = 6
# Beyond so many more lies only a bound's own margin for rounding, which must not turn 1 into 1.00001.
_FURTHER_DIGITS = 4


class SlopeView(View[SlopeReport]):
    def blocks(self, result: SlopeReport) -> Iterator[Block]:
        report = result.report
        yield from opening(report)
        figures = [Column(title, numeric=True) for title in ("lower", "upper", "ratio")]
        rows = [
            [
                f"l{name}",
                _shown(each.lower, math.floor),
                _shown(each.upper, math.ceil),
                cell(each.ratio, 3),
                each.method,
            ]
            for name, each in result.slopes.items()
        ]
        yield Table([Column("norm"), *figures, Column("method")], rows)
        boxes = result.slopes["2"].boxes
        yield Paragraph(
            f"The Lipschitz constant{'' if boxes is None else ' on the box'} lies between lower, a slope that was seen "
            "between two inputs, and upper, which the method proves." + (f" Boxes bounded: {boxes:,}." if boxes else "")
        )
        yield from (Paragraph(text, "warning") for text in (*report.warnings, report.input_box_warning) if text)
        yield folded_notes(result.assumptions)

    def csv(self, result: SlopeReport) -> Iterator[str]:
        rows = (
            {"model": result.report.path, "norm": name, "method": each.method, "boxes": each.boxes}
            | dict(quantity_cells({"lower": each.lower, "upper": each.upper, "ratio": each.ratio}))
            for name, each in result.slopes.items()
        )
        boxes = [] if result.slopes["2"].boxes is None else ["boxes"]
        return csv_lines(["model", "norm", *with_logs("lower", "upper", "ratio"), "method", *boxes], rows)


def plot_brackets(result: SlopeReport, path: Path) -> None:
    """Draws how the bounds closed in as the box was split, with a panel for each norm."""
    assumed = " (graph assumed)" if result.report.assumption else ""
    with figure_for(path, 3.2, f"{short_label(result.report.path, 60)}: the slope on the box{assumed}") as figure:
        for axes, (name, bracket) in zip(figure.subplots(1, 2), result.slopes.items(), strict=True):
            boxes = [*(stage.boxes for stage in result.stages), bracket.boxes or 1]
            upper = [each.log10 for each in (*(stage.upper[name] for stage in result.stages), bracket.upper)]
            lower = [each.log10 for each in (*(stage.lower[name] for stage in result.stages), bracket.lower)]
            for label, logs in (("upper, proved", upper), ("lower, seen", lower)):
                logs = [math.nan if log is None else log for log in logs]
                axes.plot(boxes, logs, label=label, drawstyle="steps-post", marker="o", markevery=[-1])
            title = f"l{name}: {bracket_text(bracket)}"
            axes.set(title=title, xlabel="boxes bounded", xscale="log", xlim=(0.8, max(10, 1.25 * boxes[-1])))
            axes.xaxis.set_major_formatter("{x:,.0f}")
            axes.tick_params(axis="x", which="minor", labelbottom=False)
            label_logs(axes.yaxis, "Lipschitz constant")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)


def bracket_text(bracket: Bracket) -> str:
    return f"{_shown(bracket.lower, math.floor)} to {_shown(bracket.upper, math.ceil)}"


def _shown(bound: Quantity, outward: Callable[[float], int]) -> str:
    """A bound as text, rounded outward so that it still holds."""
    if bound.log10 is None:
        return cell(bound)
    last_place = math.floor(bound.log10) + 1 - _DIGITS
    digits = outward(round(10 ** (bound.log10 - last_place), _FURTHER_DIGITS))
    return cell(Quantity.from_log10(math.log10(digits) + last_place), _DIGITS)
