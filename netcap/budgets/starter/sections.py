"""The pieces of a starter's file, and how its numbers are rounded."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from netcap.quantity import ln

# What a limit adds to the worst of the good models.
ROOM = 1.5


@dataclass(frozen=True)
class Section:
    """Some lines of a budget, after a comment."""

    comment: str
    entries: Mapping[str, Decimal | str | Sequence[str]] = field(default_factory=dict)


def rounded_up(log: float) -> Decimal:
    return _rounded(log, ROUND_CEILING)


def rounded_down(log: float) -> Decimal:
    return _rounded(log, ROUND_FLOOR)


def short_of(ceiling: float, limit: float, worst: float) -> Decimal:
    """The limit, but at most halfway from the worst good model to a value that must not pass."""
    halfways = (_rounded(math.log((worst + ceiling) / 2), ROUND_FLOOR, digits) for digits in (3, 9))
    return min(rounded_up(ln(limit)), next(each for each in halfways if each > worst))


def _rounded(log: float, direction: str, digits: int = 3) -> Decimal:
    """From a logarithm, so also beyond the range of float64."""
    number = Context(prec=10, Emin=MIN_EMIN, Emax=MAX_EMAX).exp(Decimal(log))
    return Context(prec=digits, rounding=direction, Emin=MIN_EMIN, Emax=MAX_EMAX).normalize(number)
