"""Which real numbers of a graph get intervals. All others are taken as exact."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netcap.graph.activations import PRelu
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Node, Parameter
from netcap.graph.primitives import Activation, Affine, Constant
from netcap.weights.tensors import Array, compact


def has_intervals(node: Node) -> bool:
    match node.operation:
        case Convolution() | Affine() | Activation(PRelu()):
            return True
        case Constant(values):
            return values.size > 1 and bool(np.isfinite(values).all())
    return False


def parameters_of(nodes: Sequence[Node]) -> list[Parameter]:
    return [Parameter(node, name) for node in nodes if has_intervals(node) for name in node.operation.parameters]


def entrywise_values(node: Node, values: Array) -> Array:
    """A constant with as many axes as the node, and the size 1 on each along which it is only repeated."""
    values = compact(np.asarray(values, np.float64))
    return values.reshape((1,) * (len(node.shape) - values.ndim) + values.shape)


def as_matrix(parameter: Parameter) -> Array:
    """A parameter as a matrix: a weight has a row for each output channel, and anything else is one row."""
    operation = parameter.node.operation
    if isinstance(operation, Convolution):
        return operation.matrix.whole().astype(np.float64).reshape(-1, operation.matrix.columns)
    return entrywise_values(parameter.node, parameter.tensor.whole()).reshape(1, -1)
