"""Decides each If, and spells out the operators that stand for several standard ones."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence

from netcap.errors import NetcapError, ShapeError
from netcap.loaders.calls import reaching
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.file import EXPORT_AGAIN, OnnxFile, text
from netcap.loaders.onnx.known import KnownValues
from netcap.loaders.onnx.normalize import sequences  # noqa: F401
from netcap.loaders.onnx.normalize.quantized.operators import scaled_product
from netcap.loaders.onnx.normalize.writer import Names, Unsupported, Writer, unsupported
from netcap.loaders.unreadable import Unreadable
from netcap.options import Options, Shape


def in_standard_operators(file: OnnxFile, calls: Sequence[Call], names: Names, options: Options) -> list[Call]:
    """The calls in standard operators. One on integers becomes one on floats, between the two quantizers."""
    if any(call.domain == "com.microsoft.nchwc" for call in calls):
        raise Unreadable(
            "onnxruntime has rearranged the weights for one kind of processor (the nchwc layout)",
            "Save the model with the optimization level ORT_ENABLE_EXTENDED or lower, in place of ORT_ENABLE_ALL.",
        )
    shapes = deciding_shapes(file, _named(file, calls, options))
    has_free_axes = any(text(value.name) not in shapes for value in file.proto.graph.input)
    known, standard = KnownValues(file, shapes=shapes), []
    pending = list(reversed(calls))
    while pending:
        call = pending.pop()
        writer = Writer(call.writes[0], names, known)
        try:
            if call.name == "If":
                pending += reversed(reaching(taken_branch(call, known, has_free_axes), call.writes))
                continue
            parts = _spelled_out(call, writer) if call.record.spell else scaled_product(call, writer) or [call]
        except Unsupported as why:
            parts = [unsupported(call, why)]
        except NetcapError as error:
            raise error.within(str(call), "Export the model again.") from None
        # The writer has told `known` of the others.
        known.add(parts[-1])
        standard += parts
    return standard


def _spelled_out(call: Call, writer: Writer) -> list[Call]:
    spell, attributes = call.record.spell, call.values()
    assert spell is not None
    signature = inspect.signature(spell)
    try:
        signature.bind(writer, *call.inputs, **attributes)
    except TypeError:
        raise NetcapError("it has other inputs or attributes than netcap knows", EXPORT_AGAIN) from None
    if len(call.outputs) != 1:
        raise NetcapError("it has the wrong number of outputs", EXPORT_AGAIN)
    for name, value in attributes.items():
        formal = signature.parameters.get(name)
        expected = list if formal and isinstance(formal.default, tuple) else type(formal and formal.default)
        if formal and formal.default is not None and not isinstance(value, expected):
            raise NetcapError(f"the attribute {name!r} has the wrong type", EXPORT_AGAIN)
    return writer.ending_in(spell(writer, *call.inputs, **attributes), call.outputs[0])


def _named(file: OnnxFile, calls: Sequence[Call], options: Options) -> Mapping[str, Shape]:
    """A shape without a name is for the only input whose values are read. The lowering refuses it if there are more."""
    shapes = dict(options.input_shapes)
    valued = reaching(calls, options.outputs or file.outputs, lambda call: call.value_inputs)
    read = {name for call in valued for name in call.value_inputs}
    if "" in shapes and len(inputs := read.intersection(file.inputs)) == 1:
        shapes.setdefault(min(inputs), shapes[""])
    return shapes


def deciding_shapes(file: OnnxFile, given: Mapping[str, Shape]) -> dict[str, Shape]:
    """The shapes of the inputs that have one. The user's sizes fill the free axes; else there is a single example."""
    shapes = {}
    for value in file.proto.graph.input:
        name, tensor = text(value.name), value.type.tensor_type
        declared = [axis.dim_value for axis in tensor.shape.dim]
        if name in given and not tensor.HasField("shape"):
            shapes[name] = given[name]
        elif name in given and len(given[name]) == len(declared):
            shapes[name] = tuple(own if own > 0 else size for own, size in zip(declared, given[name], strict=True))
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
            "Give the sizes, like --input-shape 1,3,224,224, or NAME=1,3,224,224 if there are several inputs.",
        )
    if condition is None:
        raise Unsupported("with a condition on a shape that netcap cannot work out")
    if condition.size != 1 or condition.dtype.kind != "b":
        raise ShapeError("its condition is not one truth value")
    branch: list[Call] = call.settings["branch"]("then_branch" if condition.whole().item() else "else_branch")
    return branch
