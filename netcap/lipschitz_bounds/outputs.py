"""Joins a graph's outputs into one vector, whose slope is bounded. A repeated output counts each time."""

from __future__ import annotations

from netcap.graph.nodes import Graph, Node, Port
from netcap.graph.primitives import Concat, Reshape, Role


def with_one_output(graph: Graph) -> Graph:
    """The same nodes, and after them those that join the outputs."""
    outputs = [port.node.behind_views for port in graph.output_ports if port.node for _ in range(port.copies)]
    if len(outputs) == 1:
        return graph
    flat = tuple(Node(node.name, Reshape(), Role.VIEW, (node,), (node.size,)) for node in outputs)
    joined = Node("outputs", Concat(0), Role.MOVE, flat, (sum(node.size for node in outputs),))
    return Graph((*graph.nodes, *flat, joined), graph.input_ports, (Port(joined.name, joined),))
