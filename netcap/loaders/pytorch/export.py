"""Exports a borrowed module to ONNX in memory, for inference."""

from __future__ import annotations

import io
import logging
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.util import find_spec
from typing import Any

from onnx import ModelProto

from netcap.errors import ARCH_NONE, NoGraph
from netcap.loaders.pytorch.inputs import first_line
from netcap.loaders.pytorch.stand_ins import borrowed, replaced

# The buffer in which an export finds the result of a parametrization.
COMPUTED = "computed"


def export(module: Any, inputs: Mapping[str, Any]) -> tuple[ModelProto, str]:
    """The ONNX model, in which every parameter and buffer keeps its name, and a note on how it was made."""
    with borrowed(module) as lent:
        _compute_parametrizations(lent)
        scripts = [each for each in lent.modules() if isinstance(each, sys.modules["torch"].jit.ScriptModule)]
        # The newer exporter notices more of what it cannot follow, but it needs onnxscript and takes no TorchScript.
        if find_spec("onnxscript") and not scripts:
            return _by_dynamo(lent, inputs), "The module was exported for inference."
        # The older one names only what is in the state_dict().
        for each in set(lent.modules()).difference(scripts):
            each._non_persistent_buffers_set.clear()
        return _by_tracing(lent, inputs), "The module was traced for inference, with PyTorch's older exporter."


@contextmanager
def silenced() -> Iterator[None]:
    """Keeps PyTorch's logs, warnings and printed graphs from the user."""
    disabled = logging.root.manager.disable
    logging.disable()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            # The older exporter prints through this, from C++, even when it is told to be quiet.
            replaced(sys.modules["torch"]._C, "_jit_onnx_log", lambda *parts: None),
        ):
            yield
    finally:
        logging.disable(disabled)


def _compute_parametrizations(lent: Any) -> None:
    """Puts each one's result in its place, since some, such as `orthogonal`, use operators that ONNX lacks."""
    nn = sys.modules["torch"].nn
    for each in list(lent.modules()):
        if nn.utils.parametrize.is_parametrized(each):
            for name, parametrization in list(each.parametrizations.items()):
                result = type("Computed", (nn.Module,), {"forward": lambda self: getattr(self, COMPUTED)})()
                result.register_buffer(COMPUTED, parametrization().clone())
                each.parametrizations[name] = result.eval()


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


def _not_exported(error: BaseException) -> NoGraph:
    reason = first_line(error.__cause__ or error)
    if operator := re.search(r"aten(?:::|\.)(\w+)", reason):
        reason, remedy = f"it has no translation of {operator[1]}", "Write that step with other operators."
    elif re.search(r"data.dependent|Converting a tensor", reason, re.IGNORECASE):
        remedy = "Its forward pass must not branch on a tensor's values."
    else:
        remedy = "Its forward pass must take and return only tensors, and not branch on their values."
    newer = "" if find_spec("onnxscript") else " Install onnxscript, with which netcap uses the newer exporter."
    return NoGraph(
        f"PyTorch cannot export the module: {reason}",
        f"{remedy}{newer} Or call torch.onnx.export yourself, and give netcap the result. {ARCH_NONE}",
    )
