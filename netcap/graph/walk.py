"""The one traversal. Running the network and measuring it are this walk with different arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from netcap.engine.arithmetic import Arithmetic, Values
from netcap.engine.runs import Runs
from netcap.graph.nodes import Graph, Node
from netcap.weights.tensors import Array

# Sees a node's result in each arithmetic, and returns what its consumers get.
Visit = Callable[[Node, list[Runs]], list[Runs]]
# Is told the share of the work that is done.
Progress = Callable[[float], None]


@np.errstate(all="ignore")
def walk(
    nodes: Sequence[Node],
    arithmetics: Sequence[Arithmetic],
    wanted: Collection[Node],
    given: Mapping[Node, list[Runs]] | None = None,
    visit: Visit | None = None,
) -> dict[Node, list[Runs]]:
    """The wanted nodes in each arithmetic. Any other result is freed after its last use."""
    results = dict(given or {})
    kept = set(wanted)
    nodes = list(dict.fromkeys(nodes))
    last_use = {source: node for node in nodes for source in node.inputs}
    for node in nodes:
        if node in results:
            continue
        inputs = [[results[source][lane] for source in node.inputs] for lane in range(len(arithmetics))]
        for source in node.inputs:
            if last_use[source] is node and source not in kept:
                results.pop(source, None)
        results[node] = node.operation.apply_each(arithmetics, inputs, node.shape)
        del inputs
        if visit:
            results[node] = visit(node, results[node])
    return {node: results[node] for node in wanted}


def run(graph: Graph, inputs: Sequence[Array], visit: Visit | None = None) -> list[Array]:
    """The network's outputs in float64. Every array has one more axis than its node, for the examples."""
    given = {
        node: [Runs.of(np.asarray(x, np.float64).reshape(-1, *node.shape), node.shape)]
        for node, x in zip(graph.inputs, inputs, strict=True)
    }
    examples = len(given[graph.inputs[0]][0].values)
    outputs = [port.node for port in graph.output_ports if port.node]
    results = walk(graph.nodes, [Values()], outputs, given, visit)
    return [np.broadcast_to(results[node][0].full(), (examples, *node.shape)) for node in outputs]
