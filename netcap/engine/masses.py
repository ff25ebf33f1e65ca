"""Sums of |w|^p along paths: quickly in plain float64 while they stay in its range, or at any range in logarithms."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from netcap.engine.arithmetic import Arithmetic, EdgesOnly, Operands, Reduce
from netcap.engine.logs import ALMOST_INFINITE, log_abs, log_sum
from netcap.engine.products import LargestProduct, LogProduct, PowerProduct, Product
from netcap.engine.runs import Runs
from netcap.options import Shape
from netcap.weights.tensors import Array, Tensor

_LN_SMALLEST_FLOAT32 = -104.0
_LN_SAFE_TERM = -700.0


class OutOfRange(Exception):
    """A mass may not fit plain float64, so the walk must be done in logarithms."""


@dataclass(frozen=True)
class Masses(EdgesOnly):
    """An arithmetic that sums |w|^p over paths."""

    p: float
    pools_take_largest: bool = False

    @abstractmethod
    def from_logs(self, log_norms: Array) -> Array:
        """The masses that stand for these norms."""

    @abstractmethod
    def to_logs(self, masses: Array) -> Array: ...

    def of_norms(self, log_norms: Runs) -> Runs:
        return log_norms.with_values(self.from_logs(log_norms.values))

    def norms(self, masses: Runs) -> Runs:
        """The logarithms of the norms that these masses stand for."""
        return masses.with_values(self.to_logs(masses.values))

    def uniform(self, log_norm: float, shape: Shape) -> Runs:
        return Runs.shared(self.from_logs(np.array(log_norm)) if log_norm else self._one, shape)

    @cached_property
    def _one(self) -> Array:
        return self.from_logs(np.zeros(()))

    @cached_property
    def product_sharer(self) -> Arithmetic:
        return replace(self, pools_take_largest=False) if self.pools_take_largest else self

    def pooling(self) -> tuple[Reduce, float]:
        return (np.max, self.zero) if self.pools_take_largest else super().pooling()


def _leave_range(error: str, flag: int) -> None:
    raise OutOfRange


_in_range = np.errstate(over="call", under="call", call=_leave_range)


class PlainMasses(Masses):
    """Holds masses as ordinary numbers, and raises OutOfRange before one overflows or underflows."""

    zero = 0.0

    @_in_range
    def from_logs(self, log_norms: Array) -> Array:
        if self.p >= ALMOST_INFINITE:
            raise OutOfRange
        return np.asarray(np.exp(self.p * log_norms))

    def to_logs(self, masses: Array) -> Array:
        return log_abs(masses) / self.p

    @_in_range
    def add(self, first: Array, second: Array) -> Array:
        return np.asarray(first + second)

    @_in_range
    def total(self, values: Array, axis: int) -> Array:
        return np.asarray(values.sum(axis))

    @_in_range
    def weigh(self, values: Array, weights: Array) -> Array:
        return np.asarray(values * np.abs(weights) ** self.p)

    def product(self, operands: Operands, weights: Tensor) -> Product:
        # The BLAS does not report underflow, so it is ruled out beforehand, for the smallest weight of this type.
        least = min(each.min() or each.min(initial=1.0, where=each > 0) for each in operands.tensors)
        if weights.dtype.itemsize > 4 or self.p * _LN_SMALLEST_FLOAT32 + min(math.log(least), 0) < _LN_SAFE_TERM:
            raise OutOfRange
        return PowerProduct(operands.columns(0.0), self.p)

    def check(self, product: Array, weights: Tensor) -> None:
        if not product.max() < np.inf:
            raise OutOfRange


class LogMasses(Masses):
    """Holds masses as logarithms. At p = ∞ a sum is a maximum, and a mass is the norm itself."""

    zero = -math.inf

    @property
    def _takes_largest(self) -> bool:
        return self.p >= ALMOST_INFINITE

    def from_logs(self, log_norms: Array) -> Array:
        return log_norms if self._takes_largest else self.p * log_norms

    def to_logs(self, masses: Array) -> Array:
        return masses if self._takes_largest else masses / self.p

    def add(self, first: Array, second: Array) -> Array:
        return np.asarray((np.maximum if self._takes_largest else np.logaddexp)(first, second))

    def total(self, values: Array, axis: int) -> Array:
        return np.asarray(values.max(axis)) if self._takes_largest else log_sum(values, axis)

    def weigh(self, values: Array, weights: Array) -> Array:
        return np.asarray(values + self.from_logs(log_abs(weights)))

    def product(self, operands: Operands, weights: Tensor) -> Product:
        columns = operands.columns(self.zero)
        return LargestProduct(columns, operands.parts) if self._takes_largest else LogProduct(columns, self.p)

    def check(self, product: Array, weights: Tensor) -> None:
        # Only a weight that is not finite can make a logarithm so.
        if not product.max() < np.inf:
            raise weights.not_finite()


def quickest_masses(p: float, pools_take_largest: bool = False) -> Masses:
    """Plain masses, unless the power of a single weight could already leave their range."""
    return (PlainMasses if p * _LN_SMALLEST_FLOAT32 >= _LN_SAFE_TERM else LogMasses)(p, pools_take_largest)
