"""Runs the passes that turn the calls of a deployed model into plain ones."""

from __future__ import annotations

from collections.abc import Sequence

from netcap.errors import NetcapError
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.file import OnnxFile, text
from netcap.loaders.onnx.known import KnownValues
from netcap.loaders.onnx.normalize import fused
from netcap.loaders.onnx.normalize.branches import deciding_shapes, taken_branch
from netcap.loaders.onnx.normalize.quantized import operators, packed_product
from netcap.loaders.onnx.normalize.quantized.integer_products import scaled_product
from netcap.loaders.onnx.normalize.quantized.real_values import in_real_values
from netcap.loaders.onnx.normalize.writer import COMPOSITES, Names, Unsupported, Writer, spelled_out, unsupported
from netcap.loaders.reach import reaching
from netcap.options import Options

# Importing these fills the table of composite operators.
__all__ = ["fused", "operators", "packed_product", "simplified"]

_BLOCKED_LAYOUT = "com.microsoft.nchwc"


def simplified(file: OnnxFile, calls: Sequence[Call], options: Options) -> list[Call]:
    graph = file.proto.graph
    outputs = [*(text(value.name) for value in graph.output), *options.outputs]
    live = reaching(calls, outputs)
    if any(call.domain == _BLOCKED_LAYOUT for call in live):
        raise NetcapError(
            "onnxruntime has rearranged the weights for one kind of processor (the nchwc layout)",
            "Save the model with the optimization level ORT_ENABLE_EXTENDED or lower, in place of ORT_ENABLE_ALL.",
        )
    given = {*file.initializers, *(text(value.name) for value in graph.input)}
    names = Names(given.union(name for call in calls for name in (*call.reads, *call.writes)))
    plain = in_real_values(file, _standard_calls(file, live, names, options), names)
    # The file's own idle calls stay, for the plan to report. Those that have just become idle go.
    replaced = set(live)
    idle = [call for call in calls if call not in replaced]
    return reaching([*plain, *idle], [*outputs, *(name for call in idle for name in call.writes)])


def _standard_calls(file: OnnxFile, calls: Sequence[Call], names: Names, options: Options) -> list[Call]:
    """With each If decided, and each composite operator spelled out. Integers are quantized and dequantized."""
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
            parts = spelled_out(call, writer) if call.name in COMPOSITES else scaled_product(call, writer) or [call]
        except Unsupported as why:
            parts = [unsupported(call, why)]
        except NetcapError as error:
            raise error.within(str(call), "Export the model again.") from None
        # The writer has told `known` of the others.
        known.add(parts[-1])
        standard += parts
    return standard
