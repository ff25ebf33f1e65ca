"""Finds a graph's matrices, each with the scales that are folded into its rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netcap.engine.runs import Runs, aligned
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Graph, Node
from netcap.graph.primitives import Affine, Role, Transpose
from netcap.options import Shape
from netcap.weights.matrices import Matrix
from netcap.weights.tensors import Array, Tensor, compact


@dataclass(frozen=True, eq=False)
class ScaledMatrix:
    """A stored matrix with a scale for each row: row i is multiplied by mantissas[i] · 2^exponents[i]."""

    matrix: Matrix
    mantissas: Array
    exponents: Array

    @classmethod
    def of_stored(cls, tensor: Tensor) -> ScaledMatrix:
        """A tensor as it is stored, with its first axis as the rows."""
        rows = tensor.shape[0]
        ones, zeros = np.broadcast_to(1.0, rows), np.broadcast_to(np.int32(0), rows)
        return ScaledMatrix(Matrix(tensor, 1, rows, tensor.size // rows), ones, zeros)

    @property
    def name(self) -> str:
        return self.matrix.tensor.name

    @property
    def shape(self) -> Shape:
        return self.matrix.groups * self.matrix.rows, self.matrix.columns

    def stored(self) -> Matrix:
        """Before the scales, with the rows of all groups one below the other, and ready to be read in tiles."""
        matrix = self.matrix.opened()
        return Matrix(matrix.tensor, 1, matrix.groups * matrix.rows, matrix.columns, matrix.transposed)


@dataclass(frozen=True, eq=False)
class FoldedMatrix(ScaledMatrix):
    """The weight of one product or convolution, with the scales that alone follow it."""

    node: Node
    convolution: Convolution
    # The nodes whose scales those are.
    scalings: tuple[Node, ...]
    # A scale that alone consumes the result, but differs between the positions of a channel.
    unfolded: Node | None
    # The most matrices on a path from an input to this one, and from this one to an output.
    before: int
    after: int

    @property
    def shape(self) -> Shape:
        """(outputs, inputs of a group, *kernel), without a kernel of one entry."""
        stored, taps = self.convolution.matrix, self.convolution.kernel_taps
        kernel = [axis.positions.shape[1] for axis in self.convolution.axes] if taps > 1 else []
        return (stored.groups * stored.rows, stored.columns // taps, *kernel)


def matrices_of(graph: Graph) -> list[FoldedMatrix]:
    """The matrices from the inputs up. Parallel ones that are alike come in the order in which they are read."""
    consumers = graph.consumers
    outputs = set(graph.presented_outputs)
    only_consumer = {node: own[0] for node, own in consumers.items() if len(own) == 1 and node not in outputs}
    before = _most_matrices(graph.nodes, {node: node.inputs for node in graph.nodes})
    after = _most_matrices(graph.nodes[::-1], consumers)

    found = []
    for node in _as_read(graph):
        if not isinstance(node.operation, Convolution):
            continue
        mantissas, exponents = np.ones(node.shape[1]), np.zeros(node.shape[1], np.int32)
        scalings, unfolded = [], None
        for scaling, by_row in _scales_after(node, only_consumer):
            if by_row is None:
                unfolded = scaling
                break
            scalings.append(scaling)
            factors, powers = np.frexp(by_row)
            mantissas, carried = np.frexp(mantissas * factors)
            exponents += powers + carried
        product, place = node.operation, (before[node], after[node])
        found.append(
            FoldedMatrix(product.matrix, mantissas, exponents, node, product, tuple(scalings), unfolded, *place)
        )
    return sorted(found, key=lambda matrix: (matrix.before, matrix.shape, matrix.after))


def _as_read(graph: Graph) -> list[Node]:
    """The nodes as a walk from the outputs meets them, first inputs first. Their order in a file plays no part."""
    seen: dict[Node, None] = {}
    pending = list(graph.outputs)[::-1]
    while pending:
        if (node := pending.pop()) not in seen:
            seen[node] = None
            pending += node.inputs[::-1]
    return list(seen | dict.fromkeys(graph.nodes))


def scales_left_out(graph: Graph, matrices: Sequence[FoldedMatrix]) -> list[Node]:
    """The nodes that change the size of their input by constant factors which are in no matrix."""
    folded = {node for matrix in matrices for node in matrix.scalings}
    scales = {node: node.operation.scale for node in graph.nodes if isinstance(node.operation, Affine)}
    return [
        node
        for node, scale in scales.items()
        if scale is not None and node not in folded and (np.abs(compact(scale)) != 1).any()
    ]


def _most_matrices(nodes: Sequence[Node], neighbours: Mapping[Node, Sequence[Node]]) -> dict[Node, int]:
    """On a path that ends just before each node. A node's neighbours come before it in `nodes`."""
    most: dict[Node, int] = {}
    for node in nodes:
        most[node] = max((most[n] + isinstance(n.operation, Convolution) for n in neighbours[node]), default=0)
    return most


def _scales_after(product: Node, only_consumer: Mapping[Node, Node]) -> Iterator[tuple[Node, Array | None]]:
    """Each scale that alone consumes the result, through views and biases, with its factor for each row."""
    count = product.shape[1]
    # For each entry of the present tensor, the row that it comes from.
    rows = Runs.shared(np.arange(count).reshape(count, *(1,) * (len(product.shape) - 2)), product.shape)
    node = only_consumer.get(product)
    while node is not None and (node.role is Role.VIEW or isinstance(node.operation, Affine)):
        if isinstance(node.operation, Transpose):
            rows = rows.transposed(node.operation.order)
        elif not isinstance(node.operation, Affine):
            rows = rows.reshaped(node.shape)
        elif node.operation.scale is not None:
            yield node, _by_row(Runs.shared(node.operation.scale, node.shape), rows, count)
        node = only_consumer.get(node)


def _by_row(scale: Runs, rows: Runs, count: int) -> Array | None:
    """None unless all entries from one row get the same factor."""
    factors, positions = np.broadcast_arrays(*(each.values for each in aligned([scale, rows])))
    positions = positions.astype(np.intp)
    by_row = np.empty(count)
    by_row[positions] = factors
    return by_row if (by_row[positions] == factors).all() else None
