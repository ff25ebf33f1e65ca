"""Turns the calls of a plan into primitives, for given input shapes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, ValueInfoProto

from netcap.errors import NetcapError
from netcap.graph.builder import Builder, broadcast_shape
from netcap.graph.columns import OneHot
from netcap.graph.nodes import Graph, Node, Port
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.constants import ConstantFolder, Placeholder
from netcap.loaders.onnx.file import EXPORT_AGAIN, OnnxFile, element_type, is_float, text
from netcap.loaders.onnx.operators.table import OperatorContext
from netcap.loaders.onnx.plan import LoweringPlan, string_categories
from netcap.loaders.unreadable import Unreadable
from netcap.options import Shape
from netcap.weights.tensors import Tensor

_CHECK_SHAPE = "Check --input-shape if you gave one, or export the model again."


def declared_axes(value: ValueInfoProto) -> tuple[int | str, ...]:
    """The declared size of each axis. For a free axis it is the name, which may be empty."""
    return tuple(
        axis.dim_value if axis.dim_value > 0 else text(axis.dim_param) for axis in value.type.tensor_type.shape.dim
    )


def _located(error: NetcapError, call: Call) -> NetcapError:
    located = error.within(str(call), _CHECK_SHAPE)
    return located.at(call.writes) if isinstance(located, Unreadable) else located


def _require_real(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject or dtype.kind in "cUS":
        raise Unreadable(f"tensor {name!r} does not hold real numbers", EXPORT_AGAIN)


class Lowering:
    """Folds constants once, then builds a graph for each input shape that has to be tried."""

    def __init__(self, file: OnnxFile, plan: LoweringPlan) -> None:
        self.file, self.plan = file, plan
        self.notes: dict[str, None] = {}
        self.strings = string_categories(plan.calls)
        read = {name for call in plan.calls for name in call.reads}
        self.constants = {name: file.tensor(proto, name) for name, proto in file.initializers.items() if name in read}
        # Those of the last graph that was built. Until then, only the constants that no shape changes.
        self.tensors = Tensors(self, 1)
        self.constants = self.tensors.constants
        self.remaining: list[Call] = []
        for call in plan.calls:
            if call.writes[0] not in plan.wiring.computed and all(name in self.constants for name in call.reads):
                self.tensors.add(call)
            else:
                self.remaining.append(call)

    def graph(self, shapes: Mapping[str, Shape], examples: int) -> Graph:
        """The graph at these shapes. Sizes are held against the limits for each of the examples."""
        tensors, values = Tensors(self, examples), self.plan.wiring.inputs
        for name, shape in shapes.items():
            try:
                tensors.add_input(name, shape, element_type(values[name].type.tensor_type.elem_type))
                if not (tensors.types[name].hasobject and name in self.plan.categorical):
                    _require_real(name, tensors.types[name])
            except NetcapError as error:
                raise error.within(f"input {name!r}", _CHECK_SHAPE) from None
        for call in self.remaining:
            tensors.add(call)
        self.tensors = tensors
        nodes = tensors.nodes
        inputs = [self._input_port(name, nodes.get(name)) for name in values]
        outputs = [Port(name, nodes[name], tensors.types[name].name) for name in self.plan.cut.outputs]
        return Graph(tuple(tensors.builder.nodes), tuple(inputs), tuple(outputs)).pruned()

    def _input_port(self, name: str, node: Node | None) -> Port:
        value = self.plan.wiring.inputs[name]
        dtype = element_type(value.type.tensor_type.elem_type or TensorProto.FLOAT)
        categories = tuple(each.decode(errors="replace") for each in self.strings) if dtype.hasobject else None
        return Port(name, node, dtype.name, declared_axes(value), categories=categories)


class Tensors:
    """The tensors of a graph at one set of input shapes, by their names."""

    def __init__(self, lowering: Lowering, examples: int) -> None:
        self.plan, self.notes, self.strings = lowering.plan, lowering.notes, lowering.strings
        self.encodings: dict[Hashable, Node] = {}
        self.builder, self.folder = Builder(examples), ConstantFolder(lowering.file, examples)
        self.constants = dict(lowering.constants)
        self.nodes: dict[str, Node] = {}
        self.types: dict[str, np.dtype[Any]] = {}

    def add_input(self, name: str, shape: Shape, dtype: np.dtype[Any]) -> None:
        """Adds an input, or a stand-in for a tensor of which only the shape and the type are needed."""
        self.builder.name = name
        self.nodes[name], self.types[name] = self.builder.input(shape), dtype

    def add(self, call: Call) -> None:
        try:
            if call.writes[0] not in self.plan.wiring.computed:
                results = self.folder.fold(call, [self.tensor(name) if name else None for name in call.inputs])
                self.constants.update(zip(call.outputs, results, strict=False))
            elif call.needs_only_shape(self.plan.valued):
                call.schema()
                shapes = [self.tensor(name).shape for name in call.reads]
                # Before opset 7, only the second operand was broadcast.
                broadcasts = Trait.BROADCASTS in call.traits and "axis" not in call.attributes
                shape = broadcast_shape(*shapes) if broadcasts else shapes[0]
                self.add_input(call.outputs[0], shape, self.result_type(call))
            else:
                self._lower(call)
        except NetcapError as error:
            raise _located(error, call) from None

    def tensor(self, name: str) -> Tensor:
        """A constant, or a placeholder with the shape and type of a computed tensor."""
        if name in self.nodes:
            return Placeholder(name, self.nodes[name].shape, self.types[name])
        return self.constants[name]

    def result_type(self, call: Call) -> np.dtype[Any]:
        if call.name == "Cast":
            return element_type(call.attributes["to"].i)
        result_type = call.record.result_type
        if result_type is None:
            return self._source_type(call)
        return self.tensor(call.inputs[result_type]).dtype if isinstance(result_type, int) else np.dtype(result_type)

    def _source_type(self, call: Call) -> np.dtype[Any]:
        return next(self.types[name] for name in call.inputs if name in self.types)

    def _is_encoding(self, name: str) -> bool:
        return isinstance(self.nodes[name].behind_views.operation, OneHot)

    def _lower(self, call: Call) -> None:
        operator, schema = call.record, call.schema()
        assert operator.lower is not None
        if unknown := [name for name in call.attributes if name not in operator.known_attributes]:
            raise Unreadable(f"netcap does not handle the attribute {unknown[0]!r}", "Export with an older opset.")
        dtype = self.result_type(call)
        # Every type of number holds the 0 and 1 of an encoding.
        keeps_encoding = Trait.CAST in call.traits and not dtype.hasobject and self._is_encoding(call.inputs[0])
        if not (keeps_encoding or self.plan.valued.isdisjoint(call.writes)):
            _check_types(call, self._source_type(call), dtype, call.writes[0] in self.plan.categorical)
        inputs = [self.nodes.get(name) or self.constants.get(name) for name in call.inputs]
        for tensor in inputs:
            if isinstance(tensor, Tensor):
                _require_real(tensor.name, tensor.dtype)
        self.builder.name = call.writes[0]
        context = OperatorContext(
            self.builder, schema.since_version, call.outputs, self.notes, self.strings, self.encodings
        )
        result = operator.lower(context, *inputs, **call.values())
        for name, node in zip(call.outputs, result if isinstance(result, list) else [result], strict=False):
            if name:
                self.nodes[name], self.types[name] = node, dtype


def _check_types(call: Call, source: np.dtype[Any], result: np.dtype[Any], is_category: bool) -> None:
    if call.operator == "OneHotEncoder" and source.hasobject != ("cats_strings" in call.attributes):
        raise NetcapError("its categories are not of its input's type", EXPORT_AGAIN)
    if not is_float(source) and Trait.ANY_TYPE not in call.traits:
        raise Unreadable(f"it computes in {source}, not in floats", "Export the model with float tensors.")
    # A lookup cuts off fractions itself. A narrower type of whole numbers could wrap around.
    is_index = is_category and result.kind in "iu" and result.itemsize >= 4
    is_view = (is_index or (is_float(result) and result.itemsize > 1)) and not source.hasobject
    if result != source and Trait.CAST in call.traits and not is_view:
        raise Unreadable(
            f"a cast from {source} to {result} is not supported",
            "Such a cast changes values in steps, and the measures are not defined for that.",
        )
