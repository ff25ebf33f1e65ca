"""Exports a live module to ONNX in memory, for inference."""

from __future__ import annotations

import io
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.util import find_spec
from typing import Any

from onnx import ModelProto

from netcap.errors import NetcapError
from netcap.loaders.pytorch.inputs import first_line, zero_inputs
from netcap.loaders.pytorch.stand_ins import ONE_AT_A_TIME, borrowed, fill
from netcap.options import Shape
from netcap.weights.tensors import Tensor


def export(module: Any, shapes: Mapping[str, Shape], weights: Mapping[str, Tensor] | None) -> tuple[ModelProto, str]:
    """The graph, with the module's own weights unless others are given, and a note on how it was made."""
    with ONE_AT_A_TIME, _silenced(), borrowed(module) as lent:
        if weights is not None:
            fill(lent, weights)
        with borrowed(lent) as trial:
            inputs = zero_inputs(trial, shapes)
            _refuse_data_attribute(trial, inputs)
        # The newer exporter notices more of what it cannot follow, but it needs onnxscript and takes no TorchScript.
        if find_spec("onnxscript") and not _has_script(lent):
            return _by_dynamo(lent, inputs), "The module was exported for inference."
        return _by_tracing(lent, inputs), "The module was traced for inference, with PyTorch's older exporter."


@contextmanager
def _silenced() -> Iterator[None]:
    disabled = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)


def _has_script(module: Any) -> bool:
    return any(isinstance(each, sys.modules["torch"].jit.ScriptModule) for each in module.modules())


def _refuse_data_attribute(module: Any, inputs: Mapping[str, Any]) -> None:
    """A write to `.data` crashes the process in the newer exporter. The older one takes its values for constants."""
    torch = sys.modules["torch"]
    aliases: list[Any] = []
    uses: list[bool] = []

    def holds_alias(value: Any) -> bool:
        if isinstance(value, Mapping | list | tuple):
            return any(map(holds_alias, value.values() if isinstance(value, Mapping) else value))
        return any(value is alias for alias in aliases)

    def watch(mode: Any, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        result = function(*arguments, **(keywords or {}))
        is_about_shape = isinstance(result, int | torch.Size)
        uses.append(
            function == torch.Tensor.data.__set__ or (holds_alias([arguments, keywords]) and not is_about_shape)
        )
        if function == torch.Tensor.data.__get__:
            aliases.append(result)
        return result

    with type("Watch", (torch.overrides.TorchFunctionMode,), {"__torch_function__": watch})():
        outputs = module(*inputs.values())
    if any(uses) or holds_alias(outputs):
        raise NetcapError(
            "the module's forward pass goes through a tensor's .data, which no export can follow",
            "Read it with .detach(), and constrain weights after the optimizer's step. "
            "Or give netcap the state_dict() with an architecture file.",
        )


def _by_dynamo(module: Any, inputs: Mapping[str, Any]) -> Any:
    export = sys.modules["torch"].onnx.export
    try:
        # Optimizing would fold and merge weights, which then lose their names.
        program = export(module, (*inputs.values(),), input_names=[*inputs], dynamo=True, optimize=False, verbose=False)
        return program.model_proto
    except Exception as error:
        raise _not_exported(error) from error


def _by_tracing(module: Any, inputs: Mapping[str, Any]) -> ModelProto:
    torch, file = sys.modules["torch"], io.BytesIO()
    # PyTorch gives this warning where the trace may hold for these inputs only, as at an `if` on their values.
    warnings.filterwarnings("error", category=torch.jit.TracerWarning, module=r"(?!torch\.)")
    keep_names = {"do_constant_folding": False, "keep_initializers_as_inputs": True}
    try:
        torch.onnx.export(module, (*inputs.values(),), file, input_names=[*inputs], dynamo=False, **keep_names)
    except Exception as error:
        raise _not_exported(error) from error
    return ModelProto.FromString(file.getvalue())


def _not_exported(error: BaseException) -> NetcapError:
    newer = "" if find_spec("onnxscript") else " Install onnxscript, with which netcap uses the newer exporter."
    return NetcapError(
        f"PyTorch cannot export the module: {first_line(error.__cause__ or error)}",
        f"Its forward pass must not branch on a tensor's values.{newer} "
        "Or call torch.onnx.export yourself, and give netcap the result.",
    )
