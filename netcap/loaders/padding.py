"""Checks that padding with -inf, which exporters put before a max-pool, reaches nothing but that pool."""

from __future__ import annotations

import numpy as np

from netcap.engine.runs import Runs
from netcap.graph.nodes import Graph, Node
from netcap.graph.primitives import Constant, Role
from netcap.graph.walk import run
from netcap.loaders.unreadable import Unreadable


def check_infinite_padding(graph: Graph) -> None:
    constants = [node.operation for node in graph.nodes if isinstance(node.operation, Constant)]
    if not any(np.isneginf(constant.values).any() for constant in constants):
        return
    graph = graph.without_data_operations()
    infinite: set[Node] = set()
    outputs = set(graph.outputs)

    def visit(node: Node, results: list[Runs]) -> list[Runs]:
        moves = node.role in (Role.VIEW, Role.MOVE) or isinstance(node.operation, Constant)
        reads = not infinite.isdisjoint(node.inputs)
        holds = bool(np.isneginf(results[0].values).any())
        if moves and holds:
            infinite.add(node)
        if (reads and not moves and (holds or node.role is not Role.MAX_POOL)) or (
            node in infinite and node in outputs
        ):
            raise Unreadable(f"an infinite constant reaches {node.name!r}", "Only a max-pool may read -inf padding.")
        return results if moves else [Runs.shared(0.0, node.shape)]

    run(graph, [np.zeros(node.shape) for node in graph.inputs], visit)
