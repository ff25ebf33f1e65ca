"""What a walk does on an edge: multiply by the signed weight, or add |w|^p times a mass."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from netcap.errors import NetcapError
from netcap.graph import threads
from netcap.graph.activations import Function
from netcap.graph.logs import ALMOST_INFINITE, log_abs, log_add, log_sum, peak
from netcap.graph.products import LargestProduct, LogProduct, Product, ScaledProduct
from netcap.graph.runs import Runs, combine
from netcap.graph.weights import Array

# Writes a part of the tensor with this index to the last array.
Convert = Callable[[int, Array, Array], object]
Reduce = Callable[[Array, int], Array]

_LN_SMALLEST_FLOAT32 = -104.0
# Less than this share of a number does not change it in float64.
_LN_NEGLIGIBLE = -40.0
_LN_SAFE_TERM = -700.0


class Operands(Protocol):
    """The tensors that one product reads."""

    @property
    def tensors(self) -> Sequence[Array]: ...

    @property
    def counts(self) -> Sequence[int]:
        """The number of columns that each tensor gives."""

    def columns(self, padding: float, convert: Convert | None = None) -> Array: ...


class Arithmetic(ABC):
    zero: float

    @abstractmethod
    def add(self, first: Array, second: Array) -> Array: ...

    @abstractmethod
    def total(self, values: Array, axis: int) -> Array: ...

    @abstractmethod
    def weigh(self, values: Array, weights: Array) -> Array:
        """What reaches the other end of edges with these weights."""

    @abstractmethod
    def product(self, operands: Operands, dtype: np.dtype[Any]) -> Product:
        """The product of weights of this type with the operands."""

    def constant(self, values: Runs) -> Runs:
        return Runs.shared(self.zero, values.shape)

    def shift(self, x: Runs, amounts: Runs) -> Runs:
        return x

    def activate(self, x: Runs, function: Function) -> Runs:
        return x

    def pooling(self) -> tuple[Reduce, float]:
        """How a max-pool joins its window, and the value that its padding has."""
        return self.total, self.zero

    @property
    def on_edges(self) -> Arithmetic:
        """Arithmetics that agree on this share one product."""
        return self


@dataclass(frozen=True)
class Linear(Arithmetic):
    """Signed weights alone, with no constants and no activations."""

    zero = 0.0

    def add(self, first: Array, second: Array) -> Array:
        return np.asarray(first + second)

    def total(self, values: Array, axis: int) -> Array:
        return np.asarray(values.sum(axis))

    def weigh(self, values: Array, weights: Array) -> Array:
        return np.asarray(values * weights)

    def product(self, operands: Operands, dtype: np.dtype[Any]) -> Product:
        return Product(operands.columns(0.0))


@dataclass(frozen=True)
class Values(Linear):
    """The network's own function."""

    def constant(self, values: Runs) -> Runs:
        return values

    def shift(self, x: Runs, amounts: Runs) -> Runs:
        return combine(np.add, x, amounts)

    def activate(self, x: Runs, function: Function) -> Runs:
        return combine(lambda values, _: function(values), x, Runs.shared(function.alpha, x.shape))

    def pooling(self) -> tuple[Reduce, float]:
        return np.max, -math.inf


@dataclass(frozen=True)
class Biases(Linear):
    """What the constants alone bring to each unit."""

    def constant(self, values: Runs) -> Runs:
        # Padding with -inf only tells a max-pool to look elsewhere.
        return values.holding(np.where(np.isfinite(values.values), values.values, 0.0))

    def shift(self, x: Runs, amounts: Runs) -> Runs:
        return combine(np.add, x, amounts)

    def weigh(self, values: Array, weights: Array) -> Array:
        result = super().weigh(values, weights)
        if ((result == 0) & (values != 0) & (weights != 0)).any():
            raise NetcapError("a bias is too small for float64", "Check the constants that scale it.")
        return result

    def pooling(self) -> tuple[Reduce, float]:
        return lambda values, axis: 0.0 * values.sum(axis), 0.0


@dataclass(frozen=True)
class Masses(Arithmetic):
    """Sums of |w|^p, or maxima of |w| at p = ∞, held as logarithms."""

    p: float
    pools_take_largest: bool = False
    zero = -math.inf

    @property
    def takes_largest(self) -> bool:
        return self.p >= ALMOST_INFINITE

    @property
    def power(self) -> float:
        """A mass is a norm to this power."""
        return 1.0 if self.takes_largest else self.p

    @property
    def on_edges(self) -> Arithmetic:
        return Masses(self.p)

    def add(self, first: Array, second: Array) -> Array:
        if second.max() < first.min() + _LN_NEGLIGIBLE:
            return np.broadcast_arrays(first, second)[0]
        return threads.entrywise(np.maximum if self.takes_largest else log_add, first, second)

    def total(self, values: Array, axis: int) -> Array:
        return np.asarray(values.max(axis)) if self.takes_largest else log_sum(values, axis)

    def weigh(self, values: Array, weights: Array) -> Array:
        return np.asarray(values + self.power * log_abs(weights))

    def pooling(self) -> tuple[Reduce, float]:
        return (np.max, self.zero) if self.pools_take_largest else super().pooling()

    def product(self, operands: Operands, dtype: np.dtype[Any]) -> Product:
        if self.takes_largest:
            return LargestProduct(operands.columns(self.zero))
        peaks = [peak(tensor).item() for tensor in operands.tensors]
        spread = max(largest - _least_finite(tensor) for tensor, largest in zip(operands.tensors, peaks, strict=True))
        if dtype.itemsize > 4 or self.p * _LN_SMALLEST_FLOAT32 - spread < _LN_SAFE_TERM:
            return LogProduct(operands.columns(self.zero), self.p)
        columns = operands.columns(0.0, lambda i, logs, out: np.exp(logs - peaks[i], out=out))
        return ScaledProduct(columns, np.repeat(peaks, operands.counts), self.p)


def _least_finite(logs: Array) -> float:
    least = logs.min()
    return float(least if least > -np.inf else logs.min(initial=np.inf, where=logs > -np.inf))
