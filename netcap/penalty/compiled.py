"""ln φ of one module, compiled from its graph and checked against the analysis."""

from __future__ import annotations

import math
from contextlib import nullcontext
from typing import Any

import torch

from netcap.analyzers.flow import Flow
from netcap.analyzers.survey import survey_norms
from netcap.errors import NetcapError
from netcap.graph.walk import no_progress
from netcap.layering.layers import Layering, find_layers
from netcap.loaders.pytorch.inputs import first_weight
from netcap.loaders.pytorch.live import read_module
from netcap.loaders.pytorch.watching import name_of, numpy_aliases
from netcap.options import Options
from netcap.penalty.arithmetic import LOG_ZERO
from netcap.penalty.constants import LiveConstants
from netcap.penalty.module_tensors import ModuleTensors
from netcap.penalty.parameters import LiveParameters
from netcap.penalty.paths import log_path_norm
from netcap.penalty.program import Leaves, TorchProgram, step

# The share by which the penalty may differ from the analysis.
_TOLERANCE = 1e-4


class CompiledPathNorm:
    """Computes ln φ of one module. It holds no weights: each call takes them from the module."""

    def __init__(self, module: Any, options: Options, with_bias: bool) -> None:
        self.options, self.with_bias = options, with_bias
        reading = read_module(module, options)
        layering = find_layers(reading.model.graph)
        analyzed = self._analyzed(layering)
        lost = [each for each in reading.unregistered if each.is_floating_point() or each.dtype == torch.bool]
        if lost := lost + numpy_aliases(module):
            raise NetcapError(
                f"the module reads a tensor {name_of(lost[0], module)} that is no registered parameter or buffer",
                "Register it with nn.Parameter or register_buffer, and keep layers in an nn.ModuleList.",
            )
        tensors, leaves = ModuleTensors(module), Leaves()
        module_type = str(first_weight(module).dtype).removeprefix("torch.")
        constants = LiveConstants(reading.lowering, tensors.entries, module_type, leaves)
        parameters = LiveParameters(reading.lowering.plan.calls, constants)
        result = log_path_norm(layering, parameters, options.p, with_bias)
        self.program = TorchProgram(step(_first, result, *constants.guards), leaves)
        self.layout = tensors.layout
        with torch.no_grad():
            _require_agreement(self.log(module)[1], analyzed)
        self._check_perturbed(module)

    def log(self, module: Any) -> tuple[torch.Tensor, float]:
        """ln φ in the type of the sums, and as a number, which is -inf at φ = 0."""
        tensors, weight = ModuleTensors(module), first_weight(module)
        if tensors.layout != self.layout:
            name = min(name for name, _ in tensors.layout.items() ^ self.layout.items())
            raise NetcapError(
                f"the module has changed at {name.removesuffix('.')!r} since the penalty was made",
                "Make a new PathNorm after pruning, or after replacing a layer.",
            )
        kind = weight.device.type
        with torch.autocast(kind, enabled=False) if torch.amp.is_autocast_available(kind) else nullcontext():
            values = {name: tensors.value(name) for name in self.program.live}
            result = self.program.run(values, weight.device, weight.dtype)
        number = result.item()
        if not number < math.inf:
            raise NetcapError(
                "a weight or a statistic of the module is NaN or infinite",
                "Training has probably diverged; netcap.analyze names the tensor.",
            )
        return result, number if number * self.options.p > LOG_ZERO / 2 else -math.inf

    def _analyzed(self, layering: Layering) -> float:
        flow = Flow(self.options.p, with_bias=self.with_bias)
        survey = survey_norms(layering, self.options, [flow], "only phi is wanted", no_progress)
        return survey.at_outputs[flow].total

    def _check_perturbed(self, module: Any) -> None:
        """A tensor that was taken for a fixed number gives the right value only until it changes."""
        own = []

        def perturb_and_measure(lent: Any) -> None:
            _perturb(lent)
            own.append(self.log(lent)[1])

        try:
            graph = read_module(module, self.options, perturb_and_measure).model.graph
            _require_agreement(own[0], self._analyzed(find_layers(graph)))
        except NetcapError as error:
            raise error.within("after its parameters and buffers were perturbed, as a check") from error


def _first(result: torch.Tensor, *guards: torch.Tensor) -> torch.Tensor:
    return result


def _perturb(lent: Any) -> None:
    """Signs stay, so that a variance stays positive. A 0 becomes positive, so that it hides no path."""
    generator = torch.Generator().manual_seed(0)
    for tensor in (*lent.parameters(), *lent.buffers()):
        if tensor.is_floating_point():
            factors = (1 + torch.rand(tensor.shape, generator=generator, device="cpu") / 2).to(tensor)
            tensor.copy_(tensor.masked_fill(tensor == 0, 0.1) * factors)


def _require_agreement(own: float, analyzed: float) -> None:
    if own != analyzed and not abs(own - analyzed) <= _TOLERANCE:
        raise NetcapError(
            f"the penalty has lost track of a tensor: it gives ln phi = {own:.6g}, and analyze {analyzed:.6g}",
            "Let forward compute with the parameters and buffers themselves, and not with numbers taken from them. "
            "Keep a learned factor outside an activation's formula: write a * silu(x), not a * x * sigmoid(x).",
        )
