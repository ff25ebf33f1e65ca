"""Decides whether a network is a chain, which most bounds and rewrites ask for."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from netcap.engine.arithmetic import Linear
from netcap.engine.runs import Runs
from netcap.graph.nodes import Node
from netcap.graph.walk import walk
from netcap.layering.layers import Layering
from netcap.layering.parallel import why_parallel
from netcap.weights.tensors import Array

_PROBED_ENTRIES = 2**20


def why_not_chain(layering: Layering) -> str | None:
    if any(layer.kind == "max_pool" for layer in layering.layers.values()):
        return "it has a max-pool"
    if not layering.layered:
        return "edges or outputs skip levels"
    if len(layering.layers) > layering.depth + 1:
        return "a level holds several layers"
    for layer in layering.computed:
        (source,), nodes = layering.segment(layer.node)
        if reason := why_parallel(source, nodes):
            return reason
    return None


def probe(source: Node, others: list[Node], nodes: list[Node]) -> Iterator[Array]:
    """The signed weights from each unit of a source to the last node, as blocks of (source units, units)."""
    step = max(1, _PROBED_ENTRIES // max(node.size for node in (source, *nodes)))
    silent = {other: [Runs.shared(0.0, other.shape)] for other in others}
    for first in range(0, source.size, step):
        count = min(step, source.size - first)
        basis = Runs.of(np.eye(count, source.size, first).reshape(count, *source.shape), source.shape)
        (result,) = walk(nodes, [Linear()], nodes[-1:], silent | {source: [basis]})[nodes[-1]]
        yield np.broadcast_to(result.full().reshape(-1, nodes[-1].size), (count, nodes[-1].size))
