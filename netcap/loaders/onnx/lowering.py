"""Turns the calls of a plan into primitives, for given input shapes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from netcap.errors import NetcapError
from netcap.graph.builder import Builder
from netcap.graph.nodes import Graph, Node, Port
from netcap.loaders.onnx.calls import Call, text
from netcap.loaders.onnx.constants import ConstantFolder, placeholder
from netcap.loaders.onnx.file import EXPORT_AGAIN, OnnxFile, element_type, is_float
from netcap.loaders.onnx.operators import OPERATORS
from netcap.loaders.onnx.operators.registry import OperatorContext
from netcap.loaders.onnx.plan import Plan
from netcap.options import Shape
from netcap.weights.tensors import Tensor


def declared_axes(value: ValueInfoProto) -> tuple[int | str, ...]:
    """A free axis gives its name, which may be empty."""
    return tuple(
        axis.dim_value if axis.dim_value > 0 else text(axis.dim_param) for axis in value.type.tensor_type.shape.dim
    )


@contextmanager
def _at(place: object) -> Iterator[None]:
    try:
        yield
    except NetcapError as error:
        raise error.within(str(place), "Check --input-shape if you gave one, or export the model again.") from None


def _require_real(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject or dtype.kind in "cUS":
        raise NetcapError(f"tensor {name!r} does not hold real numbers", EXPORT_AGAIN)


class Lowering:
    def __init__(self, file: OnnxFile, plan: Plan) -> None:
        self.file, self.plan = file, plan
        self.notes: dict[str, None] = {}
        read = {name for call in plan.calls for name in call.reads}
        stored = {text(proto.name): proto for proto in file.proto.graph.initializer}
        self.constants = {name: file.tensor(proto, name) for name, proto in stored.items() if name in read}
        # What no input's shape affects is folded once, however many shapes are tried.
        self.remaining: list[Call] = []
        folder = ConstantFolder(file)
        for call in plan.calls:
            if all(name in self.constants for name in call.reads):
                with _at(call):
                    results = folder.fold(call, [self.constants[name] if name else None for name in call.inputs])
                self.constants.update(zip(call.outputs, results, strict=False))
            else:
                self.remaining.append(call)

    def graph(self, shapes: Mapping[str, Shape], examples: int) -> Graph:
        """The graph at these shapes. Sizes are held against the limits for each of the examples."""
        builder, folder = Builder(examples), ConstantFolder(self.file, examples)
        constants, nodes = dict(self.constants), dict[str, Node]()
        types: dict[str, np.dtype[Any]] = {}
        for name, shape in shapes.items():
            builder.name = name
            with _at(f"input {name!r}"):
                nodes[name] = builder.input(shape)
                types[name] = element_type(self.plan.inputs[name].type.tensor_type.elem_type)
                _require_real(name, types[name])

        def constant(name: str) -> Tensor | None:
            if name in nodes:
                return placeholder(name, nodes[name].shape, types[name])
            return constants[name] if name else None

        for call in self.remaining:
            with _at(call):
                if call.writes[0] not in self.plan.computed:
                    results = folder.fold(call, [constant(name) for name in call.inputs])
                    constants.update(zip(call.outputs, results, strict=False))
                    continue
                dtype = self._result_type(call, types, constants)
                builder.name = call.writes[0]
                outputs = self._lower(call, builder, [nodes.get(name) or constant(name) for name in call.inputs])
                for name, node in zip(call.outputs, outputs, strict=False):
                    if name:
                        nodes[name], types[name] = node, dtype

        inputs = [
            Port(name, nodes.get(name), _type_name(value), declared_axes(value))
            for name, value in self.plan.inputs.items()
        ]
        ports = [Port(name, nodes[name], types[name].name) for name in self.plan.outputs]
        return Graph(tuple(builder.nodes), tuple(inputs), tuple(ports)).pruned()

    def _lower(self, call: Call, builder: Builder, inputs: list[Node | Tensor | None]) -> list[Node]:
        operator, schema = OPERATORS[call.name], call.schema()
        for name in (name for name in call.attributes if name not in operator.parameters):
            raise NetcapError(f"netcap does not handle the attribute {name!r}", "Export with an older opset.")
        for tensor in inputs:
            if isinstance(tensor, Tensor):
                _require_real(tensor.name, tensor.dtype)
        context = OperatorContext(builder, schema.since_version, call.outputs, self.notes)
        result = operator.lower(context, *inputs, **call.values())
        return result if isinstance(result, list) else [result]

    def _result_type(
        self, call: Call, types: Mapping[str, np.dtype[Any]], constants: Mapping[str, Tensor]
    ) -> np.dtype[Any]:
        source = next(types[name] for name in call.inputs if name in types)
        if call.operator not in ("Cast", "CastLike"):
            if not is_float(source) and not OPERATORS[call.name].any_type:
                raise NetcapError(f"it computes in {source}, not in floats", "Export the model with float tensors.")
            return np.dtype(np.float32) if call.operator == "Scaler" else source
        call.schema()
        if call.operator == "Cast":
            target = element_type(call.attributes["to"].i)
        else:
            target = types[call.inputs[1]] if call.inputs[1] in types else constants[call.inputs[1]].dtype
        if target != source and not (is_float(target) and target.itemsize > 1):
            raise NetcapError(f"a cast from {source} to {target} is not supported", "Export the unquantized model.")
        return target


def _type_name(value: ValueInfoProto) -> str:
    code = value.type.tensor_type.elem_type
    return element_type(code).name if code else "float32"
