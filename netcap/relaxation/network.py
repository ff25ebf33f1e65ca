"""Runs examples through all networks of a cell at once, and bounds their margins from below."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from netcap.graph.columns import Imputer
from netcap.graph.nodes import Graph, Node, Parameter
from netcap.graph.primitives import Input
from netcap.relaxation.intervals import WIDENING, Intervals
from netcap.relaxation.lowering import entries_per_example, step_of
from netcap.relaxation.parameters import has_intervals, nodes_to_scores
from netcap.relaxation.steps import Own, dot
from netcap.weights.tensors import Array

Cell = Mapping[Parameter, Intervals]
Tensors = dict[Node, Intervals]

_ROUNDING = 2.0**-52
# The error of an activation, or of a short formula, is at most that of a sum of this many terms.
_FEWEST_TERMS = 64
# Added to each radius and to each weight on the way back, it covers numbers that are too small for float64.
_UNDERFLOW = 2.0**-500
# No step turns smaller numbers than this into NaN.
_NEAR_OVERFLOW = 1e200
# A batch reads about this many numbers, or up to the second count if it would else have very few examples.
_BATCH_ENTRIES = 2**20
_LARGEST_BATCH_ENTRIES = 2**23


class IntervalNetwork:
    def __init__(self, graph: Graph) -> None:
        self.inputs, self.nodes = graph.inputs, nodes_to_scores(graph)
        self.steps = {node: step_of(node) for node in self.nodes if not isinstance(node.operation, Input)}
        self._imputes = any(isinstance(node.operation, Imputer) for node in self.nodes)
        entries = entries_per_example(self.nodes)
        self.batch = max(min(_BATCH_ENTRIES // entries, 2048), min(_LARGEST_BATCH_ENTRIES // entries, 16), 1)
        # A sum of n terms errs by at most n roundings of their sizes, and those are at most a radius over WIDENING.
        terms = _FEWEST_TERMS + max((step.terms for step in self.steps.values()), default=0)
        self._slack = (terms + sum(len(node.inputs) for node in self.nodes)) * _ROUNDING / WIDENING

    @np.errstate(all="ignore")
    def forward(self, cell: Cell, inputs: Sequence[Array]) -> Tensors:
        """For each node, intervals that hold its values in every network of the cell. NaN is any value."""
        examples = len(inputs[0])
        tensors = {}
        for node, x in zip(self.inputs, inputs, strict=True):
            centre = np.ascontiguousarray(x.reshape(examples, -1).T, np.float64)
            tensors[node] = Intervals(centre, np.zeros(centre.shape))
        for node, step in self.steps.items():
            centre, radius = step.forward(_stacked(tensors, node, examples), _own(cell, node))
            if step.rounds:
                radius = radius * (1 + self._slack) + (WIDENING * np.abs(centre) + _UNDERFLOW)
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

    @np.errstate(all="ignore")
    def least_margins(self, cell: Cell, inputs: Sequence[Array], labels: Array, enough: float = 0.0) -> Array:
        """For each example, a number that no network of the cell has a margin below.

        The way back is tighter and costs more. It is spared once the result is known to be above, or below minus, a
        share `enough` of the margin at the centre.
        """
        tensors = self.forward(cell, inputs)
        scores = tensors[self.nodes[-1]]
        leads, least = _leads(scores.centre, labels), self._by_intervals(scores, labels)
        in_reach = ~(least > enough * leads.min(0)) & (leads > 0).all(0)
        nearest = np.arange(len(leads))[:, None] == leads.argmin(0)

        def tighten(pairs: Array) -> None:
            rivals, examples = np.nonzero(pairs)
            for first in range(0, len(examples), self.batch):
                some, rival = examples[first : first + self.batch], rivals[first : first + self.batch]
                weights = _lead_weights(len(scores.centre), labels[some], rival)
                bound = leads[rival, some] - self._loss(cell, _of_examples(tensors, some), weights)
                least[rival, some] = np.fmax(least[rival, some], np.where(np.isfinite(bound), bound, -np.inf))

        tighten(in_reach & nearest)
        tighten(in_reach & ~nearest & (least > -enough * leads.min(0)).all(0, where=nearest))
        return np.where(np.isfinite(least.min(0)), least.min(0), -np.inf)

    @np.errstate(all="ignore")
    def sensitivities(self, cell: Cell, inputs: Sequence[Array], labels: Array) -> dict[Parameter, Array]:
        """How fast the sum of these examples' least margins falls with the radius of each parameter."""
        tensors = self.forward(cell, inputs)
        scores = tensors[self.nodes[-1]].centre
        found = {parameter: np.zeros(intervals.centre.shape) for parameter, intervals in cell.items()}

        def visit(node: Node, x: Intervals, weights: Array) -> None:
            for name, each in self.steps[node].sensitivities(x, _own(cell, node), weights).items():
                found[Parameter(node, name)] += np.nan_to_num(each, posinf=0)

        self._loss(cell, tensors, _lead_weights(len(scores), labels, _leads(scores, labels).argmin(0)), visit)
        return found

    def _by_intervals(self, scores: Intervals, labels: Array) -> Array:
        """As `_leads`, but the least that the intervals of the scores allow."""
        own = scores.radius[labels, np.arange(len(labels))] if len(scores.radius) > 1 else 0.0
        least = _leads(scores.centre, labels) - (own + scores.radius) * (1 + self._slack)
        return np.asarray(least)

    def _loss(
        self,
        cell: Cell,
        tensors: Tensors,
        weights: Array,
        visit: Callable[[Node, Intervals, Array], None] | None = None,
    ) -> Array:
        """By how much the scores' sum with these weights can fall below its value at their centres."""
        examples = weights.shape[1]
        arriving, total = {self.nodes[-1]: weights}, np.zeros(examples)
        for node, step in reversed(self.steps.items()):
            if node not in arriving:
                continue
            weights, x, y = arriving.pop(node), _stacked(tensors, node, examples), tensors[node]
            if visit:
                visit(node, x, weights)
            onward, loss = step.backward(x, y, _own(cell, node), weights)
            total += loss + dot(self._slack * np.abs(weights) + _UNDERFLOW, y.radius)
            if onward is not None:
                parts = np.split(onward, np.cumsum([source.size for source in node.inputs])[:-1])
                for source, part in zip(node.inputs, parts, strict=True):
                    arriving[source] = arriving[source] + part if source in arriving else part
        return total


def _own(cell: Cell, node: Node) -> Own:
    return {name: cell[Parameter(node, name)] for name in node.operation.parameters} if has_intervals(node) else {}


def _stacked(tensors: Tensors, node: Node, examples: int) -> Intervals:
    parts = [tensors[source] for source in node.inputs] or [Intervals(*np.zeros((2, 0, examples)))]
    return parts[0] if len(parts) == 1 else Intervals(*map(np.concatenate, zip(*parts, strict=True)))


def _of_examples(tensors: Tensors, examples: Array) -> Tensors:
    return {node: Intervals(*(each.take(examples, 1) for each in tensor)) for node, tensor in tensors.items()}


def _leads(scores: Array, labels: Array) -> Array:
    """For each rival and each example, how far the own class is ahead. It is infinitely far ahead of itself."""
    if len(scores) == 1:
        return np.asarray(scores * (2 * labels - 1))
    own = np.arange(len(scores))[:, None] == labels
    return np.where(own, np.inf, scores[labels, np.arange(len(labels))] - scores)


def _lead_weights(outputs: int, labels: Array, rivals: Array) -> Array:
    """The weights of the scores in each example's lead over one rival."""
    if outputs == 1:
        return np.asarray(2.0 * labels - 1)[None]
    classes = np.arange(outputs)[:, None]
    return np.asarray((classes == labels).astype(np.float64) - (classes == rivals))
