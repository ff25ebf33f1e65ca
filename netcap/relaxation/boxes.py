"""The range of each unit's input on boxes of the network's input, by backward linear relaxation (Zhang et al. 2018).

Every tensor has a row for each entry and a column for each box. Weights on the way back have the shape
(entries, sums, boxes), since several weighted sums are bounded on each box.
docs/proofs/sensitivity.md has the proof.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from netcap.graph.activations import ActivationFunction
from netcap.graph.nodes import Graph, Node, Parameter
from netcap.relaxation.entrywise import ActivationRelaxation
from netcap.relaxation.intervals import Ends, Intervals
from netcap.relaxation.lines import enclosing_lines
from netcap.relaxation.lowering import entries_read, interval_step
from netcap.relaxation.network import FEWEST_TERMS, Tensors, hand_back, parameters_at, stacked_inputs
from netcap.relaxation.parameters import as_matrix, parameters_of
from netcap.relaxation.steps import LinearStep
from netcap.weights.tensors import Array

# For each activation's node, an interval for each unit.
ByUnit = Mapping[Node, Ends]

# No size counts as smaller than the first, and one above the second is unbounded. So underflow loses nothing.
TINY, HUGE = 1e-150, 1e100
# In multiplications of a matrix product: handling an entry of a tensor, and calling a step at all.
_COST_OF_AN_ENTRY, COST_OF_A_CALL = 25, 300_000
_ENTRIES_AT_ONCE = 2**19


class _Band(NamedTuple):
    """The two lines around an activation, as their mean and half their difference.

    With w as a weight, w · (y - y.centre) ≥ (w · slope + |w| · tilt) · (x - x.centre) + w · offset - |w| · gap.
    """

    slope: Array
    tilt: Array
    offset: Array
    gap: Array


def cost_of(node: Node) -> int:
    """The work of taking one weighted sum back through a node."""
    return node.multiplications + _COST_OF_AN_ENTRY * (node.size + entries_read(node))


class BoxNetwork:
    """A graph of linear steps and activations, with one input and one output, and with exact parameters."""

    def __init__(self, graph: Graph) -> None:
        (self.input,), (self.output,) = graph.inputs, graph.outputs
        self.steps = {node: interval_step(node) for node in graph.nodes if node is not self.input}
        self.activations = {
            node: step.function for node, step in self.steps.items() if isinstance(step, ActivationRelaxation)
        }
        cell = {parameter: _exact(parameter) for parameter in parameters_of(graph.nodes)}
        self._parameters = {node: parameters_at(cell, node) for node in self.steps}
        self._costs = {node: cost_of(node) for node in self.steps}
        self._columns = max(_ENTRIES_AT_ONCE // max(node.size + entries_read(node) for node in graph.nodes), 16)
        terms = self.input.size + sum(FEWEST_TERMS + step.terms + node.size for node, step in self.steps.items())
        # Relative to the sizes of the numbers that go into it, no result has a larger error.
        self.rounding = 2 * terms * 2.0**-52
        # The operations so far, which stand in for the time.
        self.work = 0

    def ranges(self, boxes: Ends, known: ByUnit) -> dict[Node, Ends]:
        """For each activation, where its input lies on each box. `known` holds such ranges from larger boxes."""
        count, ranges = boxes.low.shape[1], {}
        bands: dict[Node, _Band] = {}
        # For each entry, a bound on the sum of the absolute values that go into it.
        sizes = {self.input: np.maximum(np.abs(boxes.low), np.abs(boxes.high)) + TINY}
        centre, radius = boxes.centred()
        tensors = {self.input: Intervals(centre, radius + self.rounding * sizes[self.input])}
        for node, step in self.steps.items():
            x = stacked_inputs(tensors, node, count)
            if node not in self.activations:
                tensors[node] = step.forward(x, self._parameters[node])
                shift, scaled = self.absolute(node, sizes)
                sizes[node] = np.abs(shift) + scaled
                continue
            function, (source,) = self.activations[node], node.inputs
            margin = self.rounding * sizes[source]
            ends = Ends(x.centre - x.radius - margin, x.centre + x.radius + margin)
            ends = ends.within(known[node]) if known else ends
            is_open = np.less(*function.slopes_on(*ends))
            ranges[node] = ends = ends.within(self._linear_bounds(source, is_open, tensors, bands, margin))
            low, high = function.range_on(*ends)
            sizes[node] = np.maximum(np.abs(low), np.abs(high)) + TINY
            error = self.rounding * sizes[node] + function.largest_slope * margin
            tensors[node] = Intervals((low + high) / 2, (high - low) / 2 + error)
            sizes[node] += error
            bands[node] = _band(function, ends, x.centre, tensors[node], error)
        unbounded = ~np.all([(each < HUGE).all(0) for each in sizes.values()], axis=0)
        return {
            node: Ends(np.where(unbounded, -np.inf, low), np.where(unbounded, np.inf, high))
            for node, (low, high) in ranges.items()
        }

    def derivatives(self, points: Array) -> dict[Node, Ends]:
        """Each unit's slope at these inputs, as an interval of one number."""
        tensors, slopes = {self.input: Intervals(points, np.zeros(points.shape))}, {}
        for node, step in self.steps.items():
            x = stacked_inputs(tensors, node, points.shape[1])
            if function := self.activations.get(node):
                slope = function.derivative(x.centre)
                tensors[node], slopes[node] = Intervals(function(x.centre), x.radius), Ends(slope, slope)
            else:
                tensors[node] = step.forward(x, self._parameters[node])
        return slopes

    def absolute(self, node: Node, sizes: Mapping[Node, Array]) -> tuple[Array, Array]:
        """A linear step's shift, and what it makes of its inputs' sizes if each weight counts as its absolute value."""
        count = sizes[self.input].shape[1]
        # This stands for all forward passes over the node.
        self.work += 16 * (count * self._costs[node] + COST_OF_A_CALL)
        stacked = np.concatenate([np.zeros((0, count)), *(sizes[source] for source in node.inputs)])
        shift, scaled = self.steps[node].forward(Intervals(np.zeros(stacked.shape), stacked), self._parameters[node])
        return shift, scaled + TINY

    def backward(self, start: Node, weights: Array, through: Callable[[Node, Array], Array]) -> Array:
        """From weights for a node to those for the input. `through` takes them through an activation."""
        _, sums, count = weights.shape
        arriving = {start: weights}
        for node, step in reversed(self.steps.items()):
            if node not in arriving:
                continue
            self.work += sums * count * self._costs[node] + COST_OF_A_CALL
            weights = arriving.pop(node)
            if node in self.activations:
                hand_back(through(node, weights), node, arriving)
            elif node.inputs:
                assert isinstance(step, LinearStep)
                onward = step.transposed(self._parameters[node], weights.reshape(node.size, -1))
                hand_back(onward.reshape(-1, sums, count), node, arriving)
        return arriving[self.input] if arriving else np.zeros((self.input.size, sums, count))

    def selections(self, chosen: Array) -> Iterator[tuple[Array, Array]]:
        """The chosen entries of a tensor, a few at a time: their rows in each box, and weights that pick them out.

        A box with fewer chosen entries than the others fills up with entries that are not chosen.
        """
        entries, count = chosen.shape
        order = np.argsort(~chosen, axis=0, kind="stable")[: chosen.sum(0).max()]
        step = max(self._columns // count, 1)
        for first in range(0, len(order), step):
            rows = order[first : first + step]
            weights = np.zeros((entries, *rows.shape))
            np.put_along_axis(weights, rows[None], 1.0, 0)
            yield rows, weights

    def _linear_bounds(
        self, node: Node, chosen: Array, tensors: Tensors, bands: Mapping[Node, _Band], margin: Array
    ) -> Ends:
        """The ranges of the chosen entries. Any other may be unbounded."""
        below, above = np.full(chosen.shape, np.inf), np.full(chosen.shape, np.inf)
        # Before the first activation there is nothing to relax, and intervals are about as good.
        for rows, weights in self.selections(chosen) if bands else ():
            for slack, signed in ((below, weights), (above, -weights)):
                np.put_along_axis(slack, rows, self._slack(node, signed, tensors, bands), 0)
        return Ends(tensors[node].centre - below - margin, tensors[node].centre + above + margin)

    def _slack(self, node: Node, weights: Array, tensors: Tensors, bands: Mapping[Node, _Band]) -> Array:
        """By how much each weighted sum of the node's entries can fall below its value at their centres."""
        total = np.zeros(weights.shape[1:])

        def through(activation: Node, weights: Array) -> Array:
            band, sizes = bands[activation], np.abs(weights)
            total[:] += _sums(sizes, band.gap) - _sums(weights, band.offset)
            sizes *= band.tilt[:, None]
            sizes += weights * band.slope[:, None]
            return np.asarray(sizes)

        at_input = self.backward(node, weights, through)
        total += _sums(np.abs(at_input), tensors[self.input].radius)
        return np.where(np.isfinite(total), total, np.inf)


def _exact(parameter: Parameter) -> Intervals:
    values = as_matrix(parameter)
    return Intervals(values, np.zeros(values.shape))


def _band(function: ActivationFunction, ends: Ends, centre: Array, y: Intervals, error: Array) -> _Band:
    """For inputs within the ends, which are measured from `centre`."""
    x = ends.centred()
    below, above = enclosing_lines(function, x, y, function.slopes_on(*ends))
    low, high = (line.height + line.slope * (centre - x.centre) - y.centre for line in (below, above))
    slope, tilt = (below.slope + above.slope) / 2, (below.slope - above.slope) / 2
    return _Band(slope, tilt, (low + high) / 2, (high - low) / 2 + error)


def _sums(weights: Array, values: Array) -> Array:
    return np.asarray(np.einsum("esb,eb->sb", weights, values))
