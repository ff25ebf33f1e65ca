"""Puts back each ReLU that a quantizer deleted, because the rounding after it cuts off negative values anyway."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netcap.graph import primitives
from netcap.graph.activations import Clip, Relu
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Graph, Node
from netcap.graph.primitives import Activation, Affine, Constant, Role
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.operators.rounding import IntegerInput, OnGrid, Rounding, is_never_negative
from netcap.weights.tensors import Array

# What is known of the sign of a tensor's entries. A minimum is a negated maximum, so both signs matter.
_NEVER_NEGATIVE, _ANY_SIGN, _NEVER_POSITIVE = 1, 0, -1


def read_roundings(graph: Graph, calls: Sequence[Call]) -> tuple[Graph, list[str]]:
    """The graph with its deleted ReLUs, and notes on how a quantized model is read."""
    if not graph.rounds:
        has_weights = any(call.name == "DequantizeLinear" for call in calls)
        return graph, ["The model has quantized weights, which are measured dequantized."] if has_weights else []
    graph, relus = _with_relus_before(graph, _doing_a_relus_work(graph))
    notes = [
        "The model is quantized, and is measured as the float network that it approximates, with dequantized weights. "
        "Bounds, slopes and shares describe that network, without rounding; on data, it rounds and saturates as the "
        "file does. A Clip that the quantizer deleted reads as a ReLU, or as nothing."
    ]
    if relus:
        notes.append(f"Roundings that cut off all negative values are read as layers of ReLU units: {relus}.")
    if any(isinstance(node.operation, IntegerInput) for node in graph.nodes):
        notes.append("An input of quantized integers is measured, and bounded, in the real values that they stand for.")
    return graph, notes


def _with_relus_before(graph: Graph, roundings: set[Node]) -> tuple[Graph, int]:
    """The same function, and the number of new layers. A tensor that is rounded once for each reader gets one."""
    relus: dict[Node, Node] = {}

    def rewrite(node: Node, inputs: tuple[Node, ...]) -> Node:
        if node in roundings:
            relu = Node(node.name, Activation(Relu()), Role.ACTIVATION, inputs, node.shape)
            inputs = (relus.setdefault(inputs[0], relu),)
        return node.reading(inputs)

    return graph.rewritten(rewrite), len(relus)


def _doing_a_relus_work(graph: Graph) -> set[Node]:
    signed, rectified = _signed_inputs(graph), _read_only_by_rectifiers(graph)
    factors = _from_sigmoids_to_gated_units(graph)
    relus: set[Node] = set()
    signs: dict[Node, int] = {}
    for node in graph.nodes:
        signs[node] = _ANY_SIGN if node in signed else _sign(node, [signs[source] for source in node.inputs])
        rectifies = isinstance(node.operation, Rounding) and node.operation.starts_at_zero
        if rectifies and node in factors:
            signs[node] = _NEVER_NEGATIVE
        if rectifies and signs[node] != _NEVER_NEGATIVE and node not in rectified:
            relus.add(node)
            signs[node] = _NEVER_NEGATIVE
    return relus


def _from_sigmoids_to_gated_units(graph: Graph) -> set[Node]:
    """The nodes on the way. None cuts off a negative value, or the product would be no gated unit."""
    found: set[Node] = set()
    for node in (unit.inputs[1] for unit in graph.nodes if unit.role is Role.GATED_UNIT):
        while node.role is not Role.ACTIVATION and node not in found:
            found.add(node)
            node = node.inputs[0]
    return found


def _sign_of(values: Array) -> int:
    # Padding with −∞ is part of a max-pool, and never its result.
    finite = values[np.isfinite(values)]
    return _NEVER_NEGATIVE if (finite >= 0).all() else _NEVER_POSITIVE if (finite <= 0).all() else _ANY_SIGN


def _common(signs: Sequence[int]) -> int:
    return signs[0] if len(set(signs)) == 1 else _ANY_SIGN


def _sign(node: Node, sources: Sequence[int]) -> int:
    match node.measured_operation:
        case Activation(function):
            return _NEVER_NEGATIVE if function.never_negative else _ANY_SIGN
        case Constant(values):
            return _sign_of(values)
        case Affine(scale, shift):
            scaled = sources[0] if scale is None else sources[0] * _sign_of(scale)
            return scaled if shift is None or not shift.any() else _common([scaled, _sign_of(shift)])
        case primitives.Input():
            return _NEVER_NEGATIVE
        case primitives.GatedProduct(low, high):
            return sources[0] if is_never_negative(low, high) else _ANY_SIGN
        case Convolution():
            return _ANY_SIGN
        case primitives.Rearrangement() | primitives.Sum() | primitives.Stencil() | primitives.Maximum():
            return _common(sources)
    raise TypeError(f"{type(node.operation).__name__} has no rule for signs")


def _signed_inputs(graph: Graph) -> set[Node]:
    """The inputs that are first rounded to a range with negative values, as they are or as a positive multiple."""
    signed: set[Node] = set()
    origins = {node: node for node in graph.inputs}
    for node in graph.nodes:
        if len(node.inputs) != 1 or node.inputs[0] not in origins:
            continue
        operation = node.operation
        if isinstance(operation, OnGrid):
            if not operation.starts_at_zero:
                signed.add(origins[node.inputs[0]])
        elif node.role in (Role.VIEW, Role.MOVE) or (
            isinstance(operation, Affine) and _sign(node, [_NEVER_NEGATIVE]) == _NEVER_NEGATIVE
        ):
            origins[node] = origins[node.inputs[0]]
    return signed


def _read_only_by_rectifiers(graph: Graph) -> set[Node]:
    """The tensors that nothing but a Relu or a Clip reads, directly or through views."""
    outputs = set(graph.presented_outputs)
    rectified: set[Node] = set()

    def rectifies(reader: Node) -> bool:
        operation = reader.measured_operation
        if isinstance(operation, Activation):
            return operation.function.is_relu or isinstance(operation.function, Clip)
        return reader.role is Role.VIEW and reader in rectified

    for node in reversed(graph.nodes):
        if node not in outputs and all(map(rectifies, graph.consumers[node])):
            rectified.add(node)
    return rectified
