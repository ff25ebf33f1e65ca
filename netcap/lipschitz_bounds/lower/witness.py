"""Turns steep points into two inputs whose slope can be checked by running the network on them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from netcap.engine.runs import Runs
from netcap.graph.nodes import Node
from netcap.graph.primitives import Activation
from netcap.lipschitz_bounds.lower.function import Norm, VectorFunction
from netcap.lipschitz_bounds.lower.region import Region
from netcap.lipschitz_bounds.lower.search import Points
from netcap.relaxation.intervals import Ends
from netcap.weights.tensors import Array

# A line starts as wide as the box, and closes in by a factor at a time until it is about as steep as its centre.
_FACTOR, _COARSE_FACTOR, _COSTLY, _CLOSEST = 4, 16, 2e8, 1e-13
_ABOUT_EQUAL = 0.99
# A pair that only float64 can confirm is taken if the others have less than this part of its slope.
_WORTH_CONFIRMING = 0.9


@dataclass(frozen=True)
class _Precision:
    """A pair counts if a run in this precision moves its outputs by only the part `tolerance` of their distance."""

    bits: int
    limits: np.finfo[Any]
    tolerance: float

    def rounded(self, x: Array) -> Array:
        """Numbers below the normal range become 0, as on many processors."""
        mantissas, exponents = np.frexp(np.where(np.abs(x) < float(self.limits.tiny), 0.0, x))
        nearest = np.ldexp(np.round(mantissas * 2.0**self.bits), exponents - self.bits)
        return np.where(np.abs(x) > float(self.limits.max), x * np.inf, nearest)

    def run(self, function: VectorFunction, x: Array) -> Array:
        random = np.random.default_rng(0)

        def visit(node: Node, results: list[Runs]) -> list[Runs]:
            values = results[0].values
            if isinstance(node.operation, Activation) and np.any(node.operation.function.curvature):
                # Runtimes compute a curved function with an absolute error, however small its value is.
                values = values + 2.0**-self.bits * random.choice([-1, 1], values.shape)
            return [results[0].with_values(self.rounded(values))]

        return function(x, visit)


_SINGLE, _DOUBLE = _Precision(23, np.finfo(np.float32), 4e-3), _Precision(44, np.finfo(np.float64), 1e-4)


@dataclass(frozen=True)
class Witness:
    """Two inputs whose slope is a lower bound on the Lipschitz constant."""

    # Two inputs and their outputs, a row each, in float64.
    pair: Array
    values: Array
    slope: float
    needs_float64: bool


def witness_near(function: VectorFunction, norm: Norm, points: Points, region: Region, whole: bool) -> Witness:
    """The steepest pair near these points. `whole` says that the model takes whole numbers."""
    usual = _steepest_pair(function, norm, points, region, np.int64 if whole else np.float32)
    if usual.slope >= _WORTH_CONFIRMING * points.slopes[0]:
        return usual
    fine = _steepest_pair(function, norm, points, region, np.float64)
    return usual if usual.slope >= _WORTH_CONFIRMING * fine.slope else fine


def _steepest_pair(function: VectorFunction, norm: Norm, points: Points, region: Region, dtype: type) -> Witness:
    precision = _DOUBLE if dtype is np.float64 else _SINGLE

    def shown_by(line: Array) -> Witness:
        """The steepest two neighbours among these inputs."""
        values = function(line)
        slopes = norm.slopes(np.diff(values, axis=0), np.diff(line, axis=0))
        two = slice(slopes.argmax(), slopes.argmax() + 2)
        has_fractions = dtype is np.int64 and bool((line % 1).any())
        return Witness(line[two], values[two], float(slopes.max()), precision is _DOUBLE or has_fractions)

    def holds(witness: Witness) -> bool:
        noise = norm.of(precision.run(function, witness.pair) - witness.values).sum()
        return bool(noise <= precision.tolerance * norm.of(np.diff(witness.values, axis=0))[0])

    first_box = region.box_around(points.x[:1])
    corners = _representable(np.vstack(first_box), first_box, dtype)
    best = Witness(corners, np.zeros((2, function.output.size)), 0.0, False)
    for x, direction, steepest in zip(points.x, points.directions, points.slopes, strict=True):
        if best.slope >= _ABOUT_EQUAL * steepest:
            break
        steeper = [best]
        box = region.box_around(x[None])
        for line in _lines(x, direction, box, dtype, _COARSE_FACTOR if function.cost > _COSTLY else _FACTOR):
            witness = shown_by(line)
            if _ABOUT_EQUAL * witness.slope > steeper[-1].slope:
                steeper.append(witness)
            if witness.slope >= _ABOUT_EQUAL * steepest:
                break
        best = next(filter(holds, reversed(steeper[1:])), best)
    if best.slope == 0 and holds(across := shown_by(corners)):
        return across
    return best


def _lines(x: Array, direction: Array, box: Ends, dtype: type, factor: int) -> Iterator[Array]:
    """Three inputs in the box, ever closer round a point. If that lies at a kink, only one side is steep."""
    radius = box.centred().radius
    reach = radius.max() * direction / (np.abs(direction).max() or 1.0)
    for _ in range(round(math.log(_CLOSEST, 1 / factor))):
        within = np.clip(reach, -radius, radius)
        centre = np.clip(x, box.low + np.abs(within), box.high - np.abs(within))
        line = _representable(np.vstack([centre - within, centre, centre + within]), box, dtype)
        if (line[0] == line[2]).all():
            return
        yield line
        reach = reach / factor


def _representable(x: Array, box: Ends, dtype: type) -> Array:
    """The nearest numbers of this type inside the box, as float64. An entry whose range holds none keeps its value."""
    x = np.clip(x, *box)
    if dtype is np.int64:
        nearest = np.clip(np.round(x), np.ceil(box.low), np.floor(box.high)) + 0.0
    else:
        nearest = x.astype(dtype)
        inward = np.where(nearest < box.low, np.inf, np.where(nearest > box.high, -np.inf, nearest))
        nearest = np.nextafter(nearest, inward.astype(dtype)).astype(np.float64)
    return np.where((box.low <= nearest) & (nearest <= box.high), nearest, x)
