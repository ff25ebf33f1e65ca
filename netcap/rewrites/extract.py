"""Reads the dense matrices out of a graph."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from netcap import limits
from netcap.engine.arithmetic import Biases, Linear
from netcap.engine.masses import LogMasses
from netcap.engine.runs import Runs
from netcap.errors import NetcapError
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Graph, Node
from netcap.graph.primitives import Role
from netcap.graph.walk import walk
from netcap.layering.layers import Layer, Layering
from netcap.rewrites.dense import Dense, MatrixLayer, whole_layer
from netcap.weights.tensors import Array, DerivedTensor

_PROBED_ENTRIES = 2**20
_WIDER_THAN_FLOAT32 = ("float64", "int32", "uint32", "int64", "uint64")


def dense_network(layering: Layering) -> Dense:
    if obstacle := next(_obstacles(layering), None):
        raise NetcapError(
            f"rewrites take dense networks of ReLU and linear units, and this one has {obstacle}",
            "`netcap analyze` measures it as it is.",
        )
    graph = layering.graph
    index = {node: i for i, node in enumerate([*graph.inputs, *(layer.node for layer in layering.computed)])}
    maps = affine_maps(layering)
    layers = [MatrixLayer(False, {}, np.zeros(node.size)) for node in graph.inputs]
    for layer in layering.computed:
        weights = {index[source]: matrix for source, matrix in maps[layer.node].weights.items()}
        layers.append(MatrixLayer(layer.kind != "linear", weights, maps[layer.node].bias))

    units = np.concatenate([whole_layer(i, len(layer)) for i, layer in enumerate(layers)])
    first_id = dict(zip(index, accumulate(map(len, layers), initial=0), strict=False))
    distinct: dict[tuple[int, ...], int] = {}
    ports = [distinct.setdefault(tuple(ids), len(distinct)) for ids in _output_ids(layering, first_id)]
    return Dense(layers, [units[list(ids)] for ids in distinct], ports, _precision(graph))


def _precision(graph: Graph) -> np.dtype[Any]:
    """float32, unless that cannot hold an input, an output or a stored matrix."""
    matrices = [node.operation.matrix.tensor for node in graph.nodes if isinstance(node.operation, Convolution)]
    types = {port.dtype for port in graph.ports if port.node}
    types |= {tensor.type_name for tensor in matrices if not isinstance(tensor, DerivedTensor)}
    return np.dtype(np.float32 if types.isdisjoint(_WIDER_THAN_FLOAT32) else np.float64)


def _obstacles(layering: Layering) -> Iterator[str]:
    for layer in layering.computed:
        if layer.kind != "linear" and not (layer.function and layer.function.is_relu):
            yield f"{layer.kind} units"
    for node in layering.graph.nodes:
        # A kernel that covers its whole input is a dense layer, as MATLAB writes one.
        if isinstance(node.operation, Convolution) and any(len(taps) > 1 for taps in node.operation.axes):
            yield f"a convolution at {node.name!r}"


def _output_ids(layering: Layering, first_id: dict[Node, int]) -> Iterator[Array]:
    """For each output, the unit that each entry is, found by passing the units' numbers through the moves."""
    numbered = {
        node: [Runs.of(first + 1.0 + np.arange(node.size).reshape(1, *node.shape), node.shape)]
        for node, first in first_id.items()
    }
    outputs = layering.graph.presented_outputs
    moves = [move for node in outputs if node not in numbered for move in layering.segment(node)[1]]
    results = walk(moves, [Linear()], outputs, numbered)
    for node in outputs:
        ids = results[node][0].full().reshape(-1).astype(np.int64) - 1
        if ids.min() < 0:
            raise NetcapError(f"the output {node.name!r} holds padding", "Export the model without it.")
        yield ids


@dataclass(frozen=True)
class AffineMap:
    # For each source, a matrix of shape (entries, the source's entries).
    weights: dict[Node, Array]
    bias: Array


def affine_maps(layering: Layering) -> dict[Node, AffineMap]:
    """The matrices and the bias that give each computed layer's input from the layers that it reads.

    The running sum of a residual network lies on the way to every later layer. So each sum that is read more than
    once gets a map of its own, which the later ones reuse.
    """
    sums = _shared_sums(layering)
    stops = replace(layering, layers=layering.layers | {node: Layer(node, 0) for node in sums})
    segments = {node: stops.segment(node) for node in layering.graph.nodes if node in stops.layers and node.inputs}
    _check_sizes({node: sources for node, (sources, _) in segments.items()}, sums)

    maps: dict[Node, AffineMap] = {}
    for node, (sources, nodes) in segments.items():
        zeros = {source: [Runs.shared(0.0, source.shape)] * 2 for source in sources}
        # Only the biases are needed. Masses go along because their pass refuses a NaN or infinite weight by its name.
        own_bias, _ = walk(nodes, [Biases(), LogMasses(1.0)], [node], zeros)[node]
        weights, bias = dict[Node, Array](), own_bias.full().reshape(-1)
        for source in sources:
            matrix = np.concatenate([*probe(source, sources, nodes)]).T
            parts = {source: matrix}
            if source in sums:
                parts = {layer: matrix @ below for layer, below in maps[source].weights.items()}
                bias = bias + matrix @ maps[source].bias
            weights |= {layer: weights[layer] + part if layer in weights else part for layer, part in parts.items()}
        maps[node] = AffineMap(weights, bias)
    return {node: each for node, each in maps.items() if node not in sums}


def _shared_sums(layering: Layering) -> set[Node]:
    shared = {node for node, consumers in layering.graph.consumers.items() if len(consumers) > 1}
    # What a view or a scale reads is shared if its result is.
    for node in reversed(layering.graph.nodes):
        if node in shared and node not in layering.layers and len(node.inputs) == 1:
            shared.update(node.inputs)
    return {node for node in shared if node.role is Role.SUM and node not in layering.layers}


def _check_sizes(sources_of: dict[Node, list[Node]], sums: set[Node]) -> None:
    layers_behind: dict[Node, set[Node]] = {}
    for node, sources in sources_of.items():
        layers_behind[node] = {layer for each in sources for layer in (layers_behind[each] if each in sums else [each])}
    entries = {node: node.size * sum(layer.size for layer in layers) for node, layers in layers_behind.items()}
    limits.DENSE_WEIGHTS.check(sum(count for node, count in entries.items() if node not in sums), "the network")
    limits.DENSE_WEIGHTS.check(sum(entries[node] for node in sums), "the sums of the network")
    limits.DENSE_WEIGHTS.check(max((node.size**2 for node in sums), default=0), "a sum of the network")


def probe(source: Node, others: list[Node], nodes: list[Node]) -> Iterator[Array]:
    """The signed weights from each unit of a source to the last node, as blocks of (source units, units)."""
    step = max(1, _PROBED_ENTRIES // max(node.size for node in (source, *nodes)))
    silent = {other: [Runs.shared(0.0, other.shape)] for other in others}
    for first in range(0, source.size, step):
        count = min(step, source.size - first)
        basis = Runs.of(np.eye(count, source.size, first).reshape(count, *source.shape), source.shape)
        (result,) = walk(nodes, [Linear()], nodes[-1:], silent | {source: [basis]})[nodes[-1]]
        yield np.broadcast_to(result.full().reshape(-1, nodes[-1].size), (count, nodes[-1].size))
