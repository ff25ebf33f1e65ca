"""Runs examples through all networks of a cell at once, and bounds their margins from below."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netcap.certificates.cell.structure import nodes_to_scores
from netcap.graph.nodes import Graph, Node, Parameter
from netcap.relaxation.intervals import Intervals
from netcap.relaxation.lowering import entries_per_example
from netcap.relaxation.network import Cell, IntervalNetwork, Tensors, parameters_at
from netcap.weights.tensors import Array

# A batch reads about this many numbers, or up to the second count if it would else have very few examples.
_BATCH_ENTRIES = 2**20
_LARGEST_BATCH_ENTRIES = 2**23


class IntervalClassifier(IntervalNetwork):
    def __init__(self, graph: Graph) -> None:
        super().__init__(nodes_to_scores(graph), graph.inputs)
        entries = entries_per_example(self.nodes)
        self.batch = max(min(_BATCH_ENTRIES // entries, 2048), min(_LARGEST_BATCH_ENTRIES // entries, 16), 1)

    @np.errstate(all="ignore")
    def least_margins(self, cell: Cell, inputs: Sequence[Array], labels: Array, enough: float = 0.0) -> Array:
        """For each example, a number that no network of the cell has a margin below.

        The way back is tighter and costs more. It is spared once the result is known to be above, or below minus, a
        share `enough` of the margin at the centre.
        """
        tensors = self.forward(cell, [Intervals.of_examples(x) for x in inputs])
        scores = tensors[self.nodes[-1]]
        leads, least = _leads(scores.centre, labels), self._by_intervals(scores, labels)
        in_reach = ~(least > enough * leads.min(0)) & (leads > 0).all(0)
        nearest = np.arange(len(leads))[:, None] == leads.argmin(0)

        def tighten(pairs: Array) -> None:
            rivals, examples = np.nonzero(pairs)
            for first in range(0, len(examples), self.batch):
                some, rival = examples[first : first + self.batch], rivals[first : first + self.batch]
                weights = _lead_weights(len(scores.centre), labels[some], rival)
                bound = leads[rival, some] - self.slack(cell, _of_examples(tensors, some), weights)
                least[rival, some] = np.fmax(least[rival, some], np.where(np.isfinite(bound), bound, -np.inf))

        tighten(in_reach & nearest)
        tighten(in_reach & ~nearest & (least > -enough * leads.min(0)).all(0, where=nearest))
        return np.where(np.isfinite(least.min(0)), least.min(0), -np.inf)

    @np.errstate(all="ignore")
    def sensitivities(self, cell: Cell, inputs: Sequence[Array], labels: Array) -> dict[Parameter, Array]:
        """How fast the sum of these examples' least margins falls with the radius of each parameter."""
        tensors = self.forward(cell, [Intervals.of_examples(x) for x in inputs])
        scores = tensors[self.nodes[-1]].centre
        found = {parameter: np.zeros(intervals.centre.shape) for parameter, intervals in cell.items()}

        def visit(node: Node, x: Intervals, weights: Array) -> None:
            for name, each in self.steps[node].sensitivities(x, parameters_at(cell, node), weights).items():
                found[Parameter(node, name)] += np.nan_to_num(each, posinf=0)

        self.slack(cell, tensors, _lead_weights(len(scores), labels, _leads(scores, labels).argmin(0)), visit)
        return found

    def _by_intervals(self, scores: Intervals, labels: Array) -> Array:
        """As `_leads`, but the least that the intervals of the scores allow."""
        own = scores.radius[labels, np.arange(len(labels))] if len(scores.radius) > 1 else 0.0
        least = _leads(scores.centre, labels) - (own + scores.radius) * (1 + self.rounding)
        return np.asarray(least)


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
