"""The graph of primitives that a loader returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from netcap.errors import NetcapError
from netcap.graph.data_operations import DataOperation
from netcap.graph.primitives import Operation, Role
from netcap.options import Shape
from netcap.weights.stored import StoredFile
from netcap.weights.tensors import Tensor

# A value is safe from overflow if its type could hold one that is this many times larger.
HEADROOM = 1000


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """A tensor and the operation that computes it. Nodes are compared by identity."""

    name: str
    operation: Operation
    role: Role
    inputs: tuple[Node, ...]
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def multiplications(self) -> int:
        """How many products with stored weights it takes for one example. Every estimate of its cost starts here."""
        return self.size * self.operation.weights_per_entry

    @property
    def behind_views(self) -> Node:
        node = self
        while node.role is Role.VIEW:
            node = node.inputs[0]
        return node

    @property
    def measured_operation(self) -> Operation:
        """What a data operation is read as, or else the operation itself."""
        return self.operation.measured_as() if isinstance(self.operation, DataOperation) else self.operation

    def reading(self, inputs: tuple[Node, ...], operation: Operation | None = None) -> Node:
        """A copy with other inputs, and perhaps another operation."""
        return Node(self.name, operation or self.operation, self.role, inputs, self.shape)

    def __repr__(self) -> str:
        return f"Node({self.name!r}, {type(self.operation).__name__}, {self.shape})"


@dataclass(frozen=True)
class BatchLayout:
    """How a tensor holds several examples: in row-major order it is (outer, examples, rest)."""

    # With -1 for the axis that grows with the examples.
    shape: Shape
    outer: int = 1


@dataclass(frozen=True)
class Port:
    """An input or output as the model presents it."""

    name: str
    # None for an input that reaches no output.
    node: Node | None
    dtype: str = "float32"
    # As the model declares it, with a name for each free axis.
    declared: tuple[int | str, ...] = ()
    # None if the model only takes the shape of `node`.
    batch: BatchLayout | None = None
    # For an input of strings: on data, its node gets each string's position in this list, or -1.
    categories: tuple[str, ...] | None = None
    # How often the model lists this output.
    copies: int = 1


@dataclass(frozen=True)
class Parameter:
    """One array of real numbers that a node's operation holds."""

    node: Node
    name: str

    @property
    def tensor(self) -> Tensor:
        return self.node.operation.parameters[self.name]


@dataclass(frozen=True)
class Graph:
    """The nodes, each after its inputs, with the shapes of one example."""

    nodes: tuple[Node, ...]
    input_ports: tuple[Port, ...]
    output_ports: tuple[Port, ...]

    @property
    def ports(self) -> tuple[Port, ...]:
        return self.input_ports + self.output_ports

    @property
    def inputs(self) -> list[Node]:
        return [port.node for port in self.input_ports if port.node]

    @property
    def input_units(self) -> int:
        return sum(node.size for node in self.inputs)

    @property
    def presented_outputs(self) -> list[Node]:
        """The node of each output port."""
        return [port.node for port in self.output_ports if port.node]

    @property
    def outputs(self) -> list[Node]:
        """The tensors behind the output ports. Views of one tensor count once."""
        return list(dict.fromkeys(node.behind_views for node in self.presented_outputs))

    @property
    def encodings(self) -> list[Node]:
        """The one-hot encodings, which are measured as input layers."""
        return [node for node in self.nodes if node.role is Role.INPUT and node.inputs]

    @property
    def data_nodes(self) -> list[Node]:
        """The nodes whose operation acts only on data."""
        return [node for node in self.nodes if isinstance(node.operation, DataOperation)]

    @cached_property
    def consumers(self) -> dict[Node, list[Node]]:
        """For each node, those that read it, once for each of their inputs that it is."""
        consumers: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in node.inputs:
                consumers[source].append(node)
        return consumers

    @property
    def gated(self) -> bool:
        """Whether it has gated units. Then φ bounds neither its slope nor what it can learn."""
        return any(node.role is Role.GATED_UNIT for node in self.nodes)

    @property
    def rounds(self) -> bool:
        """Whether it rounds on data, as a quantized model does."""
        return any(isinstance(node.operation, DataOperation) and node.operation.rounds for node in self.nodes)

    def parameters(self) -> list[Parameter]:
        return [Parameter(node, name) for node in self.nodes for name in node.operation.parameters]

    def with_parameters(self, tensors: Mapping[Parameter, Tensor]) -> Graph:
        """The same graph with other values, of the same shapes, for some of its parameters."""
        changed: dict[Node, dict[str, Tensor]] = {}
        for parameter, tensor in tensors.items():
            if tensor.shape != parameter.tensor.shape:
                raise ValueError(f"the shape {tensor.shape} does not fit {parameter}")
            changed.setdefault(parameter.node, dict(parameter.node.operation.parameters))[parameter.name] = tensor
        return self.with_operations({node: node.operation.with_parameters(own) for node, own in changed.items()})

    def with_operations(self, operations: Mapping[Node, Operation]) -> Graph:
        """The same graph, node for node, with these operations in place of the nodes' own."""
        if not operations:
            return self
        return self.rewritten(lambda node, inputs: node.reading(inputs, operations.get(node)))

    def without_data_operations(self) -> Graph:
        """The network that is measured: nothing rounds or imputes, and a one-hot encoding is an input."""
        if not self.data_nodes:
            return self
        encodings = [Port(node.name, node) for node in self.encodings]
        graph = replace(self, input_ports=(*self.input_ports, *encodings))
        return graph.rewritten(
            lambda node, inputs: node.reading(() if node.role is Role.INPUT else inputs, node.measured_operation)
        ).pruned()

    def rewritten(self, rewrite: Callable[[Node, tuple[Node, ...]], Node]) -> Graph:
        """A new graph. `rewrite` gets each node and its new inputs, and gives a successor, which may read new nodes."""
        successor: dict[Node, Node] = {}
        nodes: dict[Node, None] = {}
        for node in self.nodes:
            successor[node] = rewrite(node, tuple(successor[source] for source in node.inputs))
            _enter(successor[node], nodes)
        return self._with_nodes(tuple(nodes), successor)

    def pruned(self) -> Graph:
        """The same graph without the nodes that reach no output."""
        live = upstream(self.nodes, self.presented_outputs)
        nodes = tuple(node for node in self.nodes if node in live)
        return self._with_nodes(nodes, {node: node for node in nodes})

    def _with_nodes(self, nodes: tuple[Node, ...], successor: Mapping[Node, Node]) -> Graph:
        ports = tuple(replace(port, node=port.node and successor.get(port.node)) for port in self.ports)
        return Graph(nodes, ports[: len(self.input_ports)], ports[len(self.input_ports) :])


@dataclass(frozen=True)
class Model:
    """A graph, where it came from, and what was assumed on the way."""

    graph: Graph
    format: str
    # file, arch, config or assumed
    graph_source: str
    notes: tuple[str, ...]
    # For an assumed graph, the guess in one line.
    assumption: str | None = None
    files: tuple[StoredFile, ...] = ()
    # Those of the notes that a check must point out.
    warnings: tuple[str, ...] = ()
    # Why the scores may not decide the file's own predictions. None if they are known to.
    prediction_fault: NetcapError | None = None
    # The entries of label tables that were cut off, unless they are an arithmetic progression.
    label_entries: int = 0
    # Inputs that were dropped because they reach nothing but an output that is a view of them.
    passed_inputs: tuple[str, ...] = ()
    # The ONNX names of the operators that were cut off, in order and without views, and whether one of them rounds.
    cut_off: tuple[str, ...] = ()
    tail_rounds: bool = False
    # Whether they do more than turn scores into probabilities or labels, as the 10 of 10 · tanh(x) does.
    tail_computes: bool = False
    # For the nodes of each name, the least and the largest value that stay well within the file's types.
    safe_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    # For a single score, what 0 has become in the file's first output of floats. None if that is not known.
    threshold: float | None = None
    # All outputs of an ONNX graph, whatever --output says.
    declared_outputs: tuple[str, ...] = ()

    def require_unchanged(self) -> None:
        """Raises if a file has changed. Call this last, so that a result never joins different versions."""
        for file in self.files:
            file.require_unchanged()

    @property
    def all_notes(self) -> tuple[str, ...]:
        return (self.assumption, *self.notes) if self.assumption else self.notes


def upstream(nodes: Sequence[Node], ends: Iterable[Node]) -> set[Node]:
    """The ends, and all that they read through these nodes."""
    found = set(ends)
    for node in reversed(nodes):
        if node in found:
            found.update(node.inputs)
    return found


def downstream(nodes: Sequence[Node], start: Node) -> set[Node]:
    """The start, and those of the nodes that depend on it."""
    found = {start}
    for node in nodes:
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found


def _enter(node: Node, nodes: dict[Node, None]) -> None:
    """Adds the node after its inputs. As a closure this would be a cycle, and keep every graph's arrays alive."""
    for source in node.inputs:
        if source not in nodes:
            _enter(source, nodes)
    nodes[node] = None
