"""Finds which tensors are layers of units, and their levels."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import accumulate

from netcap.errors import ARCH_NONE, NoGraph
from netcap.graph.activations import ActivationFunction
from netcap.graph.nodes import Graph, Node
from netcap.graph.paths import why_no_bound
from netcap.graph.primitives import Activation, Role, Take
from netcap.layering.pools import with_plain_pools

_LAYER_ROLES = (Role.INPUT, Role.ACTIVATION, Role.MAX_POOL, Role.GATED_UNIT)
# An activation names its own kind.
_KINDS = {Role.INPUT: "input", Role.MAX_POOL: "max_pool", Role.GATED_UNIT: "gate"}
_KINDS |= dict.fromkeys((Role.VIEW, Role.MOVE, Role.SCALE, Role.SUM, Role.MIX), "linear")


class _State(IntEnum):
    PLAIN = 0
    SCALED = 1
    MIXED = 2


_LOWEST_STATE = {Role.SCALE: _State.SCALED, Role.SUM: _State.MIXED, Role.MIX: _State.MIXED}


@dataclass(frozen=True)
class Layer:
    node: Node
    level: int

    @cached_property
    def function(self) -> ActivationFunction | None:
        return self.node.operation.function if isinstance(self.node.operation, Activation) else None

    @cached_property
    def kind(self) -> str:
        if self.function:
            return self.function.kind
        if self.node.role not in _KINDS:
            raise TypeError(f"{type(self.node.operation).__name__} is no known kind of unit")
        return _KINDS[self.node.role]


@dataclass(frozen=True)
class Layering:
    """The layers of a graph, with their levels."""

    graph: Graph
    # In the order of the nodes, inputs included.
    layers: dict[Node, Layer]
    # For each level from 0 to the depth, the carry units of the layered form.
    carried: list[int]
    why_no_bound: str | None

    @property
    def depth(self) -> int:
        return len(self.carried) - 1

    @property
    def layered(self) -> bool:
        return not any(self.carried)

    @cached_property
    def first_layer_of_each_kind(self) -> list[Layer]:
        """The lowest computed layer of each kind and function."""
        lowest = {(layer.kind, layer.function): layer for layer in reversed(self.computed)}
        return [layer for layer in self.computed if lowest[layer.kind, layer.function] is layer]

    @cached_property
    def computed(self) -> list[Layer]:
        """All layers but the inputs, by level."""
        return sorted((layer for layer in self.layers.values() if layer.level), key=lambda layer: layer.level)

    def segment(self, node: Node) -> tuple[list[Node], list[Node]]:
        """The layers that a node reads, and the nodes from there up to the node itself, in order."""
        sources: dict[Node, None] = {}
        between: dict[Node, None] = {}
        stack = [(node, iter(node.inputs))]
        while stack:
            source = next(stack[-1][1], None)
            if source is None:
                between[stack.pop()[0]] = None
            elif source in self.layers:
                sources[source] = None
            elif source not in between:
                stack.append((source, iter(source.inputs)))
        return list(sources), list(between)


def find_layers(graph: Graph) -> Layering:
    reason = why_no_bound(graph)
    graph = with_plain_pools(graph.without_data_operations())
    is_layer = {node for node in graph.nodes if node.role in _LAYER_ROLES} | _linear_layers(graph)

    levels: dict[Node, int] = {}
    for node in graph.nodes:
        below = max((levels[source] for source in node.inputs), default=0)
        levels[node] = below + 1 if node in is_layer and node.inputs else below
    depth = max(levels.values())
    if depth == 0:
        raise NoGraph(
            "the network has depth 0: no layer lies between its inputs and outputs",
            f"Export the model together with its weighted layers. {ARCH_NONE}",
        )

    # The level of each node's last consumer. An output is consumed above the top.
    needed_at = dict.fromkeys(graph.outputs, depth + 1)
    changes = [0] * (depth + 2)
    for node in reversed(graph.nodes):
        needed = needed_at.get(node, 0)
        if node in is_layer:
            changes[levels[node] + 1] += node.size
            changes[needed] -= node.size
            needed = levels[node]
        for source in node.inputs:
            needed_at[source] = max(needed_at.get(source, 0), needed)
    layers = {node: Layer(node, levels[node]) for node in graph.nodes if node in is_layer}
    return Layering(graph, layers, list(accumulate(changes))[:-1], reason)


def _linear_layers(graph: Graph) -> set[Node]:
    """Each tensor is decided after those that it comes from, and from all its consumers, so no order matters."""
    # The highest state in which a tensor's consumers can take it.
    allowed = dict.fromkeys(graph.outputs, _State.PLAIN)
    for node in graph.nodes:
        if node.role is Role.MIX:
            for source in (each.behind_views for each in node.inputs):
                allowed.setdefault(source, _State.SCALED)
        elif node.role in (Role.MAX_POOL, Role.GATED_UNIT):
            # No edge enters a gated unit from its second input.
            for source in node.inputs[: 1 if node.role is Role.GATED_UNIT else None]:
                allowed[_operand(source)] = _State.PLAIN

    linear: set[Node] = set()
    states: dict[Node, _State] = {}
    for node in graph.nodes:
        state = max([_LOWEST_STATE.get(node.role, _State.PLAIN), *(states[source] for source in node.inputs)])
        if node.role not in _LAYER_ROLES and state > allowed.get(node, _State.MIXED):
            linear.add(node)
        states[node] = _State.PLAIN if node in linear or node.role in _LAYER_ROLES else state
    return linear


def _operand(node: Node) -> Node:
    """The model's own tensor behind an input of a max-pool or a gated unit."""
    node = node.behind_views
    while isinstance(node.operation, Take) and node.operation.implicit:
        node = node.inputs[0].behind_views
    return node
