"""Writes a network as steps that do not depend on its spelling, and finds which steps of two networks correspond.

A path's product is the same wherever a scale stands on it. So scales belong to the edges between steps, and a folded
batch norm gives the same steps as an unfolded one.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from itertools import filterfalse, groupby, permutations, product
from typing import Any, NamedTuple

import numpy as np

from netcap.analyzers.survey import log_biases
from netcap.engine.arithmetic import Biases
from netcap.engine.runs import Runs
from netcap.errors import Undefined
from netcap.graph import primitives
from netcap.graph.nodes import Graph, Node, Port
from netcap.graph.walk import walk
from netcap.layering.layers import find_layers
from netcap.weights.matrices import Matrix
from netcap.weights.names import is_numbered

MOST_PAIRINGS = 24


class Edge(NamedTuple):
    source: Step
    scales: tuple[Runs, ...] = ()


@dataclass(eq=False)
class Step:
    """A node that mixes or moves entries, or else a sum of its inputs, as a layer of units is."""

    node: Node
    inputs: list[Edge]
    # All that two steps must have in common, but for their inputs.
    form: Hashable
    is_sum: bool = True
    # The weight of the paths that start here.
    bias: Runs | None = None


# For each step of one network, the order in which its inputs are paired with those of the other.
Orders = dict[Step, list[Edge]]


class PathSteps:
    """The steps of a graph, each after its inputs. Inputs and outputs are taken in the order of those of `like`."""

    def __init__(self, graph: Graph, like: Graph) -> None:
        self.layering = find_layers(graph)
        own = self.layering.graph
        inputs = _ordered(graph.input_ports, like.input_ports)
        # A one-hot encoding is an input layer, and is known by what it encodes.
        sources = zip(own.input_ports, (*(port.node for port in graph.input_ports), *graph.encodings), strict=True)
        self._origins = {port.node: _origin(source, inputs) for port, source in sources if source}
        self.steps: list[Step] = []
        self._edges: dict[Node, Edge] = {}
        self._shared: set[Step] = set()
        walk(own.nodes, [Biases()], [], visit=self._visit)
        ends = (port.node.behind_views for port in _ordered(own.output_ports, like.output_ports) if port.node)
        self.outputs = [self._edges[node].source for node in dict.fromkeys(ends)]
        on_paths = set(self.outputs)
        for step in reversed(self.steps):
            on_paths.update(edge.source for edge in step.inputs if step in on_paths)
        self.steps = [step for step in self.steps if step in on_paths]

    def _visit(self, node: Node, biases: list[Runs]) -> list[Runs]:
        edge, layer = self._edge(node), self.layering.layers.get(node)
        if layer and layer.level:
            log_biases(biases[0], node)
            edge = self._add(Step(node, [edge], (layer.kind, node.size), bias=biases[0]))
        if len(self.layering.graph.consumers[node]) > 1:
            self._shared.add(edge.source)
        self._edges[node] = edge
        return [Runs.shared(0.0, node.shape)] if layer else biases

    def _edge(self, node: Node) -> Edge:
        inputs = [self._edges[source] for source in node.inputs]
        match node.operation:
            case primitives.Input():
                return self._add(Step(node, [], (self._origins[node], node.size), bias=Runs.shared(1.0, node.shape)))
            case primitives.Reshape() | primitives.Activation():
                return inputs[0]
            case primitives.Affine(scale=scale) | primitives.GatedProduct(weight=scale):
                scales = () if scale is None else (Runs.shared(scale, node.shape),)
                return Edge(inputs[0].source, inputs[0].scales + scales)
            case primitives.Sum():
                inputs = [term for edge in inputs for term in self._terms(edge)]
                return self._add(Step(node, inputs, ("sum", node.size)))
            case primitives.Maximum() | primitives.Constant():
                return self._add(Step(node, inputs, (type(node.operation), node.size)))
        form = _form(node.operation), *(source.shape for source in node.inputs)
        return self._add(Step(node, inputs, form, is_sum=False))

    def _terms(self, edge: Edge) -> list[Edge]:
        """(a + b) + c is a + (b + c)."""
        if edge.source.form != ("sum", edge.source.node.size) or edge.source in self._shared:
            return [edge]
        return [Edge(inner.source, inner.scales + edge.scales) for inner in edge.source.inputs]

    def _add(self, step: Step) -> Edge:
        self.steps.append(step)
        return Edge(step)


def pairings(first: PathSteps, second: PathSteps, by_names: bool, by_scales: bool) -> Iterator[Orders] | None:
    """Each way to pair the inputs of the two networks' steps. None if their layers or wiring differ.

    Only the terms of a sum can be mixed up. Their weights' names, and which of them are scaled, may tell them apart.
    """
    numbers: dict[Hashable, int] = {}
    labels: dict[Step, int] = {}
    orders: Orders = {}

    def label(edge: Edge) -> tuple[int, bool]:
        return labels[edge.source], by_scales and bool(edge.scales)

    for step in (*first.steps, *second.steps):
        orders[step] = sorted(step.inputs, key=label) if step.is_sum else step.inputs
        names = [weight.name for weight in step.node.operation.parameters.values() if by_names and not step.is_sum]
        key = step.form, *filterfalse(is_numbered, names), *map(label, orders[step])
        labels[step] = numbers.setdefault(key, len(numbers))
    if [labels[step] for step in first.outputs] != [labels[step] for step in second.outputs]:
        return None
    sums = [step for step in second.steps if step.is_sum]
    ties = {step: [tuple(alike) for _, alike in groupby(orders[step], label)] for step in sums}
    return (orders | choice for choice in _choices(ties))


def _choices(ties: Mapping[Step, Sequence[tuple[Edge, ...]]]) -> Iterator[Orders]:
    """Every order of each step's inputs that keeps those of one tie together."""
    open_ties = {tie: None for own in ties.values() for tie in own if len(set(tie)) > 1}
    if math.prod(math.factorial(len(tie)) for tie in open_ties) > MOST_PAIRINGS:
        raise Undefined(
            "many parallel branches are alike, and the weights' names do not say which is which. "
            "Export both models so that the weights keep their names"
        )
    for choice in product(*map(permutations, open_ties)):
        chosen = dict(zip(open_ties, choice, strict=True))
        yield {step: [edge for tie in own for edge in chosen.get(tie, tie)] for step, own in ties.items()}


def _ordered(ports: Sequence[Port], like: Sequence[Port]) -> list[Port]:
    """In the order of the others if they have the same names, unless an exporter only numbered them."""
    named = {port.name: port for port in ports if not is_numbered(port.name)}
    has_same_names = len(ports) == len(like) and all(port.name in named for port in like)
    return [port for port in ([named[each.name] for each in like] if has_same_names else ports) if port.node]


def _origin(node: Node, inputs: Sequence[Port]) -> Hashable:
    """Which input a node is, or how it is computed from the inputs."""
    if isinstance(node.operation, primitives.Input):
        return next((place, port.categories) for place, port in enumerate(inputs) if port.node is node)
    sources = tuple(_origin(source, inputs) for source in node.inputs)
    return sources[0] if isinstance(node.operation, primitives.Reshape) else (_form(node.operation), *sources)


def _form(value: Any) -> Hashable:
    """An operation without its weights and names, as a value that compares."""
    if isinstance(value, Matrix):
        return value.groups, value.rows, value.columns
    if isinstance(value, np.ndarray):
        return value.shape, value.astype(np.float64).tobytes()
    if is_dataclass(value):
        return type(value).__name__, *(_form(getattr(value, field.name)) for field in fields(value))
    if isinstance(value, Mapping | tuple):
        return tuple(map(_form, sorted(value.items()) if isinstance(value, Mapping) else value))
    return value if isinstance(value, int | np.integer) else None
