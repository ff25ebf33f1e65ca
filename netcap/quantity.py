"""Non-negative numbers that may lie outside the range of float64."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass

_LN_10 = math.log(10)
_LN_LARGEST = math.log(sys.float_info.max)


def ln(value: float) -> float:
    return math.log(value) if value else -math.inf


@dataclass(frozen=True, order=True)
class Quantity:
    """A number, held as its natural logarithm."""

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


def quantity_json(quantity: Quantity | None) -> dict[str, float | None] | None:
    return None if quantity is None else quantity.to_dict()
