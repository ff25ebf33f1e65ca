"""Non-negative numbers that may lie outside the range of float64."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from numbers import Real
from typing import Any, cast

_LN_10 = math.log(10)
_LN_SMALLEST = math.log(sys.float_info.min)
_LN_LARGEST = math.log(sys.float_info.max)


def ln(value: float) -> float:
    return math.log(value) if value else -math.inf


@dataclass(frozen=True, eq=False)
class Quantity:
    """A number, held as its natural logarithm. It converts, formats and compares as a number, but is always true."""

    ln: float

    @property
    def value(self) -> float:
        """The number, stopping at the largest float or at 0."""
        if self.ln >= _LN_LARGEST:
            return sys.float_info.max
        # Twelve digits hide the rounding of the logarithm: 4, not 3.9999999999999996.
        return min(float(f"{math.exp(self.ln):.12g}"), sys.float_info.max)

    @property
    def log10(self) -> float | None:
        return None if self.ln == -math.inf else round(self.ln / _LN_10, 12) + 0.0

    @classmethod
    def from_log10(cls, log10: float | None) -> Quantity:
        return cls(-math.inf if log10 is None else log10 * _LN_10)

    def ratio_to(self, other: Quantity) -> Quantity | None:
        """0/0 is 1, and any other ratio to 0 is None."""
        if other.ln == -math.inf:
            return Quantity(0.0) if self.ln == -math.inf else None
        return Quantity(self.ln - other.ln)

    def to_dict(self) -> dict[str, float | None]:
        return {"value": self.value, "log10": self.log10}

    def text(self, digits: int = 6) -> str:
        if self.log10 is None or abs(self.log10) < 300:
            return f"{self.value:.{digits}g}"
        exponent = math.floor(self.log10)
        mantissa, carry = f"{10 ** (self.log10 - exponent):.{digits - 1}e}".split("e")
        return f"{float(mantissa):g}e{exponent + int(carry):+d}"

    def __str__(self) -> str:
        return self.text()

    def __float__(self) -> float:
        return self.value

    def __format__(self, specification: str) -> str:
        if not specification:
            return self.text()
        return format(self._number(), specification)

    def _number(self) -> float | Decimal:
        """The value as a float, or as a Decimal where it lies beyond the range of float64."""
        if self.ln == -math.inf or _LN_SMALLEST < self.ln < _LN_LARGEST:
            return self.value
        return Context(prec=12, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[]).exp(Decimal(self.ln))

    def _compared(self, holds: Callable[[Any, Any], bool], other: object) -> Any:
        if isinstance(other, Quantity):
            return holds(self.ln, other.ln)
        if not isinstance(other, Real | Decimal):
            return NotImplemented
        number = other if isinstance(other, int | Decimal) else float(other)
        # A Decimal refuses to be ordered against NaN, which is the one number that differs from itself.
        return number == number and holds(self._number(), number)

    def __eq__(self, other: object) -> bool:
        return cast(bool, self._compared(operator.eq, other))

    def __lt__(self, other: Quantity | float) -> bool:
        return cast(bool, self._compared(operator.lt, other))

    def __le__(self, other: Quantity | float) -> bool:
        return cast(bool, self._compared(operator.le, other))

    def __gt__(self, other: Quantity | float) -> bool:
        return cast(bool, self._compared(operator.gt, other))

    def __ge__(self, other: Quantity | float) -> bool:
        return cast(bool, self._compared(operator.ge, other))

    def __hash__(self) -> int:
        return hash(self._number())


def quantity_json(quantity: Quantity | None) -> dict[str, float | None] | None:
    return None if quantity is None else quantity.to_dict()
