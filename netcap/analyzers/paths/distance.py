"""The distance of two networks in path space, from the inner products of their vectors Φ of path products."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np

from netcap.analyzers.paths.wiring import Edge, Orders, PathSteps, Step, pairings
from netcap.engine.arithmetic import Linear
from netcap.engine.bands import BandProduct, Bands, banded, bands_of, product_of, times, total
from netcap.engine.runs import Runs
from netcap.errors import Undefined
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Model
from netcap.graph.primitives import Operation, Stencil
from netcap.graph.walk import Progress, no_progress, part_of
from netcap.graph.windows import Taps
from netcap.quantity import Quantity
from netcap.weights.tensors import ArrayTensor

# Rounding a rescaled copy to float32, and the sums here, leave less than this. It counts as 0.
_ROUNDING = 1e-6


@np.errstate(all="ignore")
def path_distance(model: Model, first: Model, progress: Progress = no_progress) -> Quantity:
    """‖Φ − Φ⁰‖₂ / ‖Φ⁰‖₂, where Φ⁰ is that of `first`. Raises Undefined if that is 0, or the paths do not pair."""
    own, other = PathSteps(model.graph, model.graph), PathSteps(first.graph, model.graph)
    # From the most to the least that can tell parallel branches apart.
    ways = [way for hints in product((True, False), repeat=2) if (way := pairings(own, other, *hints))]
    if not ways:
        raise Undefined("the two models differ in their layers or wiring")
    likely = list(ways[0])
    size = _inner_product(other, other, {}, part_of(progress, 0, 1 / 3))
    if not size:
        raise Undefined("phi_with_bias is 0 for the model that the distance is taken from")
    squares = size + _inner_product(own, own, {}, part_of(progress, 1 / 3, 2 / 3))

    def squared_distance(orders: Orders) -> Fraction:
        return (squares - 2 * _inner_product(own, other, orders, part_of(progress, 2 / 3, 1))) / size

    least = min(map(squared_distance, likely))
    # Names can mislead. If another pairing shows a copy of the network, that one is right.
    with suppress(Undefined):
        if len(ways) > 1 and len(possible := list(ways[-1])) > len(likely):
            least = least if all(squared_distance(each) >= _ROUNDING**2 for each in possible) else Fraction()
    if least < _ROUNDING**2:
        return Quantity(-math.inf)
    return Quantity((math.log(least.numerator) - math.log(least.denominator)) / 2)


def _inner_product(first: PathSteps, second: PathSteps, orders: Orders, progress: Progress) -> Fraction:
    """The sum over the paths of the network whose every weight and bias is the product of the two networks'."""
    ends = list(zip(first.outputs, second.outputs, strict=True))
    inputs: dict[tuple[Step, Step], list[tuple[Edge, Edge]]] = {}
    uses, pending = Counter(ends), ends.copy()
    while pending:
        if (pair := pending.pop()) not in inputs:
            inputs[pair] = list(zip(*(orders.get(step, step.inputs) for step in pair), strict=True))
            sources = [(ours.source, theirs.source) for ours, theirs in inputs[pair]]
            uses.update(sources)
            pending += sources

    results: dict[tuple[Step, Step], Bands] = {}

    def arriving(ours: Edge, theirs: Edge) -> Bands:
        source = ours.source, theirs.source
        uses[source] -= 1
        x = results[source] if uses[source] else results.pop(source)
        scales = ours.scales + theirs.scales
        return times(x, product_of(scales)) if scales else x

    places = {step: place for place, step in enumerate(first.steps)}
    for done, pair in enumerate(sorted(inputs, key=lambda pair: places[pair[0]]), start=1):
        results[pair] = _result(*pair, [arriving(*edges) for edges in inputs[pair]])
        progress(done / len(inputs))
    return sum((total(results[pair]) for pair in ends), Fraction())


def _result(ours: Step, theirs: Step, inputs: Sequence[Bands]) -> Bands:
    """For each entry of a pair of steps, the sum over the paths that reach it."""
    node = ours.node
    if ours.is_sum:
        starting = product_of([ours.bias, theirs.bias]) if ours.bias and theirs.bias else {}
        return banded((band, x.reshaped(node.shape)) for term in (*inputs, starting) for band, x in term.items())
    bands, terms = sorted({band for x in inputs for band in x}), []
    sources = list(zip(inputs, (source.shape for source in node.inputs), strict=True))
    operands = [[x[k].reshaped(shape) if k in x else Runs.shared(0.0, shape) for x, shape in sources] for k in bands]
    for offset, operation in _multiplied(node.operation, theirs.node.operation):
        results = operation.apply_each([Linear()] * len(bands), operands, node.shape)
        terms += [(band + offset, result) for band, result in zip(bands, results, strict=True)]
    return banded(terms)


def _multiplied(ours: Operation, theirs: Operation) -> list[tuple[int, Operation]]:
    """The operation whose weights are the products of these two's, in bands."""
    if isinstance(ours, Stencil):
        axes = ours.axes.items()
        return [(0, Stencil({axis: x if x.weights is None else Taps(x.positions, x.weights**2) for axis, x in axes}))]
    if not (isinstance(ours, Convolution) and isinstance(theirs, Convolution)):
        return [(0, ours)]
    matrix, other = ours.matrix.opened(), theirs.matrix.opened()
    tensor = other.tensor
    if matrix.transposed != other.transposed:
        # A tile of the one is scattered all over the other.
        whole = other.whole()[0]
        tensor = ArrayTensor(tensor.name, np.ascontiguousarray(whole.T if matrix.transposed else whole))
    return [
        (i + j, Convolution(replace(matrix, tensor=BandProduct(matrix.tensor, i, tensor, j)), ours.axes))
        for i, j in product(bands_of(matrix.tensor), bands_of(tensor))
    ]
