"""A network as a function from vectors to vectors, and the two norms in which its slope is taken."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from netcap.engine.arithmetic import Values
from netcap.graph.linearization import Linearization
from netcap.graph.nodes import Graph
from netcap.graph.resident import with_resident_weights
from netcap.graph.walk import Visit, as_runs, examples_of, walk
from netcap.lipschitz_bounds.outputs import with_one_output
from netcap.weights.tensors import Array

# Handling an entry of a tensor takes about as long as so many multiplications in a product.
_COST_OF_AN_ENTRY = 50
_BATCH_ENTRIES = 2**21


class VectorFunction:
    """Runs a graph of one input. Every array has a row for each point."""

    def __init__(self, graph: Graph) -> None:
        self.graph = with_resident_weights(with_one_output(graph))
        (self.input,), (self.output,) = self.graph.inputs, self.graph.outputs
        self.entries = sum(node.size for node in graph.nodes)
        # Of one pass at one point, in multiplications.
        self.cost = sum(node.multiplications for node in graph.nodes) + _COST_OF_AN_ENTRY * self.entries
        # So many points are taken at once.
        self.batch = max(1, _BATCH_ENTRIES // self.entries)

    def __call__(self, x: Array, visit: Visit | None = None) -> Array:
        """The outputs. `visit` may change each tensor on the way."""
        given = {self.input: [as_runs(x, self.input)]}
        results = walk(self.graph.nodes, [Values()], self.graph.outputs, given, visit)
        return _as_rows(examples_of(results[self.output][0], len(x)))


class Jacobians:
    """The Jacobians at some points, as products with vectors from the right (`push`) and the left (`pull`)."""

    def __init__(self, function: VectorFunction, x: Array) -> None:
        self._linearization = Linearization(function.graph, [x])
        self.values = _as_rows(*self._linearization.outputs)

    def push(self, directions: Array) -> Array:
        return _as_rows(*self._linearization.push([directions]))

    def pull(self, weights: Array) -> Array:
        return _as_rows(*self._linearization.pull([weights]))


def _as_rows(tensors: Array) -> Array:
    return tensors.reshape(len(tensors), -1).copy()


class Norm(ABC):
    @abstractmethod
    def of(self, vectors: Array) -> Array: ...

    @abstractmethod
    def steepest(self, gradients: Array) -> Array:
        """The directions of norm 1 along which these gradients rise most."""

    @abstractmethod
    def gradient(self, vectors: Array) -> Array:
        """The gradient of the norm at these vectors."""

    def slopes(self, rises: Array, runs: Array) -> Array:
        """Rise over run, or 0 where the network leaves the range of float64, or the inputs are equal."""
        return np.nan_to_num(self.of(rises) / self.of(runs), nan=0.0, posinf=0.0)


class EuclideanNorm(Norm):
    def of(self, vectors: Array) -> Array:
        return np.asarray(np.abs(vectors).max(axis=1) * np.linalg.norm(normalized(vectors), axis=1))

    def steepest(self, gradients: Array) -> Array:
        scaled = normalized(gradients)
        return np.asarray(scaled / np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1.0))

    def gradient(self, vectors: Array) -> Array:
        return self.steepest(vectors)


class MaxNorm(Norm):
    def of(self, vectors: Array) -> Array:
        return np.asarray(np.abs(vectors).max(axis=1))

    def steepest(self, gradients: Array) -> Array:
        return np.where(gradients < 0, -1.0, 1.0)

    def gradient(self, vectors: Array) -> Array:
        largest = np.arange(vectors.shape[1]) == np.abs(vectors).argmax(axis=1, keepdims=True)
        return np.where(largest, self.steepest(vectors), 0.0)


def normalized(vectors: Array) -> Array:
    """Each row divided by its largest entry, so that squares stay in range. 0 if that is 0 or not finite."""
    largest = np.abs(vectors).max(axis=1, keepdims=True)
    return np.where((largest > 0) & (largest < np.inf), vectors / largest, 0.0)
