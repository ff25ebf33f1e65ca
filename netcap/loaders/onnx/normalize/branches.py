"""Replaces an If by the branch that it takes, where the condition depends on constants and shapes only."""

from __future__ import annotations

from collections.abc import Mapping

from netcap.errors import NetcapError, ShapeError
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.file import OnnxFile, text
from netcap.loaders.onnx.known import KnownValues
from netcap.loaders.onnx.normalize.writer import Unsupported
from netcap.options import Shape


def deciding_shapes(file: OnnxFile, given: Mapping[str, Shape]) -> dict[str, Shape]:
    """The shapes of the inputs that have one: the user's, or the declared one for a single example."""
    shapes = {}
    for value in file.proto.graph.input:
        name, tensor = text(value.name), value.type.tensor_type
        declared = [axis.dim_value for axis in tensor.shape.dim]
        # A shape without a name is for the only input that is read. The lowering refuses it if there are more.
        if shape := given.get(name, given.get("")):
            fixed = len(declared) == len(shape) and declared[0] > 0
            shapes[name] = (declared[0], *shape[1:]) if fixed else shape
        elif tensor.HasField("shape") and all(size > 0 for size in declared[1:]):
            shapes[name] = tuple(max(size, 1) for size in declared)
    return shapes


def taken_branch(call: Call, known: KnownValues, has_free_axes: bool) -> list[Call]:
    call.schema()
    if not known.is_constant(call.inputs[0]):
        raise Unsupported("with a condition that depends on an input's values")
    condition = known.get(call.inputs[0])
    if condition is None and has_free_axes:
        raise NetcapError(
            "its condition depends on the shape of an input that has free axes",
            "Give the sizes, like --input-shape 1,3,224,224.",
        )
    if condition is None:
        raise Unsupported("with a condition on a shape that netcap cannot work out")
    if condition.size != 1 or condition.dtype.kind != "b":
        raise ShapeError("its condition is not one truth value")
    branch: list[Call] = call.settings["branch"]("then_branch" if condition.whole().item() else "else_branch")
    return branch
