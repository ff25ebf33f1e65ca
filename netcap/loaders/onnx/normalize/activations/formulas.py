"""A function of one number, as a run of entrywise operators spells it out."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import product

import numpy as np

from netcap.loaders.calls import Trait
from netcap.loaders.onnx.operators.table import OPERATORS
from netcap.weights.tensors import Array

Range = tuple[Array | float, Array | float]

# Every magnitude of float32 that matters, in steps of 2 %.
_MAGNITUDES = np.exp(np.arange(math.log(1e-8), math.log(4e38), 0.02))
GRID = np.concatenate([-_MAGNITUDES[::-1], [0.0], _MAGNITUDES])
# Between two points of a fine grid, no term changes by more than this, or by this share if it is large.
_SMALL_CHANGE = 0.25
# The parts of a split, and the splits that take a step of 2 % below the spacing of float32.
_PARTS, _SPLITS = 8, 7
_MOST_POINTS = 200_000


@dataclass(frozen=True)
class TermResult:
    """The result of an earlier term, counted from 1. The function's argument is 0."""

    number: int


@dataclass(frozen=True)
class FormulaTerm:
    operator: str
    operands: tuple[TermResult | float, ...]
    # What a view does on data, if it is a rounding.
    rounding: Callable[[Array], Array] | None = field(default=None, compare=False)

    @property
    def function(self) -> Callable[..., Array]:
        function = OPERATORS[self.operator].function
        assert function is not None
        return function

    @property
    def is_readable(self) -> bool:
        """The measures are defined for it alone, so it need not be a part of an activation."""
        return self.is_affine or (self.operator not in ("Mul", "Div") and OPERATORS[self.operator].lower is not None)

    @property
    def computed(self) -> int:
        return sum(isinstance(operand, TermResult) for operand in self.operands)

    @property
    def is_affine(self) -> bool:
        """It scales or shifts one tensor, if anything."""
        if self.operator == "Div":
            return not isinstance(self.operands[1], TermResult)
        return self.computed == 1 and self.operator in ("Identity", "Neg", "Add", "Sub", "Sum", "Mul")


@dataclass(frozen=True)
class Formula:
    terms: tuple[FormulaTerm, ...]

    @property
    def operators(self) -> set[str]:
        return {term.operator for term in self.terms}

    def __call__(self, x: Array) -> Array:
        return self._results(x)[-1]

    def with_roundings(self, x: Array) -> Array:
        return self._results(x, rounded=True)[-1]

    def overflows(self, x: Array) -> Array:
        """Where an exponential leaves the range of floats and spoils the result, as it does in the file."""
        _, *results = self._results(x)
        exponentials = [values for term, values in zip(self.terms, results, strict=True) if "Exp" in term.operator]
        return np.asarray(~np.isfinite(results[-1]) & np.isinf([np.zeros(x.shape), *exponentials]).any(axis=0))

    @np.errstate(all="ignore")
    def _results(self, x: Array, rounded: bool = False) -> list[Array]:
        results = [x]
        for term in self.terms:
            operands = [results[each.number] if isinstance(each, TermResult) else each for each in term.operands]
            function: Callable[..., Array] = (rounded and term.rounding) or term.function
            results.append(np.asarray(function(*operands), np.float64))
        return results

    def fine_grid(self) -> Array | None:
        """Points so close that no step, kink or bump can hide between two of them, or None if it takes too many.

        A fixed grid would miss a narrow feature. Interval arithmetic shows between which points one could be.
        """
        points, low, high = [GRID], GRID[:-1], GRID[1:]
        for _ in range(_SPLITS):
            coarse = self._may_hide_something(low, high)
            if sum(map(len, points)) + _PARTS * coarse.sum() > _MOST_POINTS:
                return None
            ends = np.linspace(low[coarse], high[coarse], _PARTS + 1, axis=1)
            low, high = ends[:, :-1].reshape(-1), ends[:, 1:].reshape(-1)
            points.append(low)
        return np.concatenate(points)

    @np.errstate(all="ignore")
    def _may_hide_something(self, low: Array, high: Array) -> Array:
        coarse = np.zeros(low.shape, bool)
        for term, operands, (least, largest) in self._enclosures(low, high):
            coarse |= np.arcsinh(largest) - np.arcsinh(least) > _SMALL_CHANGE
            if Trait.KINKED in OPERATORS[term.operator].traits:
                for i, (start, stop) in enumerate(operands):
                    for other_start, other_stop in [(0.0, 0.0), *operands[:i]]:
                        coarse |= (start < other_stop) & (other_start < stop)
        return coarse

    def _enclosures(self, low: Array, high: Array) -> Iterator[tuple[FormulaTerm, list[Range], Range]]:
        """For each term, the ranges of its operands and of its result while x lies between low and high."""
        ranges: list[Range] = [(low, high)]
        for term in self.terms:
            operands = [ranges[each.number] if isinstance(each, TermResult) else (each, each) for each in term.operands]
            corners = [
                [start] if start is stop else [start, np.clip(0.0, start, stop), stop] for start, stop in operands
            ]
            values = [np.asarray(term.function(*corner), np.float64) for corner in product(*corners)]
            ranges.append((reduce(np.fmin, values), reduce(np.fmax, values)))
            yield term, operands, ranges[-1]
