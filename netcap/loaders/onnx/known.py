"""Constant folding and type inference on demand, for the passes that run before the lowering."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from onnx import TensorProto, TypeProto, helper, numpy_helper, shape_inference

from netcap.errors import NetcapError
from netcap.graph.builder import moved_order
from netcap.loaders.onnx.calls import MOVE_AXIS, OWN_DOMAIN, Call
from netcap.loaders.onnx.constants import INFERENCE_ERRORS, ConstantFolder, Placeholder
from netcap.loaders.onnx.file import OnnxFile, element_type, text
from netcap.options import Shape
from netcap.weights.tensors import Tensor

# Shape inference needs the values of axes, pads and the like, but never those of a weight.
_SMALL_ENTRIES = 64


class KnownValues:
    """Folds a constant on first use. One that depends on a shape is known only if the inputs' shapes are given."""

    def __init__(self, file: OnnxFile, calls: Iterable[Call] = (), shapes: Mapping[str, Shape] | None = None) -> None:
        self._file, self._folder = file, ConstantFolder(file)
        self._writers: dict[str, Call] = {}
        self._constants = set(file.initializers)
        self._values: dict[str, Tensor] = {}
        self._types: dict[str, TypeProto] = {}
        self._visited: set[Call] = set()
        self._knows_shapes = bool(shapes)
        for value in file.proto.graph.input:
            name, code = text(value.name), value.type.tensor_type.elem_type
            self._types[name] = helper.make_tensor_type_proto(code, (shapes or {}).get(name))
        for call in calls:
            self.add(call)

    def add(self, call: Call) -> None:
        """Registers a call, which must come after those that it reads."""
        self._writers.update(dict.fromkeys(call.writes, call))
        if call.record.folds and all(name in self._constants for name in call.value_inputs if name):
            self._constants.update(call.writes)

    def writer(self, name: str) -> Call | None:
        return self._writers.get(name)

    def is_constant(self, name: str) -> bool:
        """Whether it depends on no input's values, though it may on an input's shape."""
        return name in self._constants

    def get(self, name: str) -> Tensor | None:
        if name not in self._constants:
            return None
        pending = [self._writers[name]] if name in self._writers else []
        while pending:
            call = pending[-1]
            sources = [self._writers[source] for source in call.reads if source in self._writers]
            if unvisited := [source for source in sources if source not in self._visited]:
                pending += unvisited
                continue
            pending.pop()
            if call not in self._visited:
                self._visit(call)
                self._visited.add(call)
        return self._value(name)

    def if_foldable(self, name: str) -> Tensor | None:
        """Like `get`, but None for a constant whose folding fails. If that is measured, the lowering says why."""
        try:
            return self.get(name)
        except NetcapError:
            return None

    def _value(self, name: str) -> Tensor | None:
        if name not in self._values and name in self._file.initializers:
            self._values[name] = self._file.tensor(self._file.initializers[name], name)
        return self._values.get(name)

    def _visit(self, call: Call) -> None:
        if call.writes[0] not in self._constants:
            self._infer(call)
            return
        inputs = [self._value(name) or self._stand_in(name, call) if name else None for name in call.inputs]
        if all(tensor or not name for name, tensor in zip(call.inputs, inputs, strict=True)):
            try:
                self._values.update(zip(call.outputs, self._folder.fold(call, inputs), strict=False))
            except NetcapError as error:
                raise error.within(str(call), "Export the model again.") from None

    def _stand_in(self, name: str, reader: Call) -> Tensor | None:
        """For an operator that reads only the shape or the type of a computed tensor."""
        if name in reader.value_inputs or name not in self._types or not self._types[name].tensor_type.elem_type:
            return None
        tensor = self._types[name].tensor_type
        has_shape = tensor.HasField("shape") and all(axis.HasField("dim_value") for axis in tensor.shape.dim)
        if reader.operator != "CastLike" and not (has_shape and self._knows_shapes):
            return None
        return Placeholder(name, tuple(axis.dim_value for axis in tensor.shape.dim), element_type(tensor.elem_type))

    def _infer(self, call: Call) -> None:
        types: dict[str, TypeProto] = {}
        small: dict[str, TensorProto] = {}
        for name in call.reads:
            if value := self._value(name):
                types[name] = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
                if value.size <= _SMALL_ENTRIES:
                    small[name] = numpy_helper.from_array(value.whole(), name)
            elif name in self._types:
                types[name] = self._types[name]
            else:
                return
        if call.domain == OWN_DOMAIN:
            self._infer_own(call, types[call.inputs[0]])
            return
        if call.name in ("MaxPool", "AveragePool"):
            # For older opsets, onnx counts a last window that starts in the padding, which no runtime does.
            call = replace(call, opset=max(call.opset, 22))
        node = call.as_node()
        opsets = [helper.make_opsetid(call.domain, call.opset)]
        try:
            self._types.update(shape_inference.infer_node_outputs(call.schema(), node, types, small, None, opsets))
        except (NetcapError, ValueError, *INFERENCE_ERRORS):
            # The type stays unknown. If the call is measured, the lowering says what is wrong with it.
            return

    def _infer_own(self, call: Call, source: TypeProto) -> None:
        shape = None
        if call.operator == MOVE_AXIS and source.tensor_type.HasField("shape"):
            sizes = [axis.dim_value or None for axis in source.tensor_type.shape.dim]
            shape = [sizes[axis] for axis in moved_order(len(sizes), **call.settings)]
        self._types[call.outputs[0]] = helper.make_tensor_type_proto(source.tensor_type.elem_type, shape)
