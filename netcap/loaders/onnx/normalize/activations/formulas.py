"""Reads entrywise calls as a formula in one number, and evaluates that on points and intervals."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import product

import numpy as np

from netcap.errors import NetcapError
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.calls import MOVE_AXIS, Call
from netcap.loaders.onnx.file import OnnxFile
from netcap.loaders.onnx.known import KnownValues
from netcap.loaders.onnx.operators.activations import clip_limits
from netcap.loaders.onnx.operators.table import OPERATORS
from netcap.weights.tensors import Array, compact

Range = tuple[Array | float, Array | float]

# Every magnitude of float32 that matters, in steps of 2 %.
_MAGNITUDES = np.exp(np.arange(math.log(1e-8), math.log(4e38), 0.02))
GRID = np.concatenate([-_MAGNITUDES[::-1], [0.0], _MAGNITUDES])
# Below those, down to the least float32, in factors of 2. Small weights may put all of a layer's inputs there.
_TINY = 2.0 ** np.arange(-149, math.log2(_MAGNITUDES[0]))
# A few times the relative rounding of float64.
_NUDGE = 2.0**-49
# Between two points of a fine grid, no term changes by more than this, or by this share if it is large.
_SMALL_CHANGE = 0.25
# The parts of a split, and the splits that take a step of 2 % below the spacing of float64.
_PARTS, _SPLITS = 8, 16
_MOST_POINTS = 200_000
# How far a function with constants of float32 may be from the one that it means, as a share of its values.
TOLERANCE = 4e-6
# Like a reshape, these give only entries of their first input.
_REPEATING = ("Expand", "Tile", "CastLike")
_LARGEST_CONSTANT = 2**22
_MOST_OPERANDS = 3
# By the constants' type. A symmetric grid of 8 bits misses a constant by 1/255.
_TOLERANCES = {"float16": 2e-3, "bfloat16": 1e-2, "quantized": 1e-2}
# What a few roundings of a constant come to. In float64, that of one which was typed with ten digits.
_PRECISIONS = {"float16": 2.0**-9, "float32": 2.0**-21, "float64": 1e-10}

Operands = Sequence[str | float]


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
        """Whether the measures are defined for it alone, so it need not be a part of an activation."""
        return self.is_affine or (self.operator not in ("Mul", "Div") and OPERATORS[self.operator].lower is not None)

    @property
    def computed(self) -> int:
        return sum(isinstance(operand, TermResult) for operand in self.operands)

    @property
    def is_affine(self) -> bool:
        """Whether it does no more than scale or shift one tensor."""
        if self.operator == "Div":
            return not isinstance(self.operands[1], TermResult)
        return self.computed == 1 and self.operator in ("Identity", "Neg", "Add", "Sub", "Sum", "Mul")


@dataclass(frozen=True)
class Formula:
    terms: tuple[FormulaTerm, ...]

    @property
    def operators(self) -> set[str]:
        return {term.operator for term in self.terms}

    @property
    def rounds(self) -> bool:
        return any(term.rounding for term in self.terms)

    def __call__(self, x: Array) -> Array:
        return self._results(x)[-1]

    def with_roundings(self, x: Array) -> Array:
        return self._results(x, rounded=True)[-1]

    def overflows(self, x: Array) -> Array:
        """Where an exponential leaves the range of floats and spoils the result, as it does in the file."""
        _, *results = self._results(x)
        exponentials = [values for term, values in zip(self.terms, results, strict=True) if "Exp" in term.operator]
        return np.asarray(~np.isfinite(results[-1]) & np.isinf([np.zeros(x.shape), *exponentials]).any(axis=0))

    def range_below(self, largest: float) -> tuple[float, float]:
        """The inputs around 0 whose results are not spoiled if each term above `largest` overflows."""
        spoiled = GRID[~np.isfinite(self._results(GRID, largest=largest)[-1])]
        return spoiled[spoiled < 0].max(initial=-math.inf), spoiled[spoiled > 0].min(initial=math.inf)

    @np.errstate(all="ignore")
    def noise(self, x: Array) -> Array:
        """How far the rounding of float64 may move the result, which is far where terms cancel, as in exp(x) - 1."""
        exact, total = self(x), np.zeros(x.shape)
        for term, factor in product(self.terms, (1 - _NUDGE, 1 + _NUDGE)):
            if term.operator != "Identity":
                total += np.nan_to_num(np.abs(self._results(x, nudge=(term, factor))[-1] - exact), posinf=0.0)
        return total

    @np.errstate(all="ignore")
    def _results(
        self, x: Array, rounded: bool = False, nudge: tuple[FormulaTerm, float] | None = None, largest: float = math.inf
    ) -> list[Array]:
        results = [x]
        for term in self.terms:
            operands = [results[each.number] if isinstance(each, TermResult) else each for each in term.operands]
            function: Callable[..., Array] = (rounded and term.rounding) or term.function
            values = np.asarray(function(*operands), np.float64)
            if largest < math.inf:
                values = np.where(np.abs(values) > largest, values * math.inf, values)
            results.append(values * nudge[1] if nudge and nudge[0] is term else values)
        return results

    def fine_grid(self) -> Array | None:
        """Rising points, so close that no step, kink or bump can hide between two of them, or None if too many.

        A fixed grid would miss a narrow feature. Interval arithmetic shows between which points one could be.
        """
        # A comparison may single out the very number that it compares with.
        constants = np.array([each for term in self.terms for each in term.operands if isinstance(each, float)])
        further = np.concatenate([_TINY, constants[np.abs(constants) < GRID[-1]]])
        grid = np.unique(np.concatenate([GRID, further, -further]))
        points, low, high = [grid], grid[:-1], grid[1:]
        for _ in range(_SPLITS):
            coarse = self._may_hide_something(low, high)
            if sum(map(len, points)) + _PARTS * coarse.sum() > _MOST_POINTS:
                return None
            ends = np.linspace(low[coarse], high[coarse], _PARTS + 1, axis=1)
            low, high = ends[:, :-1].reshape(-1), ends[:, 1:].reshape(-1)
            points.append(low)
        return np.unique(np.concatenate(points))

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


class TermReader:
    """Reads calls as terms of a formula, with each constant as one number."""

    def __init__(self, file: OnnxFile, known: KnownValues, computed: Collection[str]) -> None:
        self._file, self._known, self._computed = file, known, computed
        self._operands: dict[Call, Operands | None] = {}
        self._types: dict[Call, set[str]] = defaultdict(set)

    def sources(self, call: Call) -> list[str] | None:
        """The computed operands, or None if the call can be no part of an activation."""
        if call not in self._operands:
            try:
                self._operands[call] = self._read(call)
            except NetcapError:
                self._operands[call] = None
        operands = self._operands[call]
        return [each for each in operands if isinstance(each, str)] if operands else None

    def formula(self, root: str, calls: Sequence[Call]) -> Formula:
        results = {name: TermResult(number) for number, name in enumerate([root, *(call.outputs[0] for call in calls)])}
        terms = []
        for call in calls:
            operands = tuple(results[each] if isinstance(each, str) else each for each in self._operands[call] or ())
            if call.is_view:
                terms.append(
                    FormulaTerm("Identity", operands, call.settings["rounding"].compute if call.is_rounding else None)
                )
            elif call.name == "Equal":
                # Of a tensor with itself, which is how JAX tests for NaN.
                terms.append(FormulaTerm("GreaterOrEqual", (operands[0], -math.inf)))
            else:
                terms.append(FormulaTerm(call.operator, operands))
        return Formula(tuple(terms))

    def tolerance(self, calls: Sequence[Call]) -> float:
        """How far these calls may be from the function that they mean, given their coarsest constant."""
        return max((_TOLERANCES.get(name, 0.0) for call in calls for name in self._types[call]), default=0) or TOLERANCE

    def precision(self, calls: Sequence[Call]) -> float:
        """The relative error that rounding their constants explains. An attribute is a float32."""
        usual = _PRECISIONS["float32"]
        return max((_PRECISIONS.get(name, usual) for call in calls for name in self._types[call]), default=usual)

    def _read(self, call: Call) -> Operands | None:
        compares_itself = call.name == "Equal" and len(set(call.inputs)) == 1
        is_term = (
            call.is_view or compares_itself or (Trait.IN_FORMULAS in call.traits and "axis" not in call.attributes)
        )
        if not is_term or call.operator == MOVE_AXIS or len(call.writes) != 1 or len(call.inputs) > _MOST_OPERANDS:
            return None
        call.schema()
        if call.is_view:
            may_drop_out = call.name == "Dropout" and len(call.inputs) > 2 and self._number(call.inputs[2], call) != 0
            return call.inputs[:1] if call.inputs[0] in self._computed and not may_drop_out else None
        given = {name: name if name in self._computed else self._number(name, call) for name in call.reads}
        numbers = {name: each for name, each in given.items() if isinstance(each, float)}
        computed = given.keys() - numbers.keys()
        if None in given.values() or not computed or (call.name == "Pow" and not numbers):
            return None
        attributes = call.values()
        if call.name == "Clip":
            if computed.intersection(call.inputs[1:]):
                return None
            _, low, high, *_ = (*call.inputs, "", "")
            limits = clip_limits(numbers.get(low, attributes.get("min")), numbers.get(high, attributes.get("max")))
            return [call.inputs[0], *limits]
        further = [attributes.get(name, default) for name, default in call.record.operand_attributes.items()]
        return [*(numbers.get(name, name) for name in call.inputs), *further]

    def _number(self, name: str, reader: Call) -> float | None:
        """The value that all entries of a constant have. Its shape may depend on an input's."""
        was_cast = False
        while (tensor := self._known.if_foldable(name)) is None:
            writer = self._known.writer(name)
            if writer and writer.name == "ConstantOfShape":
                if not writer.attributes:
                    return 0.0
                writer.schema()
                tensor = self._file.tensor(writer.attributes["value"].t, name)
                break
            if not writer or not (Trait.RESHAPE in writer.traits or writer.name in _REPEATING):
                return None
            # The last cast is to the reader's own type. An earlier one may be to integers.
            if writer.name == "CastLike" and was_cast:
                return None
            name, was_cast = writer.inputs[0], was_cast or writer.name == "CastLike"
        if not 0 < tensor.size <= _LARGEST_CONSTANT or tensor.dtype.kind in "OUSc":
            return None
        values = compact(tensor.whole()).astype(np.float64)
        if not (values == values.flat[0]).all():
            return None
        is_quantized = (writer := self._known.writer(name)) and writer.name == "DequantizeLinear"
        self._types[reader].add("quantized" if is_quantized else tensor.dtype.name)
        return float(values.flat[0])
