"""Brings the calls of a file to the one form that is lowered. The two functions here run all passes, in order."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from netcap.errors import NetcapError, suggestion
from netcap.loaders.calls import reaching
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.file import EXPORT_AGAIN, OnnxFile
from netcap.loaders.onnx.normalize.activations import with_activations_recognized
from netcap.loaders.onnx.normalize.fused import with_classifiers_split
from netcap.loaders.onnx.normalize.gated_units import with_gated_units_marked
from netcap.loaders.onnx.normalize.inlining import ordered_calls
from netcap.loaders.onnx.normalize.quantized.real_values import QUANTIZERS, in_real_values
from netcap.loaders.onnx.normalize.sources import computed_tensors, with_sources
from netcap.loaders.onnx.normalize.standard import in_standard_operators
from netcap.loaders.onnx.normalize.writer import Names
from netcap.options import Options


def plain_calls(file: OnnxFile, options: Options) -> list[Call]:
    """The passes that leave only standard operators on floats: no local function, If, fusion or quantized integer."""
    file.require_distinct_names()
    calls = ordered_calls(file.proto)
    if not any(map(_may_be_replaced, calls)):
        return calls
    outputs, names = [*file.outputs, *options.outputs], Names(file, calls)
    live = reaching(calls, outputs)
    plain = in_standard_operators(file, live, names, options)
    plain = in_real_values(file, plain, names)
    # The file's own idle calls stay, for a note to count. Those that have just become idle go.
    replaced = set(live)
    idle = [call for call in calls if call not in replaced]
    return reaching([*plain, *idle], [*outputs, *(name for call in idle for name in call.writes)])


def needed_calls(file: OnnxFile, calls: Sequence[Call], chosen: Sequence[str]) -> tuple[list[Call], int]:
    """The passes over the plain calls that reach the chosen outputs, or the file's own. Also counts the other calls."""
    outputs, names = chosen or file.outputs, Names(file, calls)
    calls = with_classifiers_split(calls, names)
    _check_chosen(chosen, calls, file.inputs)
    live = reaching(calls, outputs)
    _check_names(live, outputs, {*file.initializers, *file.inputs})
    needed = reaching(with_activations_recognized(file, live, names), outputs)
    needed = with_gated_units_marked(file, needed)
    return with_sources(file, needed), len(calls) - len(live)


def _may_be_replaced(call: Call) -> bool:
    return bool(call.record.spell) or call.operator in ("If", *QUANTIZERS) or call.domain.startswith("com.microsoft")


def _check_chosen(chosen: Sequence[str], calls: Sequence[Call], inputs: Collection[str]) -> None:
    computed = computed_tensors(calls, inputs) if chosen else set()
    if unknown := [name for name in chosen if name not in computed]:
        choices = [name for call in reversed(calls) for name in call.writes if name in computed]
        raise NetcapError(
            f"--output names {unknown[0]!r}, which is no tensor that the graph computes from its inputs",
            suggestion(unknown[0], choices),
        )


def _check_names(calls: Sequence[Call], outputs: Sequence[str], given: set[str]) -> None:
    written = {name for call in calls for name in call.writes}
    if both := given & written:
        raise NetcapError(f"tensor {min(both)!r} is both given and computed", EXPORT_AGAIN)
    if missing := {*outputs, *(name for call in calls for name in call.reads)} - given - written:
        raise NetcapError(f"tensor {min(missing)!r} is used but missing from the graph", EXPORT_AGAIN)
