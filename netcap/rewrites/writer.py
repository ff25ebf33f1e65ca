"""Writes a dense network as ONNX, with the inputs and outputs of the original."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, checker, defs, helper, numpy_helper

from netcap.graph.nodes import Graph, Port
from netcap.rewrites.dense import Dense, MatrixLayer, out_of_range
from netcap.version import __version__
from netcap.weights.tensors import Array

_OLDEST_OPSET = 17


def write_onnx(network: Dense, original: Graph) -> ModelProto:
    writer = _OnnxWriter(network, original)
    tensors = [writer.flat_input(port) for port in original.input_ports if port.node]
    for number, layer in enumerate(network.layers[len(tensors) :], start=1):
        tensors.append(writer.layer(f"layer{number}", layer, tensors))
    selected = [writer.selection(entries, tensors) for entries in network.outputs]
    outputs = [writer.output(port, selected[i]) for port, i in zip(original.output_ports, network.ports, strict=True)]
    inputs = [_declaration(port.name, port.dtype, _input_axes(port)) for port in original.input_ports]
    opsets = [helper.make_opsetid("", _opset_for(original))]
    model = helper.make_model(
        helper.make_graph(writer.nodes, "netcap", inputs, outputs, writer.initializers),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="netcap",
        producer_version=__version__,
    )
    checker.check_model(model)
    return model


def _opset_for(original: Graph) -> int:
    """The oldest whose Cast knows the types of all inputs and outputs. For float8 that is 19."""
    names = {f"tensor({TensorProto.DataType.Name(_type_code(port.dtype)).lower()})" for port in original.ports}
    for opset in range(_OLDEST_OPSET, defs.onnx_opset_version() + 1):
        if names <= set(defs.get_schema("Cast", opset).type_constraints[0].allowed_type_strs):
            return opset
    return _OLDEST_OPSET


def _type_code(dtype: str | np.dtype[Any]) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _declaration(name: str, dtype: str, axes: Sequence[int | str]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, _type_code(dtype), [size or None for size in axes])


def _input_axes(port: Port) -> Sequence[int | str]:
    if port.node is None:
        return port.declared
    return (*(port.declared[:1] or ("batch",)), *port.node.shape[1:]) if port.batch else port.node.shape


class _OnnxWriter:
    def __init__(self, network: Dense, original: Graph) -> None:
        self.network = network
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.input_names = {port.name for port in original.input_ports}
        self.taken = {port.name for port in original.ports}
        self.examples = next((_input_axes(port)[0] for port in original.input_ports if port.batch), 1)

    def _fresh(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            name = f"{name}_{len(self.taken)}"
        self.taken.add(name)
        return name

    def _node(self, operator: str, inputs: Sequence[str], name: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [self._fresh(name)], **attributes))
        return str(self.nodes[-1].output[0])

    def _constant(self, name: str, values: Array) -> str:
        self.initializers.append(numpy_helper.from_array(values, self._fresh(name)))
        return self.initializers[-1].name

    def _weights(self, name: str, values: Array) -> str:
        rounded = values.astype(self.network.dtype)
        if not np.isfinite(rounded).all():
            raise out_of_range(self.network.dtype)
        return self._constant(name, rounded)

    def _reshape(self, x: str, shape: Sequence[int]) -> str:
        return self._node("Reshape", [x, self._constant("shape", np.array(shape, np.int64))], "reshaped")

    def _cast(self, x: str, source: str, target: str) -> str:
        return x if source == target else self._node("Cast", [x], "cast", to=_type_code(target))

    def flat_input(self, port: Port) -> str:
        assert port.node
        x = self._cast(port.name, port.dtype, self.network.dtype.name)
        return x if port.node.shape == (1, port.node.size) else self._reshape(x, (-1, port.node.size))

    def layer(self, name: str, layer: MatrixLayer, tensors: Sequence[str]) -> str:
        """One Gemm for each group of sources, which adds the total so far."""
        groups = self._grouped(layer.weights)
        total = [self._weights(f"{name}.bias", layer.bias)] if layer.bias.any() else []
        for group in groups:
            is_result = group is groups[-1] and not layer.relu
            matrix = np.hstack([layer.weights[source] for source in group])
            inputs = [self._joined(group, tensors), self._weights(f"{name}.weight", matrix), *total]
            total = [self._node("Gemm", inputs, name if is_result else f"{name}.sum", transB=1)]
        return self._node("Relu", total, name) if layer.relu else total[0]

    def _grouped(self, sources: Collection[int]) -> list[list[int]]:
        """Layers of ReLU units share a group. A linear layer stays alone, or the Concat would be read as the layer."""
        relu = [source for source in sources if self.network.layers[source].relu]
        return [[source] for source in sources if not self.network.layers[source].relu] + ([relu] if relu else [])

    def _joined(self, layers: Sequence[int], tensors: Sequence[str]) -> str:
        parts = [tensors[index] for index in layers]
        return self._node("Concat", parts, "joined", axis=1) if len(parts) > 1 else parts[0]

    def selection(self, entries: Array, tensors: Sequence[str]) -> str:
        used = [int(index) for index in np.unique(entries[:, 0])]
        *firsts, width = accumulate((len(self.network.layers[index]) for index in used), initial=0)
        positions = np.array(firsts)[np.searchsorted(used, entries[:, 0])] + entries[:, 1]
        x = self._joined(used, tensors)
        if np.array_equal(positions, np.arange(width)):
            return x
        return self._node("Gather", [x, self._constant("positions", positions.astype(np.int64))], "selected", axis=1)

    def output(self, port: Port, x: str) -> ValueInfoProto:
        assert port.node
        shape = port.batch.shape if port.batch else port.node.shape
        if port.batch and port.batch.outer > 1:
            x = self._reshape(x, (-1, port.batch.outer, port.node.size // port.batch.outer))
            x = self._node("Transpose", [x], "transposed", perm=(1, 0, 2))
        x = self._cast(self._reshape(x, shape), self.network.dtype.name, port.dtype)
        if port.name not in self.input_names:
            self.taken.remove(port.name)
        name = self._node("Identity", [x], port.name)
        axes = [self._batch_axis(port.node.shape[axis]) if size < 0 else size for axis, size in enumerate(shape)]
        return _declaration(name, port.dtype, axes)

    def _batch_axis(self, per_example: int) -> int | str:
        if isinstance(self.examples, int):
            return self.examples * per_example
        return self.examples if per_example == 1 else ""
