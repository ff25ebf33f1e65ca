"""What `lipschitz` shows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from netcap.analyzers.sensitivity.slopes import SlopeReport
from netcap.quantity import Quantity
from netcap.reporters.document import Block, Bullets, Column, Paragraph, Table
from netcap.reporters.formats import View
from netcap.reporters.pages import cell, opening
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
        yield Paragraph(
            "The Lipschitz constant lies between lower, a slope that was seen between two inputs, and upper, "
            "which the method proves."
        )
        yield from (Paragraph(text, "warning") for text in (*report.warnings, report.input_box_warning) if text)
        yield Bullets("Assumptions", result.assumptions)

    def csv(self, result: SlopeReport) -> Iterator[str]:
        rows = (
            {"model": result.report.path, "norm": name, "method": each.method}
            | dict(quantity_cells({"lower": each.lower, "upper": each.upper, "ratio": each.ratio}))
            for name, each in result.slopes.items()
        )
        return csv_lines(["model", "norm", *with_logs("lower", "upper", "ratio"), "method"], rows)


def _shown(bound: Quantity, outward: Callable[[float], int]) -> str:
    """Rounded so that it still holds."""
    if bound.log10 is None:
        return cell(bound)
    last_place = math.floor(bound.log10) + 1 - _DIGITS
    digits = outward(round(10 ** (bound.log10 - last_place), _FURTHER_DIGITS))
    return cell(Quantity.from_log10(math.log10(digits) + last_place), _DIGITS)
