"""Limits that models known to be good pass with room to spare."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from netcap.errors import NetcapError, concerning, refuse_assumption
from netcap.quantity import Quantity
from netcap.report import Report

BAND_FACTOR = 1.5
# Training again may raise the error by half of itself, and by at least this much.
LEAST_ERROR_ROOM = 0.03
STANDARD_ERRORS = 3


@dataclass(frozen=True)
class Band:
    """The range of phi_with_bias among the good models, and the limits around it."""

    lowest: Quantity
    highest: Quantity
    min: Decimal
    max: Decimal


@dataclass(frozen=True)
class ErrorLimit:
    worst: float
    examples: int
    max: Decimal


@dataclass(frozen=True)
class Starter:
    reports: Sequence[Report]
    band: Band
    error: ErrorLimit | None


def starter(reports: Sequence[Report]) -> Starter:
    for report in reports:
        with concerning(report.path):
            _require_good(report)
    values = [_measure(report, "phi_with_bias") for report in reports]
    low, high, room = min(values), max(values), math.log(BAND_FACTOR)
    band = Band(low, high, _rounded(low.ln - room, ROUND_FLOOR), _rounded(high.ln + room, ROUND_CEILING))
    return Starter(reports, band, _error_limit(reports) if reports[0].examples else None)


def _require_good(report: Report) -> None:
    refuse_assumption(report.assumption, "a budget")
    if _measure(report, "phi") == 0:
        raise NetcapError("this is no good model: its phi is 0, so its outputs are constant", "Leave it out.")
    if report.examples and (error := _measure(report, "sample_error")) >= _guessing_error(report):
        raise NetcapError(
            f"this is no good model: its error on the data is {error.text(3)}, no better than guessing",
            "Leave it out, or check that x is scaled as in training, and that y numbers the classes as the model does.",
        )


def _measure(report: Report, key: str) -> Quantity:
    if (value := report.measures[key]) is None:
        raise NetcapError(f"{key} is not defined here: {report.undefined[key]}", "Mend that, or leave out --data.")
    return value


def _guessing_error(report: Report) -> float:
    return 1 - 1 / max(report.network.outputs or 2, 2)


def _error_limit(reports: Sequence[Report]) -> ErrorLimit:
    worst = max(_measure(report, "sample_error").value for report in reports)
    examples = reports[0].examples
    assert examples
    # A sample without an error is taken to have one, or chance would get no room.
    noise = math.sqrt(max(worst * (1 - worst), 1 / examples) / examples)
    limit = worst + max(worst / 2, LEAST_ERROR_ROOM) + STANDARD_ERRORS * noise
    halfway_to_guessing = (worst + max(map(_guessing_error, reports))) / 2
    return ErrorLimit(worst, examples, _rounded(math.log(min(limit, halfway_to_guessing)), ROUND_CEILING))


def _rounded(ln: float, direction: str) -> Decimal:
    """To three digits, also beyond the range of float64."""
    number = Context(prec=10, Emin=MIN_EMIN, Emax=MAX_EMAX).exp(Decimal(ln))
    return Context(prec=3, rounding=direction, Emin=MIN_EMIN, Emax=MAX_EMAX).normalize(number)
