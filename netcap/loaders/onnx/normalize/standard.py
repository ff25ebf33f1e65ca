"""Decides each If, and spells out the operators that stand for several standard ones."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

from netcap.errors import NetcapError
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.file import EXPORT_AGAIN, OnnxFile, text
from netcap.loaders.onnx.known import KnownValues
from netcap.loaders.onnx.normalize import fused  # noqa: F401 (it fills the table)
from netcap.loaders.onnx.normalize.branches import deciding_shapes, taken_branch
from netcap.loaders.onnx.normalize.quantized import packed_product  # noqa: F401 (it fills the table)
from netcap.loaders.onnx.normalize.quantized.integer_products import scaled_product
from netcap.loaders.onnx.normalize.writer import Names, Unsupported, Writer, unsupported
from netcap.loaders.reach import reaching
from netcap.options import Options


def in_standard_operators(file: OnnxFile, calls: Sequence[Call], names: Names, options: Options) -> list[Call]:
    """An operator on integers becomes one on floats, between DequantizeLinear and QuantizeLinear."""
    if any(call.domain == "com.microsoft.nchwc" for call in calls):
        raise NetcapError(
            "onnxruntime has rearranged the weights for one kind of processor (the nchwc layout)",
            "Save the model with the optimization level ORT_ENABLE_EXTENDED or lower, in place of ORT_ENABLE_ALL.",
        )
    shapes = deciding_shapes(file, options.input_shapes)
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
