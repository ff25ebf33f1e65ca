"""Reads the dense matrices out of a graph."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np

from netcap.engine.arithmetic import Linear
from netcap.engine.runs import Runs
from netcap.errors import NetcapError
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Graph, Node
from netcap.graph.walk import walk
from netcap.layering.layers import Layering
from netcap.rewrites.affine import affine_maps
from netcap.rewrites.dense import Dense, DenseLayer, whole_layer
from netcap.weights.tensors import Array, DerivedTensor

_WIDER_THAN_FLOAT32 = ("float64", "int32", "uint32", "int64", "uint64")


def extract(layering: Layering) -> Dense:
    if obstacle := next(_obstacles(layering), None):
        raise NetcapError(
            f"rewrites take dense networks of ReLU and linear units, and this one has {obstacle}",
            "`netcap analyze` measures it as it is.",
        )
    graph = layering.graph
    index = {node: i for i, node in enumerate([*graph.inputs, *(layer.node for layer in layering.computed)])}
    maps = affine_maps(layering)
    layers = [DenseLayer(False, {}, np.zeros(node.size)) for node in graph.inputs]
    for layer in layering.computed:
        weights = {index[source]: matrix for source, matrix in maps[layer.node].weights.items()}
        layers.append(DenseLayer(layer.kind != "linear", weights, maps[layer.node].bias))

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
    outputs = [port.node for port in layering.graph.output_ports if port.node]
    moves = [move for node in outputs if node not in numbered for move in layering.segment(node)[1]]
    results = walk(moves, [Linear()], outputs, numbered)
    for node in outputs:
        ids = results[node][0].full().reshape(-1).astype(np.int64) - 1
        if ids.min() < 0:
            raise NetcapError(f"the output {node.name!r} holds padding", "Export the model without it.")
        yield ids
