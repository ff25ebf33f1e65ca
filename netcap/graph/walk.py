"""Walks a graph forward or backward. Running a network and measuring it differ only in the arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from netcap.engine.arithmetic import Arithmetic, EdgesOnly, Values
from netcap.engine.runs import Runs, combine
from netcap.graph.nodes import Graph, Node
from netcap.weights.tensors import Array

# Sees a node's result in each arithmetic, and returns what its consumers get.
Visit = Callable[[Node, list[Runs]], list[Runs]]
# Is told the share of the work that is done.
Progress = Callable[[float], None]


def no_progress(news: object) -> None:
    """The callback for a caller who does not follow the work."""


def part_of(progress: Progress, start: float, end: float) -> Progress:
    """The callback for a step that takes the whole work from the share `start` to `end`."""
    return lambda share: progress(start + (end - start) * share)


@np.errstate(all="ignore")
def walk(
    nodes: Sequence[Node],
    arithmetics: Sequence[Arithmetic],
    wanted: Collection[Node],
    given: Mapping[Node, list[Runs]] | None = None,
    visit: Visit | None = None,
) -> dict[Node, list[Runs]]:
    """Computes the wanted nodes in each arithmetic. Any other result is freed after its last use."""
    results = dict(given or {})
    kept = set(wanted)
    nodes = list(dict.fromkeys(nodes))
    last_use = {source: node for node in nodes for source in node.inputs}
    for node in nodes:
        if node in results:
            continue
        inputs = [[results[source][i] for source in node.inputs] for i in range(len(arithmetics))]
        for source in node.inputs:
            if last_use[source] is node and source not in kept:
                results.pop(source, None)
        results[node] = node.operation.apply_each(arithmetics, inputs, node.shape)
        del inputs
        if visit:
            results[node] = visit(node, results[node])
    return {node: results[node] for node in wanted}


@np.errstate(all="ignore")
def walk_backward(
    nodes: Sequence[Node],
    arithmetic: EdgesOnly,
    given: Mapping[Node, Runs],
    wanted: Collection[Node],
    visit: Callable[[Node, Runs], Runs] | None = None,
) -> dict[Node, Runs]:
    """Follows the edges against their direction, from what is given at some nodes to the wanted ones.

    `visit` sees the sum of what has come back to a node, and returns what goes on to its inputs.
    """
    arriving, kept, results = dict(given), set(wanted), {}
    for node in reversed(dict.fromkeys(nodes)):
        if node not in arriving:
            continue
        onward = visit(node, arriving.pop(node)) if visit else arriving.pop(node)
        if node in kept:
            results[node] = onward
        ways_back = node.operation.transposed([source.shape for source in node.inputs])
        for source, way_back in zip(node.inputs, ways_back, strict=True):
            (part,) = way_back.apply_each([arithmetic], [[onward]], source.shape)
            arriving[source] = combine(arithmetic.add, arriving[source], part) if source in arriving else part
    results |= arriving
    return {node: results.get(node) or Runs.shared(arithmetic.zero, node.shape) for node in wanted}


def run(graph: Graph, inputs: Sequence[Array], visit: Visit | None = None) -> list[Array]:
    """The network's outputs in float64. Every array has one more axis than its node, for the examples."""
    given = {node: [as_runs(x, node)] for node, x in zip(graph.inputs, inputs, strict=True)}
    examples = len(given[graph.inputs[0]][0].values)
    outputs = graph.presented_outputs
    results = walk(graph.nodes, [Values()], outputs, given, visit)
    return [examples_of(results[node][0], examples) for node in outputs]


def as_runs(examples: Array, node: Node) -> Runs:
    return Runs.of(np.asarray(examples, np.float64).reshape(-1, *node.shape), node.shape)


def examples_of(runs: Runs, count: int) -> Array:
    return np.broadcast_to(runs.full(), (count, *runs.shape))
