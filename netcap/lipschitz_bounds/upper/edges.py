"""The edges from one layer to another, and their matrix if it is small."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netcap.engine.arithmetic import EdgesOnly, Linear, Operands
from netcap.engine.logs import log_abs
from netcap.engine.masses import LogMasses, OutOfRange, PlainMasses
from netcap.engine.products import PowerProduct, Product
from netcap.engine.runs import Runs
from netcap.graph.nodes import Node, downstream, upstream
from netcap.graph.walk import walk, walk_backward
from netcap.lipschitz_bounds.upper.matrices import ENTRY_ERROR, rescaled, spectral_norm
from netcap.weights.tensors import Array, Tensor

# The units on the smaller side of a matrix that is written out, and in a layer that gets multipliers.
WIDEST = 1024
_MOST_ENTRIES = 2**23
_SMALLEST_PRODUCT = 1e-300


@dataclass(frozen=True)
class Edges:
    """The linear map from a tensor through these nodes to the last of them. All else that they read counts as 0."""

    source: Node
    nodes: Sequence[Node]

    @classmethod
    def between(cls, source: Node, end: Node, nodes: Sequence[Node]) -> Edges:
        """Only those of the nodes that lie on a way from the source to the end."""
        on_the_way = downstream(nodes, source) & upstream(nodes, [end])
        return cls(source, [node for node in nodes if node in on_the_way and node is not source])

    @property
    def end(self) -> Node:
        return self.nodes[-1] if self.nodes else self.source

    def forward(self, arithmetic: EdgesOnly, start: Runs) -> Runs:
        others = {each for node in self.nodes for each in node.inputs}.difference(self.nodes)
        given = {other: [Runs.shared(arithmetic.zero, other.shape)] for other in others} | {self.source: [start]}
        return walk(self.nodes, [arithmetic], [self.end], given)[self.end][0]

    def backward(self, arithmetic: EdgesOnly, start: Runs) -> Runs:
        return walk_backward(self.nodes, arithmetic, {self.end: start}, [self.source])[self.source]

    def row_sums(self) -> Array:
        """For each entry of the end, the logarithm of Σ |w| over the paths to it."""
        return np.asarray(self.forward(LogMasses(1.0), Runs.shared(0.0, self.source.shape)).full()[0])

    def column_sums(self, log_weights: Array | float) -> Array:
        """The same for each entry of the source, where each path also has the weight of its end."""
        return np.asarray(self.backward(LogMasses(1.0), Runs.shared(log_weights, self.end.shape)).full()[0])


@dataclass(frozen=True)
class Unrolled:
    """A matrix of (the end's entries, the source's entries)."""

    values: Array
    # The same with |w| on each edge. Where paths cancel, an entry's rounding error is relative to this.
    magnitudes: Array

    def norm(self, log_gains: Array) -> float:
        """The spectral norm, with each row multiplied by its gain."""
        values, scale = rescaled(self.values, log_gains[:, None])
        cancelled, lost_scale = rescaled(self.magnitudes - np.abs(self.values), log_gains[:, None])
        lost = lost_scale + log_abs(ENTRY_ERROR * np.linalg.norm(cancelled))
        return float(np.logaddexp(scale + spectral_norm(values), lost))


def unrolled(edges: Edges) -> Unrolled | None:
    """The matrix of these edges, or None if it is large or has an entry outside the range of float64."""
    smaller = min(edges.source.size, edges.end.size)
    if smaller > WIDEST or smaller * max(node.size for node in (edges.source, *edges.nodes)) > _MOST_ENTRIES:
        return None
    try:
        return Unrolled(magnitudes=_probed(edges, _Magnitudes(1.0)), values=_probed(edges, Linear()))
    except OutOfRange:
        return None


def _probed(edges: Edges, arithmetic: EdgesOnly) -> Array:
    """From the basis vectors of the smaller side."""
    forward = edges.source.size <= edges.end.size
    start, other = (edges.source, edges.end) if forward else (edges.end, edges.source)
    basis = Runs.of(np.eye(start.size).reshape(-1, *start.shape), start.shape)
    result = (edges.forward if forward else edges.backward)(arithmetic, basis)
    matrix = np.broadcast_to(result.full().reshape(-1, other.size), (start.size, other.size))
    return matrix.T if forward else matrix


class _Magnitudes(PlainMasses):
    """Sums of |w| that check the weights themselves for underflow, and so also serve weights in float64."""

    def product(self, operands: Operands, weights: Tensor) -> Product:
        least = min(map(_least_above_zero, operands.tensors))
        if least < 1 and least * _least_above_zero(np.abs(weights.whole(), dtype=np.float64)) < _SMALLEST_PRODUCT:
            raise OutOfRange
        return PowerProduct(operands.columns(0.0), 1.0)


def _least_above_zero(values: Array) -> float:
    return float(values.min(initial=math.inf, where=values > 0))
