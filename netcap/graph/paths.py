"""Which nodes the paths of φ run through, and what φ therefore does not say of a network."""

from __future__ import annotations

from netcap.graph.nodes import Graph, Node
from netcap.graph.primitives import Role

GATES_WARNING = (
    "The network has gates, and phi is that of the network with every gate open. "
    "It does not see the weights that compute the gates; layers and drift do."
)
# Why a gated network has no bound on its slope or on its error.
HAS_GATES = "the network has gates, and its norms bound neither its slope nor what it can learn"


def nodes_on_paths(graph: Graph) -> set[Node]:
    """All but those that reach the outputs only through the sigmoid of a gate."""
    found = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node in found:
            found.update(node.inputs[:1] if node.role is Role.GATE else node.inputs)
    return found
