"""Arithmetics: what a walk computes on edges and at units. These keep the signs; `masses` has those with |w|^p."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from netcap.engine.products import Product
from netcap.engine.runs import Runs, combine
from netcap.errors import NetcapError
from netcap.weights.tensors import Array, Tensor

Reduce = Callable[[Array, int], Array]


class Operands(Protocol):
    """The tensors that one product reads."""

    @property
    def tensors(self) -> Sequence[Array]: ...

    @property
    def parts(self) -> Sequence[slice]:
        """The outputs that belong to each arithmetic that shares the product."""

    def columns(self, padding: float) -> Array:
        """Of shape (groups, the matrix's columns, outputs)."""


class Arithmetic(ABC):
    """The rules by which a walk adds, weighs, shifts, activates and pools. None has a default."""

    @property
    @abstractmethod
    def zero(self) -> float:
        """What arrives where there is no edge."""

    @abstractmethod
    def add(self, first: Array, second: Array) -> Array: ...

    @abstractmethod
    def total(self, values: Array, axis: int) -> Array: ...

    @abstractmethod
    def weigh(self, values: Array, weights: Array) -> Array:
        """What reaches the other end of edges with these weights."""

    @abstractmethod
    def product(self, operands: Operands, weights: Tensor) -> Product: ...

    @abstractmethod
    def check(self, product: Array, weights: Tensor) -> None:
        """Raise if the result of a product cannot be used."""

    @abstractmethod
    def constant(self, values: Runs) -> Runs:
        """What constant entries, such as padding, bring."""

    @abstractmethod
    def shift(self, x: Runs, amounts: Runs) -> Runs: ...

    @abstractmethod
    def activate(self, x: Runs, function: Callable[[Runs], Runs]) -> Runs: ...

    @abstractmethod
    def pooling(self) -> tuple[Reduce, float]:
        """How a max-pool joins its window, and the value that its padding has."""

    @property
    @abstractmethod
    def product_sharer(self) -> Arithmetic:
        """Arithmetics that have the same one treat a matrix alike, so they share one product with it."""


class EdgesOnly(Arithmetic):
    """Sees the weights on the edges and nothing else: no constants, and no activations. It can also walk backward."""

    def constant(self, values: Runs) -> Runs:
        return Runs.shared(self.zero, values.shape)

    def shift(self, x: Runs, amounts: Runs) -> Runs:
        return x

    def activate(self, x: Runs, function: Callable[[Runs], Runs]) -> Runs:
        return x

    def pooling(self) -> tuple[Reduce, float]:
        return self.total, self.zero


class Signed(Arithmetic):
    """Ordinary sums and products."""

    zero = 0.0

    def add(self, first: Array, second: Array) -> Array:
        return np.asarray(first + second)

    def total(self, values: Array, axis: int) -> Array:
        return np.asarray(values.sum(axis))

    def weigh(self, values: Array, weights: Array) -> Array:
        return np.asarray(values * weights)

    def product(self, operands: Operands, weights: Tensor) -> Product:
        return Product(operands.columns(0.0))

    def check(self, product: Array, weights: Tensor) -> None:
        """Whoever reads the walk's result finds what is not finite, and can name the cause."""

    @property
    def product_sharer(self) -> Arithmetic:
        return Linear()


@dataclass(frozen=True)
class Linear(Signed, EdgesOnly):
    """The signed weights alone."""


@dataclass(frozen=True)
class Values(Signed):
    """The network's own function."""

    def constant(self, values: Runs) -> Runs:
        return values

    def shift(self, x: Runs, amounts: Runs) -> Runs:
        return combine(np.add, x, amounts)

    def activate(self, x: Runs, function: Callable[[Runs], Runs]) -> Runs:
        return function(x)

    def pooling(self) -> tuple[Reduce, float]:
        return np.max, -math.inf


@dataclass(frozen=True)
class Biases(Signed):
    """What the constants alone bring to each unit."""

    def constant(self, values: Runs) -> Runs:
        # Padding with -inf only tells a max-pool to look elsewhere.
        return values.with_values(np.where(np.isfinite(values.values), values.values, 0.0))

    def shift(self, x: Runs, amounts: Runs) -> Runs:
        return combine(np.add, x, amounts)

    def activate(self, x: Runs, function: Callable[[Runs], Runs]) -> Runs:
        """A unit's bias is what arrives before its activation."""
        return x

    def weigh(self, values: Array, weights: Array) -> Array:
        result = super().weigh(values, weights)
        if ((result == 0) & (values != 0) & (weights != 0)).any():
            raise NetcapError("a bias is too small for float64", "Check the constants that scale it.")
        return result

    def pooling(self) -> tuple[Reduce, float]:
        return lambda values, axis: 0.0 * values.sum(axis), 0.0
