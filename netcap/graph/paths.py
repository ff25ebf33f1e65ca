"""Which nodes the paths of φ run through, and what φ therefore does not say of a network."""

from __future__ import annotations

import numpy as np

from netcap.graph.nodes import Graph, Node
from netcap.graph.primitives import Activation, Role

GATES_WARNING = (
    "The network has gated units, and phi is that of the network with each of them fully open. "
    "It does not see the weights that feed their sigmoids; layers and drift do."
)
# Why a gated network has no bound on its slope or on its error.
HAS_GATES = "the network has gated units, and its norms bound neither its slope nor what it can learn"


def why_no_bound(graph: Graph) -> str | None:
    """Why the norms bound neither the slope of the network nor what it can learn, if they do not."""
    for node in graph.data_nodes:
        operation = node.measured_operation
        if isinstance(operation, Activation) and not graph.rounds:
            kind = operation.function.kind
            return f"the operators up to {node.name!r} only come close to {kind} units, and may be far steeper"
    return HAS_GATES if graph.gated else None


def why_no_proof(graph: Graph) -> str | None:
    """Why nothing can be proved of the file itself. A quantized one has bounds only as the float network."""
    quantized = "the model is quantized, so it jumps and saturates where the network as read does not"
    return quantized if graph.rounds else why_no_bound(graph)


def nodes_on_paths(graph: Graph) -> set[Node]:
    """All nodes but those that reach the outputs only through the sigmoid of a gated unit."""
    found = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node in found:
            found.update(node.inputs[:1] if node.role is Role.GATED_UNIT else node.inputs)
    return found


def offset_notes(graph: Graph) -> list[str]:
    """A note on units that are not 0 at 0. They give an output of their own, which no path counts."""
    operations = (node.measured_operation for node in nodes_on_paths(graph))
    functions = (operation.function for operation in operations if isinstance(operation, Activation))
    kinds = sorted({function.kind for function in functions if function(np.zeros(())).any()})
    note = f"The {' and '.join(kinds)} units are not 0 at 0, so phi does not bound the size of the output."
    return [note] if kinds else []
