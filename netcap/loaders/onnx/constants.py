"""Constant folding: computes the tensors that do not depend on an input's values."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TypeProto, checker, defs, helper, numpy_helper, shape_inference

from netcap import limits
from netcap.errors import NetcapError, ShapeError
from netcap.graph.builder import broadcast_shape
from netcap.loaders.onnx import calls
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.file import EXPORT_AGAIN, OnnxFile, element_type, is_float
from netcap.loaders.onnx.operators.arguments import FOLD_FIRST, integers
from netcap.loaders.onnx.operators.grid import IntegerGrid, dequantized, quantized
from netcap.loaders.onnx.operators.sequences import item_bounds
from netcap.loaders.onnx.operators.table import FoldContext
from netcap.loaders.unreadable import Unreadable
from netcap.options import Shape
from netcap.weights.tensors import Array, ArrayTensor, Tensor, TransposedTensor, compact

INFERENCE_ERRORS = (shape_inference.InferenceError, checker.ValidationError)
_SMALL_ENTRIES = 1024


class Placeholder(Tensor):
    """A stand-in for a computed tensor, for the operators that read only its shape or type."""

    def __init__(self, name: str, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.name, self.shape, self.dtype = name, shape, dtype

    def read(self, start: int, stop: int) -> Array:
        raise TypeError(f"the values of {self.name!r} are not known")


class ConstantFolder:
    def __init__(self, file: OnnxFile, examples: int = 1) -> None:
        self.file, self.examples = file, examples
        self.bytes = 0

    def fold(self, call: Call, inputs: Sequence[Tensor | None]) -> list[Tensor]:
        schema = call.schema()
        if (result := self._without_evaluating(call, inputs)) is not None:
            return [result]
        if call.operator == "CastLike" and inputs[1]:
            inputs = [inputs[0], ArrayTensor(inputs[1].name, np.zeros(0, inputs[1].dtype))]
        given = {f"in{i}": tensor for i, tensor in enumerate(inputs) if tensor}
        for tensor in given.values():
            limits.CONSTANT_BYTES.check(tensor.size * tensor.dtype.itemsize, f"the constant {tensor.name!r}")
        arrays = {name: tensor.whole() for name, tensor in given.items()}
        results = self._evaluate(call, schema, arrays)
        # A result is named after the stored tensor that made it not finite, because the user knows that name.
        culprit = next((given[name].name for name, a in arrays.items() if is_float(a.dtype) and _spoilt(a)), None)
        return [ArrayTensor(culprit or name, values) for name, values in zip(call.outputs, results, strict=False)]

    def _without_evaluating(self, call: Call, inputs: Sequence[Tensor | None]) -> Tensor | None:
        """The common cases, which leave a stored weight on disk and a repeated value stored once."""
        name, attributes = call.outputs[0], call.values()
        if call.operator == "Constant":
            return self._constant(name, attributes)
        x, other = inputs[0], inputs[-1]
        assert x is not None
        match call.operator:
            case "Identity":
                return x
            case "Dropout" if len(call.outputs) == 1 and not any(inputs[2:]):
                return x
            case "Shape":
                sizes = x.shape[attributes.get("start", 0) : attributes.get("end")]
                return ArrayTensor(name, np.array(sizes, np.int64))
            case "Size":
                return ArrayTensor(name, np.array(min(x.size, 2**63 - 1), np.int64))
            case "Transpose" if len(x.shape) == 2 and attributes.get("perm", [1, 0]) == [1, 0]:
                return TransposedTensor(x)
            case "Cast" | "CastLike" if other:
                dtype = element_type(attributes["to"]) if call.operator == "Cast" else other.dtype
                if is_float(x.dtype) and dtype.kind == "f" and dtype.itemsize > 1:
                    if isinstance(x, ArrayTensor):
                        return self._repeated(x.name, compact(x.values).astype(dtype), x.shape)
                    return x.converted(dtype)
            case "QuantizeLinear" | "DequantizeLinear":
                scale, zero_point = (*inputs, None)[1:3]
                assert scale is not None
                if call.operator == "QuantizeLinear":
                    return quantized(x, IntegerGrid.of(call, scale, zero_point))
                dtype = element_type(attributes["output_dtype"]) if attributes.get("output_dtype") else scale.dtype
                return dequantized(x, IntegerGrid.of(call, scale, zero_point, x.dtype), dtype)
            case "ConstantOfShape":
                value = self.file.tensor(attributes["value"], name).whole() if attributes else np.zeros(1, np.float32)
                if value.size != 1:
                    raise NetcapError("its value is not one number", EXPORT_AGAIN)
                return self._repeated(name, value.reshape(()), tuple(integers(x)))
            case calls.ITEM_BOUND:
                return ArrayTensor(name, np.array([item_bounds(*inputs)[attributes["is_end"]]], np.int64))
            case "Expand":
                return self._repeated(x.name, x.whole(), broadcast_shape(x.shape, tuple(integers(other))))
        return None

    def _constant(self, name: str, attributes: dict[str, Any]) -> Tensor:
        if len(attributes) != 1:
            raise NetcapError("it does not hold exactly one value", EXPORT_AGAIN)
        ((key, value),) = attributes.items()
        if key in ("value", "sparse_value"):
            return value if isinstance(value, Tensor) else self.file.tensor(value, name)
        return ArrayTensor(
            name, np.array(value, np.float32 if "float" in key else np.int64 if "int" in key else object)
        )

    def _repeated(self, name: str, values: Array, shape: Shape) -> Tensor:
        limits.AXES.check(len(shape), "the constant")
        if min(shape, default=0) < 0:
            raise ShapeError(f"the shape {list(shape)} has a negative size")
        size = math.prod(max(each, 1) for each in shape) * values.itemsize
        self._count(size // self.examples if size < 2**62 else size)
        return ArrayTensor(name, np.broadcast_to(values, shape))

    def _evaluate(self, call: Call, schema: defs.OpSchema, arrays: dict[str, Array]) -> list[Array]:
        assert call.record.fold is not None
        node = call.as_node()
        node.input[:] = [f"in{i}" if name else "" for i, name in enumerate(call.inputs)]
        node.output[:] = [f"out{i}" for i in range(len(call.outputs))]
        try:
            context = FoldContext(schema.since_version, self._reserve(node, schema, arrays))
            inputs = [_widened(arrays[name]) if name else None for name in node.input]
            with warnings.catch_warnings(action="ignore"):
                result = call.record.fold(context, *inputs, **call.values())
                results = zip(result if isinstance(result, list) else [result], context.types, strict=False)
                return [np.asarray(values).astype(dtype, order="C", copy=False) for values, dtype in results]
        except (ValueError, TypeError, LookupError, ArithmeticError, *INFERENCE_ERRORS) as error:
            raise ShapeError(f"its constant inputs do not fit it: {str(error).partition(chr(10))[0][:200]}") from None

    def _reserve(self, node: NodeProto, schema: defs.OpSchema, arrays: dict[str, Array]) -> list[np.dtype[Any]]:
        """Check the size of the results before they are made, and give their types."""
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        }
        small = {name: numpy_helper.from_array(a, name) for name, a in arrays.items() if a.size <= _SMALL_ENTRIES}
        opsets = [helper.make_opsetid("", schema.since_version)]
        inferred = shape_inference.infer_node_outputs(schema, node, types, small, opset_imports=opsets)
        # onnx 1.19 infers nothing for GreaterOrEqual and LessOrEqual.
        uninferred = np.dtype(bool) if schema.outputs[0].types == {"tensor(bool)"} else arrays["in0"].dtype
        size, dtypes = 0.0, []
        for name in node.output:
            tensor = inferred.get(name, TypeProto()).tensor_type
            dtypes.append(element_type(tensor.elem_type) if tensor.elem_type else uninferred)
            if node.op_type == "Range":
                start, stop, step = (float(array.item()) for array in arrays.values())
                size += abs((stop - start) / step) * 8
            elif tensor.HasField("shape") and all(axis.HasField("dim_value") for axis in tensor.shape.dim):
                size += math.prod(abs(axis.dim_value) for axis in tensor.shape.dim) * dtypes[-1].itemsize
            elif node.op_type in ("Tile", "Pad"):
                raise Unreadable("the size of its result is unknown", FOLD_FIRST)
            else:
                size += sum(array.size * array.ndim * 8 for array in arrays.values())
        self._count(size)
        return dtypes

    def _count(self, size: float) -> None:
        limits.CONSTANT_BYTES.check(size, "the constant")
        self.bytes += int(size)
        limits.ALL_CONSTANT_BYTES.check(self.bytes, "the total of folded constants")


def _widened(values: Array) -> Array:
    """Runtimes compute with floats of 16 bits in float32, and round once at the end."""
    return values.astype(np.float32) if is_float(values.dtype) and values.itemsize == 2 else values


def _spoilt(values: Array) -> bool:
    return not np.isfinite(compact(values)).all()
