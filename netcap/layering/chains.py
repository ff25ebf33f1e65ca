"""Decides whether a network is a chain, which most bounds and rewrites ask for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from netcap.engine.arithmetic import Linear
from netcap.engine.runs import Runs
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Node
from netcap.graph.primitives import Affine, Constant, Operation, Role, Stencil, Take
from netcap.graph.walk import walk
from netcap.graph.windows import Taps
from netcap.layering.layers import Layering
from netcap.weights.matrices import Matrix
from netcap.weights.tensors import Array, ArrayTensor

_PROBED_ENTRIES = 2**20
_MOST_PROBED_ENTRIES = 2**26


def why_not_chain(layering: Layering) -> str | None:
    if any(layer.kind == "max_pool" for layer in layering.layers.values()):
        return "it has a max-pool"
    if not layering.layered:
        return "edges or outputs skip levels"
    if len(layering.layers) > layering.depth + 1:
        return "a level holds several layers"
    for layer in layering.computed:
        (source,), nodes = layering.segment(layer.node)
        if any(map(_may_copy, nodes)) and (reason := _parallel_edges(source, nodes)):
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


def _may_copy(node: Node) -> bool:
    if isinstance(node.operation, Take):
        return bool(np.bincount(node.operation.positions).max() > 1)
    return sum(not isinstance(source.operation, Constant) for source in node.inputs) > 1


def _parallel_edges(source: Node, nodes: list[Node]) -> str | None:
    """Counts the edges between each pair of units, by giving every edge the weight 1."""
    counting = {source: source}
    for node in nodes:
        inputs = tuple(counting[each] for each in node.inputs)
        counting[node] = Node(node.name, _with_unit_weights(node.operation), Role.MOVE, inputs, node.shape)
    too_large = source.size * max(node.size for node in (source, *nodes)) > _MOST_PROBED_ENTRIES
    blocks = probe(source, [], [counting[node] for node in nodes])
    if any(counts.max() > 1 for counts in islice(blocks, 2 if too_large else None)):
        return "a unit has two edges from one source"
    return "entries are copied, and the layer is too large to rule out two edges from one source" if too_large else None


def _with_unit_weights(operation: Operation) -> Operation:
    match operation:
        case Affine():
            return Affine(None, None)
        case Stencil(axes):
            return Stencil({axis: Taps(taps.positions) for axis, taps in axes.items()})
        case Convolution(matrix):
            ones = ArrayTensor("ones", np.broadcast_to(1.0, matrix.tensor.size))
            return replace(operation, matrix=Matrix(ones, matrix.groups, matrix.rows, matrix.columns))
    return operation
