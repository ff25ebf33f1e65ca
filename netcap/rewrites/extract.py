"""Reads the dense matrices out of a graph."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from netcap import limits
from netcap.engine.arithmetic import Biases, Linear
from netcap.engine.masses import LogMasses
from netcap.engine.runs import Runs
from netcap.errors import NetcapError
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Node
from netcap.graph.walk import walk
from netcap.layering.chains import probe
from netcap.layering.layers import Layering
from netcap.rewrites.dense import Dense, DenseLayer, whole_layer
from netcap.weights.tensors import Array


def extract(layering: Layering) -> Dense:
    if obstacle := next(_obstacles(layering), None):
        raise NetcapError(
            f"rewrites take dense networks of ReLU and linear units, and this one has {obstacle}",
            "`netcap analyze` measures it as it is.",
        )
    graph = layering.graph
    segments = {layer.node: layering.segment(layer.node) for layer in layering.computed}
    size = sum(node.size * source.size for node, (sources, _) in segments.items() for source in sources)
    limits.DENSE_WEIGHTS.check(size, "the network")

    index = {node: i for i, node in enumerate([*graph.inputs, *segments])}
    layers = [DenseLayer(False, {}, np.zeros(node.size)) for node in graph.inputs]
    for node, (sources, nodes) in segments.items():
        # The pass of masses is what names a tensor that is not finite.
        silent = {source: [Runs.shared(0.0, source.shape)] * 2 for source in sources}
        bias, _ = walk(nodes, [Biases(), LogMasses(1.0)], [node], silent)[node]
        weights = {index[source]: np.concatenate([*probe(source, sources, nodes)]).T for source in sources}
        layers.append(DenseLayer(layering.layers[node].kind != "linear", weights, bias.full().reshape(-1)))

    units = np.concatenate([whole_layer(i, len(layer)) for i, layer in enumerate(layers)])
    first_id = dict(zip(index, accumulate(map(len, layers), initial=0), strict=False))
    distinct: dict[tuple[int, ...], int] = {}
    ports = [distinct.setdefault(tuple(ids), len(distinct)) for ids in _output_ids(layering, first_id)]
    wide = any(port.dtype == "float64" for port in graph.output_ports)
    return Dense(layers, [units[list(ids)] for ids in distinct], ports, np.dtype(np.float64 if wide else np.float32))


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
