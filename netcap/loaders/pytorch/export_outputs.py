"""Computes an export's outputs: by netcap's graph as far as that reaches, and from there by onnx's own evaluator."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from onnx import ModelProto, NodeProto, numpy_helper

from netcap.errors import ARCH_NONE, NoGraph
from netcap.graph.nodes import Graph, Port
from netcap.graph.walk import run
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.operators.table import named
from netcap.weights.tensors import Array


def not_comparable(reason: str) -> NoGraph:
    return NoGraph(
        f"the module cannot be compared with its export, because {reason}",
        "Wrap it in a module that returns the tensors to measure. "
        f"Or call torch.onnx.export yourself, and give netcap the result. {ARCH_NONE}",
    )


def comparable_outputs(proto: ModelProto, graph: Graph) -> list[int]:
    """The positions of the outputs that follow from the measured tensors, and from no random number."""
    drawing = named(Trait.RANDOM)
    random = _following(proto, {name for node in proto.graph.node if node.op_type in drawing for name in node.output})
    positions: set[int] = set()
    for port in graph.output_ports:
        following = _following(proto, {port.name}) - random
        if not (own := {i for i, output in enumerate(proto.graph.output) if output.name in following}):
            raise not_comparable(f"no output follows from {port.name!r} without random numbers")
        positions |= own
    return sorted(positions)


def _following(proto: ModelProto, names: set[str]) -> set[str]:
    """These tensors, and all that are computed from them."""
    found = names.copy()
    for node in proto.graph.node:
        if not found.isdisjoint(node.input):
            found.update(node.output)
    return found


def export_outputs(proto: ModelProto, graph: Graph, inputs: Mapping[str, Array], names: list[str]) -> list[Array]:
    """The tensors of these names, in float64. Every batch in `inputs` repeats its first two examples."""
    fed = [inputs[port.name].reshape(-1, port.node.size) for port in graph.input_ports if port.node]
    results = run(graph, [examples[:2] for examples in fed])
    values = dict(inputs)
    for port, result in zip(graph.output_ports, results, strict=True):
        values[port.name] = _as_batch(port, np.resize(result, (len(fed[0]), *result.shape[1:])))
    if not values.keys() >= set(names):
        try:
            _evaluate_rest(proto, values, names)
        except Exception as error:
            raise not_comparable("what follows the measured tensors cannot be run without a runtime") from error
    return [np.asarray(values[name], np.float64) for name in names]


def _as_batch(port: Port, examples: Array) -> Array:
    if port.batch is None:
        return np.asarray(examples[0])
    return examples.reshape(len(examples), port.batch.outer, -1).swapaxes(0, 1).reshape(port.batch.shape)


def _evaluate_rest(proto: ModelProto, values: dict[str, Array], names: list[str]) -> None:
    """Adds the missing tensors to the values. Every operator gets its floats in float64."""
    from onnx.reference import ReferenceEvaluator

    needed, nodes = set(names) - values.keys(), list[NodeProto]()
    for node in reversed(proto.graph.node):
        if not needed.isdisjoint(node.output):
            nodes.append(node)
            needed.update(name for name in node.input if name not in values)
    values |= {each.name: numpy_helper.to_array(each) for each in proto.graph.initializer if each.name in needed}
    opsets = {each.domain: each.version for each in proto.opset_import}
    for node in reversed(nodes):
        given = {name: np.asarray(values[name]) for name in node.input if name}
        wide = {name: x.astype(np.float64) if "float" in x.dtype.name else x for name, x in given.items()}
        results = ReferenceEvaluator(node, opsets, list(proto.functions)).run(None, wide)
        for name, result in zip(node.output, results, strict=False):
            values.setdefault(name, np.asarray(result))
