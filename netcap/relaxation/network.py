"""Runs intervals forward through a graph, and a linear bound back. On small networks this is quicker than a walk."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from netcap.graph.columns import Imputer
from netcap.graph.nodes import Node, Parameter
from netcap.graph.primitives import Input
from netcap.relaxation.intervals import WIDENING, Intervals
from netcap.relaxation.lowering import interval_step
from netcap.relaxation.parameters import has_intervals
from netcap.relaxation.steps import OwnIntervals, dot
from netcap.weights.tensors import Array

# An interval for each parameter. It stands for all networks within them.
Cell = Mapping[Parameter, Intervals]
Tensors = dict[Node, Intervals]

_ROUNDING = 2.0**-52
# The error of an activation, or of a short formula, is at most that of a sum of this many terms.
FEWEST_TERMS = 64
# Added to each radius and to each weight on the way back, it covers numbers that are too small for float64.
_UNDERFLOW = 2.0**-500
# No step turns smaller numbers than this into NaN.
_NEAR_OVERFLOW = 1e200


class IntervalNetwork:
    """The nodes as a flat list of steps. Every tensor has a row for each entry and a column for each example."""

    def __init__(self, nodes: Sequence[Node], inputs: Sequence[Node]) -> None:
        self.nodes, self.inputs = nodes, inputs
        self.steps = {node: interval_step(node) for node in self.nodes if not isinstance(node.operation, Input)}
        self._imputes = any(isinstance(node.operation, Imputer) for node in self.nodes)
        # A sum of n terms errs by at most n roundings of their sizes, and those are at most a radius over WIDENING.
        terms = FEWEST_TERMS + max((step.terms for step in self.steps.values()), default=0)
        self.rounding = (terms + sum(len(node.inputs) for node in self.nodes)) * _ROUNDING / WIDENING

    @np.errstate(all="ignore")
    def forward(self, cell: Cell, inputs: Sequence[Intervals]) -> Tensors:
        """For each node, intervals that hold its values for all these inputs and parameters. NaN is any value."""
        examples, tensors = inputs[0].centre.shape[1], dict(zip(self.inputs, inputs, strict=True))
        for node, step in self.steps.items():
            centre, radius = step.forward(stacked_inputs(tensors, node, examples), parameters_at(cell, node))
            if step.rounds:
                radius = radius * (1 + self.rounding) + (WIDENING * np.abs(centre) + _UNDERFLOW)
            tensors[node] = Intervals(centre, radius)
        if self._imputes:
            self._clear_gaps(tensors)
        return tensors

    def _clear_gaps(self, tensors: Tensors) -> None:
        """A gap that is filled in later gets no weight on the way back, so 0 can stand for it.

        But an overflow can end in NaN too, which an imputer would take for a gap. Such an example has no scores.
        """
        # Padding is -inf with the radius 0.
        sizes = (np.where(np.isinf(centre), 0, np.abs(centre)) + radius for centre, radius in tensors.values())
        overflows = np.any([(each > _NEAR_OVERFLOW).any(0) for each in sizes], axis=0)
        for node in self.nodes[:-1]:
            gaps = np.isnan(tensors[node].centre)
            tensors[node] = Intervals(*(np.where(gaps, 0.0, each) for each in tensors[node]))
        tensors[self.nodes[-1]] = Intervals(*(np.where(overflows, np.nan, each) for each in tensors[self.nodes[-1]]))

    def slack(
        self,
        cell: Cell,
        tensors: Tensors,
        weights: Array,
        visit: Callable[[Node, Intervals, Array], None] | None = None,
    ) -> Array:
        """By how much the last node's sum with these weights can fall below its value at the centres."""
        examples = weights.shape[1]
        arriving, total = {self.nodes[-1]: weights}, np.zeros(examples)
        for node, step in reversed(self.steps.items()):
            if node not in arriving:
                continue
            weights, x, y = arriving.pop(node), stacked_inputs(tensors, node, examples), tensors[node]
            if visit:
                visit(node, x, weights)
            onward, slack = step.backward(x, y, parameters_at(cell, node), weights)
            total += slack + dot(self.rounding * np.abs(weights) + _UNDERFLOW, y.radius)
            if onward is not None:
                hand_back(onward, node, arriving)
        for node in self.inputs:
            if node in arriving:
                total += (1 + self.rounding) * dot(np.abs(arriving[node]), tensors[node].radius)
        return total


def parameters_at(cell: Cell, node: Node) -> OwnIntervals:
    return {name: cell[Parameter(node, name)] for name in node.operation.parameters} if has_intervals(node) else {}


def hand_back(weights: Array, node: Node, arriving: dict[Node, Array]) -> None:
    """Adds the weights for a node's stacked inputs to what has arrived at each."""
    first = 0
    for source in node.inputs:
        part, first = weights[first : first + source.size], first + source.size
        arriving[source] = arriving[source] + part if source in arriving else part


def stacked_inputs(tensors: Tensors, node: Node, examples: int) -> Intervals:
    parts = [tensors[source] for source in node.inputs] or [Intervals(*np.zeros((2, 0, examples)))]
    return parts[0] if len(parts) == 1 else Intervals(*map(np.concatenate, zip(*parts, strict=True)))
