"""Turns each node of a graph into the step that carries intervals through it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from netcap.errors import NetcapError
from netcap.graph.columns import Imputer, OneHot
from netcap.graph.convolution import Convolution, patch_table
from netcap.graph.nodes import Node
from netcap.graph.primitives import (
    Activation,
    Affine,
    Concat,
    Constant,
    Maximum,
    MaxPool,
    Reshape,
    Stencil,
    Sum,
    Take,
    Transpose,
)
from netcap.graph.windows import PADDING, Taps
from netcap.relaxation.entrywise import (
    ActivationRelaxation,
    Encoding,
    ExactConstant,
    Imputation,
    IntervalConstant,
    ScaleAndShift,
)
from netcap.relaxation.parameters import entrywise_values, has_intervals
from netcap.relaxation.steps import IntervalStep, Windows
from netcap.relaxation.windowed import Extreme, MatrixProduct, Move, WeightedSum
from netcap.weights.tensors import Array


def entries_per_example(nodes: Sequence[Node]) -> int:
    """How many numbers the steps read and write for one example: a measure of their time and memory."""
    return sum(node.size + entries_read(node) for node in nodes)


def entries_read(node: Node) -> int:
    match node.operation:
        case Convolution(matrix):
            places = node.size // node.shape[1]
            return places * matrix.groups * matrix.columns + (matrix.tensor.size if places > 1 else 0)
        case Stencil(axes):
            return node.size * math.prod(taps.positions.shape[1] for taps in axes.values())
    return sum(source.size for source in node.inputs)


def interval_step(node: Node) -> IntervalStep:
    stacked = np.arange(sum(source.size for source in node.inputs))
    parts = np.split(stacked, np.cumsum([source.size for source in node.inputs])[:-1])
    rows = [part.reshape(source.shape) for part, source in zip(parts, node.inputs, strict=False)]

    def windows(table: Array) -> Windows:
        return Windows(table.reshape(-1, node.size), len(stacked))

    match node.operation:
        case Reshape():
            return Move(windows(stacked))
        case Transpose(order):
            return Move(windows(rows[0].transpose(order)))
        case Take(axis, positions):
            return Move(windows(rows[0].take(positions, axis)))
        case Concat(axis):
            return Move(windows(np.concatenate(rows, axis)))
        case Sum():
            return WeightedSum(windows(stacked), np.ones((len(rows), node.size)))
        case Maximum(least):
            return Extreme(windows(stacked), -1 if least else 1)
        case MaxPool(axes):
            return Extreme(windows(_stencil(node, axes)[0]))
        case Stencil(axes):
            table, factors = _stencil(node, axes)
            return WeightedSum(windows(table), factors)
        case Convolution(matrix):
            return MatrixProduct(Windows(_patches(node.operation, rows[0]), len(stacked)), matrix.groups, node.shape[0])
        case Constant(values):
            return IntervalConstant(_entries(node)) if has_intervals(node) else ExactConstant(_by_row(node, values))
        case Imputer(values):
            return Imputation(_by_row(node, values))
        case OneHot():
            return Encoding(node.operation)
        case Affine():
            return ScaleAndShift(_entries(node))
        case Activation(function):
            by_row = {name: _by_row(node, values) for name, values in function.parameters.items()}
            return ActivationRelaxation(_entries(node) if has_intervals(node) else {}, replace(function, **by_row))
    raise NetcapError(f"there is no interval rule for {type(node.operation).__name__}")


def _by_row(node: Node, values: Array) -> Array:
    return np.broadcast_to(np.asarray(values, np.float64), node.shape).reshape(-1, 1)


def _entries(node: Node) -> dict[str, Array]:
    stored = {name: entrywise_values(node, tensor.whole()) for name, tensor in node.operation.parameters.items()}
    numbered = {name: np.arange(values.size).reshape(values.shape) for name, values in stored.items()}
    return {name: np.broadcast_to(numbers, node.shape).ravel() for name, numbers in numbered.items()}


def _stencil(node: Node, axes: Mapping[int, Taps]) -> tuple[Array, Array]:
    """For all axes at once: the row that each tap of each output reads, and its factor."""
    sizes = node.inputs[0].shape
    every = [axes[axis] if axis in axes else Taps(np.arange(size)[:, None]) for axis, size in enumerate(sizes)]
    factors: Array = np.ones((1, 1))
    for taps in every:
        factors = np.kron(factors, (np.ones(taps.positions.shape) if taps.weights is None else taps.weights).T)
    return patch_table(1, every, sizes), factors


def _patches(convolution: Convolution, rows: Array) -> Array:
    """For each channel and tap, and for each image and position, the row that is read."""
    within = patch_table(1, convolution.axes, rows.shape[2:])[None, :, None, :]
    firsts = rows.reshape(*rows.shape[:2], -1)[:, :, 0].T[:, None, :, None]
    table = np.where(within == PADDING, PADDING, firsts + within)
    return table.reshape(rows.shape[1] * convolution.kernel_taps, -1)
