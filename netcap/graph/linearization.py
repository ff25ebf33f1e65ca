"""The Jacobian of a network at given inputs, as a graph of linear primitives that both walks can take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from netcap.engine.arithmetic import Arithmetic, Linear, Values
from netcap.engine.runs import Runs
from netcap.graph import primitives
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Graph, Node
from netcap.graph.primitives import Activation, Maximum, MaxPool, Operation, Rearrangement, WithoutParameters
from netcap.graph.walk import as_runs, examples_of, walk, walk_backward
from netcap.graph.windows import PADDING
from netcap.options import Shape
from netcap.weights.tensors import Array

# Each is its own linearization, because the arithmetic `Linear` leaves out shifts and constants.
_AFFINE = (Rearrangement, Convolution, primitives.Input, primitives.Constant, primitives.Affine, primitives.Sum)


class Linearization:
    """The Jacobians at some points. Arrays have one more axis, for the points or for several vectors at one."""

    def __init__(self, graph: Graph, inputs: Sequence[Array]) -> None:
        given = {node: [as_runs(x, node)] for node, x in zip(graph.inputs, inputs, strict=True)}
        self.points = len(given[graph.inputs[0]][0].values)
        bent = [node for node in graph.nodes if not _is_affine(node.operation)]
        values = walk(
            graph.nodes, [Values()], [*graph.outputs, *(each for node in bent for each in node.inputs)], given
        )
        # The values of `graph.outputs`.
        self.outputs = [examples_of(values[node][0], self.points) for node in graph.outputs]
        self._graph = graph.with_operations(
            {node: _tangent(node, [values[each][0] for each in node.inputs]) for node in bent}
        )

    def push(self, directions: Sequence[Array]) -> list[Array]:
        """J·v: how the outputs change along these directions of the inputs."""
        graph = self._graph
        given = {node: [as_runs(v, node)] for node, v in zip(graph.inputs, directions, strict=True)}
        results = walk(graph.nodes, [Linear()], graph.outputs, given)
        return [examples_of(results[node][0], max(self.points, len(directions[0]))) for node in graph.outputs]

    def pull(self, weights: Sequence[Array]) -> list[Array]:
        """Jᵀ·u: the gradient, for each input, of the outputs' sum with these weights."""
        graph = self._graph
        given = {node: as_runs(u, node) for node, u in zip(graph.outputs, weights, strict=True)}
        results = walk_backward(graph.nodes, Linear(), given, graph.inputs)
        return [examples_of(results[node], max(self.points, len(weights[0]))) for node in graph.inputs]


def _is_affine(operation: Operation) -> bool:
    return isinstance(operation, _AFFINE) or type(operation) is primitives.Stencil


@np.errstate(all="ignore")
def _tangent(node: Node, inputs: Sequence[Runs]) -> Operation:
    match node.operation:
        case Activation(function):
            return _Slopes([function.derivative(inputs[0].full())])
        case MaxPool():
            return _Winners(_winners(node.operation, inputs[0]))
        case primitives.GatedProduct():
            return _Slopes([x.full() for x in reversed(inputs)])
        case Maximum(least):
            terms = np.stack(np.broadcast_arrays(*(x.full() for x in inputs)))
            winner = terms.argmin(0) if least else terms.argmax(0)
            return _Slopes([winner == position for position in range(len(inputs))])
    raise TypeError(f"{type(node.operation).__name__} has no derivative")


def _winners(pool: MaxPool, x: Runs) -> Array:
    """For each point and each entry of the result, the position of its window's largest entry, in row-major order."""
    values = x.full()
    positions = np.broadcast_to(np.arange(math.prod(x.shape)).reshape(x.shape), values.shape)
    for axis, taps in pool.axes.items():
        padding = (taps.positions == PADDING).reshape(*taps.positions.shape, *[1] * (len(x.shape) - axis - 1))
        windows = np.where(padding, -np.inf, values.take(taps.positions, axis + 1))
        best = windows.argmax(axis + 2, keepdims=True)
        values = np.take_along_axis(windows, best, axis + 2).squeeze(axis + 2)
        positions = np.take_along_axis(positions.take(taps.positions, axis + 1), best, axis + 2).squeeze(axis + 2)
    return positions.reshape(len(values), -1)


@dataclass(frozen=True, eq=False)
class _Slopes(WithoutParameters):
    """An entrywise function at given points: each input times its own slopes."""

    slopes: Sequence[Array]

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        terms = (arithmetic.weigh(x.full(), slopes) for x, slopes in zip(inputs, self.slopes, strict=True))
        return Runs.of(reduce(arithmetic.add, terms), shape)

    def transposed(self, shapes: Sequence[Shape]) -> list[Operation]:
        return [_Slopes([slopes]) for slopes in self.slopes]


@dataclass(frozen=True, eq=False)
class _Winners(WithoutParameters):
    """A max-pool at given points."""

    positions: Array

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        values = inputs[0].full().reshape(len(inputs[0].values), -1)
        return Runs.of(np.take_along_axis(values, self.positions, 1).reshape(-1, *shape), shape)

    def transposed(self, shapes: Sequence[Shape]) -> list[Operation]:
        return [_BackToWinners(self.positions)]


@dataclass(frozen=True, eq=False)
class _BackToWinners(WithoutParameters):
    positions: Array

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        values, positions = np.broadcast_arrays(inputs[0].full().reshape(len(inputs[0].values), -1), self.positions)
        size = math.prod(shape)
        targets = positions + size * np.arange(len(values))[:, None]
        return Runs.of(np.bincount(targets.ravel(), values.ravel(), len(values) * size).reshape(-1, *shape), shape)

    def transposed(self, shapes: Sequence[Shape]) -> list[Operation]:
        return [_Winners(self.positions)]
