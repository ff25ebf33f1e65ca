"""The bits that describe a graph, apart from the parameters that have intervals.

Whoever reads the code knows only the model's inputs. Operators, wiring, sizes and tables are all paid for, because any
of them can hold what the sample taught: a choice of features, a pruned unit, a factor of 1 that left no node.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence

import numpy as np

from netcap.certificates.cell.codes import (
    FLAG,
    choice_bits,
    count_bits,
    integer_bits,
    integers_bits,
    natural_bits,
    reals_bits,
    texts_bits,
)
from netcap.errors import NetcapError
from netcap.graph import activations
from netcap.graph.columns import Imputer, OneHot
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Graph, Model, Node
from netcap.graph.primitives import (
    Activation,
    Affine,
    Concat,
    Constant,
    Input,
    Maximum,
    MaxPool,
    Operation,
    Reshape,
    Stencil,
    Sum,
    Take,
    Transpose,
)
from netcap.graph.windows import PADDING, Taps
from netcap.options import Shape
from netcap.relaxation.parameters import entrywise_values, has_intervals
from netcap.weights.tensors import Array

# The operations that have a code. A subclass of a member is no member.
OPERATIONS: tuple[type[Operation], ...] = (
    *(Input, Constant, Reshape, Transpose, Take, Concat, Affine, Sum),
    *(Activation, Stencil, MaxPool, Maximum, Convolution, Imputer, OneHot),
)
# Every activation has a code: its place in this list, and its parameters.
FUNCTIONS = [
    kind
    for _, kind in inspect.getmembers(activations, inspect.isclass)
    if issubclass(kind, activations.ActivationFunction) and not inspect.isabstract(kind)
]
# A label is given by its place among all that can occur, of which there are fewer than 2 to this power.
_LABEL_BITS = 32


def nodes_to_scores(graph: Graph) -> list[Node]:
    """The nodes that the first output needs. The last is the tensor of scores, in the order of the classes."""
    return list(Graph(graph.nodes, graph.input_ports, graph.output_ports[:1]).pruned().nodes)


def why_no_rule(graph: Graph) -> str | None:
    for node in nodes_to_scores(graph):
        if type(node.operation) not in OPERATIONS:
            return f"there is no interval rule for {type(node.operation).__name__} at {node.name!r}"
    return None


def structure_bits(model: Model) -> float:
    nodes = nodes_to_scores(model.graph)
    places = {node: place for place, node in enumerate(nodes)}
    lists = string_lists(model.graph)
    bits = count_bits(len(lists)) + sum(map(texts_bits, lists)) + natural_bits(len(nodes))
    for node in nodes:
        bits += choice_bits(len(OPERATIONS))
        if isinstance(node.operation, Concat | Sum | Maximum):
            bits += natural_bits(len(node.inputs))
        bits += sum(natural_bits(places[node] - places[source]) for source in node.inputs)
        bits += _operation_bits(node, model.graph)
    return bits + count_bits(model.label_entries) + _LABEL_BITS * model.label_entries


def string_lists(graph: Graph) -> list[tuple[str, ...]]:
    """The lists of categories by which inputs of strings are numbered. Several inputs may share one."""
    return list(dict.fromkeys(port.categories for port in graph.input_ports if port.categories is not None))


def _operation_bits(node: Node, graph: Graph) -> float:
    """The node's shape follows from these bits and the shapes of its inputs."""
    source = node.inputs[0].shape if node.inputs else ()
    match node.operation:
        case Input():
            holds_strings = any(port.node is node and port.categories is not None for port in graph.input_ports)
            return (
                choice_bits(len(graph.input_ports))
                + FLAG
                + (choice_bits(len(string_lists(graph))) if holds_strings else 0)
            )
        case Imputer():
            return _entrywise_bits(node)
        case OneHot(categories):
            # Whether a negative index wraps, and whether an unknown one is an error.
            return integers_bits(categories) + 2 * FLAG
        case Constant():
            return _shape_bits(node.shape) + FLAG + _entrywise_bits(node)
        case Reshape():
            # The last size is what remains.
            return _shape_bits(node.shape) - (natural_bits(node.shape[-1]) if node.shape else 0)
        case Transpose(order):
            return len(order) * choice_bits(max(len(order), 1))
        case Take(axis, positions):
            return choice_bits(len(source)) + _positions_bits(positions[:, None], source[axis])
        case Concat():
            return choice_bits(len(source))
        case Affine():
            return 2 * FLAG + _entrywise_bits(node)
        case Sum():
            return 0
        case Maximum():
            return FLAG
        case Activation():
            return choice_bits(len(FUNCTIONS)) + _entrywise_bits(node)
        case Stencil(axes):
            return FLAG * len(source) + sum(_taps_bits(taps, source[axis]) for axis, taps in axes.items())
        case Convolution(matrix, axes):
            kernel = sum(_positions_bits(taps.positions, size) for taps, size in zip(axes, source[2:], strict=True))
            return natural_bits(matrix.groups) + natural_bits(matrix.rows) + kernel
    raise NetcapError(f"there is no code for {type(node.operation).__name__}")


def _shape_bits(shape: Shape) -> float:
    return count_bits(len(shape)) + sum(map(natural_bits, shape))


def _entrywise_bits(node: Node) -> float:
    """For each parameter, the axes along which it varies. Then its values, unless they have intervals."""
    arrays = [entrywise_values(node, tensor.whole()) for tensor in node.operation.parameters.values()]
    axes = FLAG * sum(size > 1 for size in node.shape) * len(arrays)
    return axes + (0 if has_intervals(node) else sum(map(reals_bits, arrays)))


def _taps_bits(taps: Taps, size: int) -> float:
    bits = _positions_bits(taps.positions, size) + FLAG
    if taps.weights is None:
        return bits
    distinct = np.unique(taps.weights)
    return bits + natural_bits(len(distinct)) + reals_bits(distinct) + taps.weights.size * choice_bits(len(distinct))


def _positions_bits(positions: Array, size: int) -> float:
    """A table of positions on an axis of this size: by its rule if it has one, and else entry by entry."""
    header = sum(map(natural_bits, positions.shape)) + FLAG
    rule = sliding_rule(positions, size)
    return header + (sum(map(integer_bits, rule)) if rule else positions.size * choice_bits(size + 1))


def sliding_rule(positions: Array, size: int) -> Sequence[int] | None:
    """(a, b, c) if entry (i, j) is a + b·i + c·j, or PADDING where that is off the axis."""
    reads = positions != PADDING
    if not reads.any():
        return None
    stride, dilation = _first_difference(positions), _first_difference(positions.T)
    rows, columns = np.indices(positions.shape)
    moved = stride * rows + dilation * columns
    start = int((positions - moved)[reads][0])
    reach = start + moved
    fits = (positions == np.where((reach >= 0) & (reach < size), reach, PADDING)).all()
    return (start, stride, dilation) if fits else None


def _first_difference(positions: Array) -> int:
    differences = np.diff(positions, axis=0)[(positions[1:] != PADDING) & (positions[:-1] != PADDING)]
    return int(differences[0]) if len(differences) else 0
