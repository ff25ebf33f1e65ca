"""Non-negative numbers that may lie outside the range of float64."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from numbers import Real
from typing import Any, cast

_LN_10 = math.log(10)
_LN_SMALLEST = math.log(sys.float_info.min)
_LN_LARGEST = math.log(sys.float_info.max)


def ln(value: float) -> float:
    return math.log(value) if value else -math.inf


def _operators(name: str) -> tuple[Callable[[Quantity, Any], Any], Callable[[Quantity, Any], Any]]:
    """The methods for a quantity on the left and on the right of an operator."""
    return lambda own, other: _computed(name, own, other), lambda own, other: _computed(name, other, own)


class Quantity:
    """A non-negative number, held as its natural logarithm. It acts as a number, but is true even if it is 0.

    `*`, `/`, `**` and `+` give a Quantity where they can, so that nothing overflows. Anything else gives floats.
    """

    # No dataclass, since pandas would take one apart.
    def __init__(self, ln: float) -> None:
        self._ln = ln

    @property
    def ln(self) -> float:
        return self._ln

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

    def __repr__(self) -> str:
        return f"<Quantity {self.text()}>"

    def __float__(self) -> float:
        return self.value

    def __round__(self, digits: int | None = None) -> float:
        return round(_plain(self), digits)

    def __neg__(self) -> float:
        return -_plain(self)

    def __abs__(self) -> Quantity:
        return self

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("sub")
    __mul__, __rmul__ = _operators("mul")
    __truediv__, __rtruediv__ = _operators("truediv")
    __pow__, __rpow__ = _operators("pow")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        np = sys.modules["numpy"]
        if dtype is None and isinstance(self._number(), Decimal):
            # An array with one quantity beyond float64 keeps them all as objects.
            return np.fromiter([self], object).reshape(())
        return np.array(_plain(self), dtype)

    # On an array of objects, such as a column of pandas, numpy calls the method of its function's name.
    def log(self) -> float:
        return self.ln

    def log2(self) -> float:
        return self.ln / math.log(2)

    def sqrt(self) -> Quantity:
        return Quantity(self.ln / 2)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        np = sys.modules["numpy"]
        exact = _UFUNCS.get(ufunc.__name__) if method == "__call__" and not keywords else None
        if exact is None:
            return getattr(ufunc, method)(*(_plain(x) if isinstance(x, Quantity) else x for x in inputs), **keywords)
        # As Python's numbers, the entries do not hand the operation back to numpy.
        shape = np.broadcast_shapes(*map(np.shape, inputs))
        columns = [[x] * math.prod(shape) if isinstance(x, Quantity) else np.ravel(x).tolist() for x in inputs]
        results = list(map(exact, *columns))
        return np.reshape(results, shape) if shape else results[0]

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


def _plain(x: Quantity | float) -> float:
    """As a float, which is infinite beyond the range of float64."""
    return float(x._number() if isinstance(x, Quantity) else x)


def _computed(name: str, first: Any, second: Any) -> Any:
    """The result of the operator of this name: a Quantity if it can be had from the logarithms, or else a float."""
    if not all(isinstance(x, Quantity | Real) for x in (first, second)):
        return NotImplemented
    a, b = (x.ln if isinstance(x, Quantity) else ln(x) if x >= 0 else math.nan for x in (first, second))
    match name:
        case "add":
            log = a if b == -math.inf else max(a, b) + math.log1p(math.exp(-abs(a - b)))
        case "mul" | "truediv":
            log = a + b if name == "mul" else a - b
        case _:
            log = a * _plain(second) if name == "pow" else math.nan
    return Quantity(log) if log < math.inf else getattr(operator, name)(_plain(first), _plain(second))


# numpy's functions that stay exact beyond float64.
_UFUNCS: dict[str, Callable[..., Any]] = {
    "log": Quantity.log,
    "log2": Quantity.log2,
    "log10": lambda x: x.ln / _LN_10,
    "sqrt": Quantity.sqrt,
    "square": lambda x: x**2,
    "add": operator.add,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "reciprocal": lambda x: 1 / x if x != 0 else math.inf,
    "absolute": abs,
    "maximum": lambda x, y: y if y > x or y != y else x,
    "minimum": lambda x, y: y if y < x or y != y else x,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


def quantity_json(quantity: Quantity | None) -> dict[str, float | None] | None:
    return None if quantity is None else quantity.to_dict()
