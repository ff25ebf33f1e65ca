"""The loader of a torch.nn.Module."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from netcap.errors import ARCH_NONE, NetcapError, NoGraph
from netcap.graph.nodes import Model
from netcap.loaders.onnx import load_with_lowering
from netcap.loaders.onnx.lowering import Lowering
from netcap.loaders.pytorch import watching
from netcap.loaders.pytorch.comparison import compare_with_export
from netcap.loaders.pytorch.export import export, silenced
from netcap.loaders.pytorch.inputs import input_shapes, zero_inputs
from netcap.loaders.pytorch.stand_ins import ONE_AT_A_TIME, borrowed, fill
from netcap.options import Options, Shape
from netcap.weights.tensors import Tensor


@dataclass(frozen=True)
class ModuleReading:
    """A module's graph, with what is needed to trace its numbers back to the module."""

    model: Model
    lowering: Lowering
    # The tensors that the forward pass reads, though they are no parameters or buffers.
    unregistered: Sequence[Any]


def load_module(module: Any, options: Options, weights: Mapping[str, Tensor] | None = None) -> Model:
    """The module's graph, with its own weights unless others are given."""
    if weights is None:
        return read_module(module, options).model
    own = module.state_dict()
    reading = read_module(module, options, lambda lent: fill(lent, weights, list(own)))
    # A weight that training changes, or a view of one, would have kept its present values.
    registered = [*module.parameters(), *module.buffers()]
    stale = [
        each for each in reading.unregistered if each.requires_grad or watching.lies_in(each.data_ptr(), registered)
    ]
    if stale := stale + watching.numpy_aliases(module):
        raise NetcapError(
            f"the module reads a tensor {watching.name_of(stale[0], module)} that its state_dict() does not set",
            "Register it as a parameter or a buffer, or give a copy of the module itself.",
        )
    return reading.model


def read_module(module: Any, options: Options, change: Callable[[Any], None] = lambda lent: None) -> ModuleReading:
    """Exports the module, reads the export, and compares the two. `change` first alters the borrowed module."""
    shapes = input_shapes(module, options)
    with ONE_AT_A_TIME:
        places = watching.places_of(module)
        with silenced(), borrowed(module) as lent:
            change(lent)
            with borrowed(lent) as trial:
                zeros = _traceable_inputs(trial, shapes)
                unregistered = watching.watch_forward(trial, list(zeros.values()))
            if any(id(tensor) in places for tensor in unregistered):
                watching.redirect_references(lent, places)
            proto, note = export(lent, zeros)
            model, lowering = load_with_lowering(proto, replace(options, input_shapes={}))
            compare_with_export(lent, zeros, proto, model.graph)
    model = replace(model, format="pytorch", notes=(note, *model.notes))
    return ModuleReading(model, lowering, [tensor for tensor in unregistered if id(tensor) not in places])


def _traceable_inputs(module: Any, shapes: Mapping[str, Shape]) -> dict[str, Any]:
    try:
        return zero_inputs(module, shapes)
    except NetcapError as error:
        # A wrong shape raises none of these.
        if isinstance(error.__cause__, TypeError | KeyError | AttributeError | NotImplementedError):
            remedy = f"{error.remedy} If forward takes more than tensors, wrap it in a module that takes only those."
            raise NoGraph(error.cause, f"{remedy} {ARCH_NONE}") from error
        raise
