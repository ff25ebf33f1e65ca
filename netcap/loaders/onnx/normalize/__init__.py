"""The calls of a model in plain float operators: no If that can be decided, nothing fused, no integers."""

from __future__ import annotations

from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.file import OnnxFile
from netcap.loaders.onnx.normalize.inlining import ordered_calls
from netcap.options import Options

# The standard operators that are replaced. All others that are belong to onnxruntime.
_REPLACED = ("If", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul")


def plain_calls(file: OnnxFile, options: Options) -> list[Call]:
    file.require_distinct_names()
    calls = ordered_calls(file.proto)
    if not any(call.operator in _REPLACED or call.domain.startswith("com.microsoft") for call in calls):
        return calls
    # Most models never need this, and importing it takes time.
    from netcap.loaders.onnx.normalize.simplifying import simplified

    return simplified(file, calls, options)
