"""Results as JSON lines and as CSV."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from netcap.analyzers.measures import ALWAYS
from netcap.errors import NetcapError
from netcap.quantity import Quantity
from netcap.report import BOUNDS, Json, Report, error_json, number_json
from netcap.reporters.document import printable

Row = Mapping[str, Any]
AnyReport = TypeVar("AnyReport", bound=Report)

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
# A quoted cell may hold the tab and the line break.
_ALL_BUT_LAYOUT = re.compile(r"[^\t\n]+")


class Result(Protocol):
    def to_dict(self) -> Json: ...


def json_lines(results: Iterable[Result | NetcapError]) -> Iterator[str]:
    for result in results:
        yield json.dumps(error_json(result) if isinstance(result, NetcapError) else result.to_dict(), allow_nan=False)


def csv_lines(header: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    for number, row in enumerate(rows):
        if not number:
            yield _csv_line(header)
        yield _csv_line([row.get(key) for key in header])


def _as_text(cell: str) -> str:
    """Escapes a cell, so that neither a spreadsheet nor a terminal acts on it."""
    text = _ALL_BUT_LAYOUT.sub(lambda match: printable(match[0]), cell)
    return f"'{text}" if cell.startswith(_FORMULA_STARTS) else text


def _csv_line(cells: Sequence[Any]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerow(_as_text(cell) if isinstance(cell, str) else cell for cell in cells)
    return buffer.getvalue().removesuffix("\r\n")


def quantity_cells(quantities: Mapping[str, Quantity | None]) -> Row:
    present = {name: quantity for name, quantity in quantities.items() if quantity}
    return {name: each.value for name, each in present.items()} | {f"{n}_log10": e.log10 for n, e in present.items()}


def with_logs(*names: str) -> list[str]:
    return [*names, *(f"{name}_log10" for name in names)]


def error_row(error: NetcapError) -> Row:
    return {"model": error.file, "error": error.explanation}


def report_csv(
    outcomes: Iterable[AnyReport | NetcapError],
    extra: Sequence[str] = (),
    after_error: Sequence[str] = (),
    own_cells: Callable[[AnyReport], Row] = lambda report: {},
) -> Iterator[str]:
    """A row for each report, with the command's `own_cells`.

    Scripts count on the place of each column up to `error`, so any further one belongs in `after_error`.
    """

    def row(report: AnyReport) -> Row:
        exponents = {"p": number_json(report.options.p), "q": number_json(report.options.q)}
        return {"model": report.path, **exponents, **quantity_cells(report.quantities), **own_cells(report)}

    header = ["model", "p", "q", *with_logs(*ALWAYS, *BOUNDS), *extra, "error", *after_error]
    return csv_lines(header, (error_row(each) if isinstance(each, NetcapError) else row(each) for each in outcomes))
