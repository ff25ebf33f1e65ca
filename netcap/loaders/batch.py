"""Reduces a graph that was built for several examples to the graph of one, without computing at that size."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from netcap.graph.convolution import Convolution
from netcap.graph.data_operations import DataOperation
from netcap.graph.nodes import BatchLayout, Graph, Node, Port
from netcap.graph.primitives import (
    Concat,
    Constant,
    EntryByEntry,
    Input,
    Operation,
    Stencil,
    Take,
    Transpose,
    as_tensors,
)
from netcap.graph.windows import Taps
from netcap.weights.tensors import Array


class ExamplesMeet(Exception):
    """Raised for a node that mixes the entries of the inputs' first axis, or treats them differently."""

    def __init__(self, node: Node) -> None:
        self.node = node


@dataclass(frozen=True)
class _Place:
    """The axis that holds the examples, which is laid out as (outer, examples, inner)."""

    axis: int
    outer: int
    inner: int


def one_example(graph: Graph, examples: int) -> Graph:
    reduction = _Reduction(examples)
    reduced = graph.rewritten(reduction.rewrite)

    def with_batch(port: Port, reduced_port: Port) -> Port:
        if port.node is None:
            return port
        place = reduction.place(port.node)
        shape = tuple(-1 if place and axis == place.axis else size for axis, size in enumerate(port.node.shape))
        return replace(reduced_port, batch=BatchLayout(shape, reduction.outer[port.node]))

    inputs = tuple(map(with_batch, graph.input_ports, reduced.input_ports))
    return Graph(reduced.nodes, inputs, tuple(map(with_batch, graph.output_ports, reduced.output_ports))).pruned()


class _Reduction:
    def __init__(self, examples: int) -> None:
        self.examples = examples
        # In row-major order, a tensor is (outer, examples, the rest).
        self.outer: dict[Node, int] = {}

    def place(self, node: Node) -> _Place | None:
        """Where the node holds its examples. None if a reshape has spread them over several axes."""
        outer = self.outer[node]
        inner = node.size // (outer * self.examples)
        for axis in range(len(node.shape)):
            before, after = math.prod(node.shape[:axis]), math.prod(node.shape[axis + 1 :])
            if outer % before == 0 and inner % after == 0:
                return _Place(axis, outer // before, inner // after)
        return None

    def rewrite(self, node: Node, inputs: tuple[Node, ...]) -> Node:
        sources = [source for source in node.inputs if source in self.outer]
        operation = node.operation
        match operation:
            case Constant():
                # Each of its consumers gets a copy of its own.
                return node
            case Input():
                self.outer[node] = 1
            case EntryByEntry() | DataOperation():
                operation = self._entrywise(node, sources)
            case Transpose() | Take() | Concat() | Stencil() | Convolution():
                operation = self._rearranging(node, sources)
            case _:
                raise TypeError(f"{type(operation).__name__} has no rule for a batch")
        place = self.place(node)
        shape = (node.size // self.examples,) if place is None else self._shape(node, place)
        inputs = tuple(self._constant(each, node) if isinstance(each.operation, Constant) else each for each in inputs)
        return Node(node.name, operation, node.role, inputs, shape)

    def _shape(self, node: Node, place: _Place) -> tuple[int, ...]:
        return (*node.shape[: place.axis], place.outer * place.inner, *node.shape[place.axis + 1 :])

    def _entrywise(self, node: Node, sources: list[Node]) -> Operation:
        if len({self.outer[source] for source in sources}) > 1:
            raise ExamplesMeet(node)
        self.outer[node] = self.outer[sources[0]]
        if isinstance(node.operation, DataOperation):
            return node.operation.for_one_example(lambda values: self._alike(values, node))
        alike = {name: self._alike(tensor.whole(), node) for name, tensor in node.operation.parameters.items()}
        return node.operation.with_parameters(as_tensors(alike))

    def _rearranging(self, node: Node, sources: list[Node]) -> Operation:
        places = [place for place in map(self.place, sources) if place]
        if len(places) < len(sources):
            raise ExamplesMeet(node)
        place, operation = places[0], node.operation
        apart = len(set(places)) == 1
        match operation:
            case Transpose(order):
                place = replace(place, axis=order.index(place.axis))
            case Convolution():
                apart = place.axis == 0
            case Stencil(axes) if place.axis in axes:
                taps = axes[place.axis]
                if taps.weights is not None or taps.positions.shape[1] > 1:
                    raise ExamplesMeet(node)
                take, place = self._take_along_examples(node, taps.positions[:, 0], place)
                operation = replace(operation, axes={**axes, place.axis: Taps(take.positions[:, None])})
            case Concat(axis) if axis == place.axis:
                apart = len(sources) == len(node.inputs) and len({(each.axis, each.inner) for each in places}) == 1
                place = replace(place, outer=sum(each.outer for each in places))
            case Take(axis, positions) if axis == place.axis:
                operation, place = self._take_along_examples(node, positions, place)
        if not apart:
            raise ExamplesMeet(node)
        self.outer[node] = math.prod(node.shape[: place.axis]) * place.outer
        return operation

    def _take_along_examples(self, node: Node, positions: Array, place: _Place) -> tuple[Take, _Place]:
        """Reduces a Take on the examples' axis, as in a repetition of the batch, or the split of two joined ones."""
        if len(positions) % (self.examples * place.inner):
            raise ExamplesMeet(node)
        taken = positions.reshape(-1, self.examples, place.inner)
        outer, inner = np.divmod(taken[:, :1], self.examples * place.inner)
        expected = taken[:, :1] + place.inner * np.arange(self.examples)[:, None]
        if (inner >= place.inner).any() or (taken != expected).any():
            raise ExamplesMeet(node)
        return Take(place.axis, (outer * place.inner + inner).reshape(-1)), replace(place, outer=len(taken))

    def _constant(self, constant: Node, consumer: Node) -> Node:
        place = self.place(consumer)
        assert place is not None
        assert isinstance(constant.operation, Constant)
        operation = Constant(self._alike(constant.operation.values, consumer))
        return replace(constant, operation=operation, shape=self._shape(constant, place))

    def _alike(self, values: Array, node: Node) -> Array:
        """One example's part of a constant that broadcasts against the node. Every example must get the same."""
        if values.size == 1:
            return values.reshape(())
        place = self.place(node)
        if place is None:
            raise ExamplesMeet(node)
        values = values.reshape((1,) * (len(node.shape) - values.ndim) + values.shape)
        if values.shape[place.axis] == 1:
            return values
        before, after = values.shape[: place.axis], values.shape[place.axis + 1 :]
        split = values.reshape(math.prod(before) * place.outer, self.examples, -1)
        if (split != split[:, :1]).any():
            raise ExamplesMeet(node)
        return split[:, 0].reshape(*before, -1, *after)
