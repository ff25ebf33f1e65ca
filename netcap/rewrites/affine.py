"""Finds the matrices and the bias that give each layer's input from the layers that it reads."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from netcap import limits
from netcap.engine.arithmetic import Biases
from netcap.engine.masses import LogMasses
from netcap.engine.runs import Runs
from netcap.graph.nodes import Node
from netcap.graph.primitives import Role
from netcap.graph.walk import walk
from netcap.layering.chains import probe
from netcap.layering.layers import Layer, Layering
from netcap.weights.tensors import Array


@dataclass(frozen=True)
class AffineMap:
    # For each source, a matrix of shape (entries, the source's entries).
    weights: dict[Node, Array]
    bias: Array


def affine_maps(layering: Layering) -> dict[Node, AffineMap]:
    """For each computed layer.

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
