"""One walk over the weights that gathers everything the measures and bounds need. All results are logarithms."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from netcap.analyzers.units import Units
from netcap.engine.arithmetic import Biases
from netcap.engine.logs import log_abs, log_norm
from netcap.engine.masses import LogMasses, Masses, OutOfRange, PlainMasses
from netcap.engine.runs import Runs, combine
from netcap.errors import NetcapError
from netcap.graph.activations import ActivationFunction, Rectifier
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Node
from netcap.graph.walk import Progress, walk
from netcap.layering.chains import why_not_chain
from netcap.layering.layers import Layer, Layering
from netcap.options import Options
from netcap.weights.tensors import Array

Gain = Callable[[ActivationFunction], Array]


def largest_slope(function: ActivationFunction) -> Array:
    return function.largest_slope


def path_factor(function: ActivationFunction) -> Array:
    """What a leaky unit multiplies its mass by in the bound `path_norm`."""
    if not isinstance(function, Rectifier):
        return np.ones(())
    slope = function.slope_below_zero
    return np.where(slope < 0, 1 - slope, np.maximum(slope, 1.0))


@dataclass(frozen=True)
class RowSums:
    """The largest ℓ1 norm of a layer's units, without and with bias, and its largest bias. Inputs are scaled by B."""

    weights: float
    with_bias: float
    bias: float


@dataclass(frozen=True)
class LayerSurvey:
    layer: Layer
    norm: float
    norm_with_bias: float
    # Only for a chain.
    units: Units | None
    row_sums: RowSums | None


@dataclass(frozen=True)
class PathNorm:
    """Over all outputs, and for the output where it is largest."""

    total: float
    largest: float


@dataclass(frozen=True)
class NormSurvey:
    layering: Layering
    options: Options
    why_not_chain: str | None
    has_bias: bool
    layers: list[LayerSurvey]
    # For a chain, the output units at q = ∞.
    outputs: Units | None
    phi: PathNorm
    phi_with_bias: PathNorm
    phi_1_with_bias: PathNorm
    # The φ of the bound `path_norm`.
    path_norm_phi: PathNorm
    lipschitz: float
    nu: float | None


@dataclass(frozen=True)
class _Flow:
    """One meaning of the mass that passes along the edges. Equal flows are computed once."""

    masses: Masses
    at_inputs: float = 0.0
    with_bias: bool = False
    gain: Gain | None = None
    # Each layer passes on 1, so that what arrives at a unit is its own norm.
    restarts: bool = False
    # Each hidden unit passes on its own norm.
    from_norms: bool = False

    def uniform(self, log_norm: float, node: Node) -> Runs:
        return Runs.shared(self.masses.from_logs(np.array(log_norm)), node.shape)

    def mass(self, log_norms: Runs) -> Runs:
        return log_norms.with_values(self.masses.from_logs(log_norms.values))

    def logs(self, mass: Runs) -> Runs:
        return mass.with_values(self.masses.to_logs(mass.values))


def survey_norms(layering: Layering, options: Options, progress: Progress | None = None) -> NormSurvey:
    reason = why_not_chain(layering)
    with suppress(OutOfRange):
        return _Surveyor(layering, options, reason, PlainMasses, progress).run()
    return _Surveyor(layering, options, reason, LogMasses, progress).run()


class _Surveyor:
    def __init__(
        self,
        layering: Layering,
        options: Options,
        not_chain: str | None,
        masses: type[Masses],
        progress: Progress | None,
    ) -> None:
        self.layering, self.options, self.progress = layering, options, progress
        self.why_not_chain = not_chain
        self.has_bias = False
        self.layers: dict[Node, LayerSurvey] = {}
        self.outputs: Units | None = None
        self.work = {node: _work(node) for node in layering.graph.nodes}
        self.work_done, self.all_work = 0, sum(self.work.values())

        layers = layering.computed
        functions = [layer.function for layer in layers if layer.function]

        def if_it_matters(gain: Gain) -> Gain | None:
            return gain if any((gain(function) != 1).any() for function in functions) else None

        phi, phi_1 = _Flow(masses(options.p)), _Flow(masses(1.0))
        pools = any(layer.kind == "max_pool" for layer in layers)
        self.flows = {
            "norms": replace(phi, restarts=True),
            "phi": phi,
            "phi_with_bias": replace(phi, with_bias=True),
            "phi_1_with_bias": replace(phi_1, with_bias=True),
            "path_norm_phi": replace(
                phi_1, at_inputs=math.log(options.box), with_bias=True, gain=if_it_matters(path_factor)
            ),
            "lipschitz": _Flow(masses(1.0, pools_take_largest=pools), gain=if_it_matters(largest_slope)),
        }
        if not self.why_not_chain:
            self.flows["row_sums"] = replace(phi_1, restarts=True)
            if len(layers) == 2 and layers[0].function and all(function.is_relu for function in functions):
                self.flows["nu"] = phi_1 if options.p == 1 else replace(phi_1, from_norms=True)
        self.distinct = list(dict.fromkeys(self.flows.values()))

    def run(self) -> NormSurvey:
        graph = self.layering.graph
        arithmetics = [Biases(), *(flow.masses for flow in self.distinct)]
        results = walk(graph.nodes, arithmetics, graph.outputs, visit=self.visit)

        def path_norm(name: str) -> PathNorm:
            masses, lane = self.flows[name].masses, 1 + self.distinct.index(self.flows[name])
            outputs = [result[lane] for result in results.values()]
            totals = [log_norm(masses.to_logs(each.values), masses.p, counts=each.counts()) for each in outputs]
            largest = max(masses.to_logs(each.values).max() for each in outputs)
            return PathNorm(float(log_norm(np.array(totals), masses.p)), float(largest))

        return NormSurvey(
            self.layering,
            self.options,
            self.why_not_chain,
            self.has_bias,
            [self.layers[layer.node] for layer in self.layering.computed],
            self.outputs,
            path_norm("phi"),
            path_norm("phi_with_bias"),
            path_norm("phi_1_with_bias"),
            path_norm("path_norm_phi"),
            path_norm("lipschitz").largest,
            path_norm("nu").largest if "nu" in self.flows else None,
        )

    def visit(self, node: Node, results: list[Runs]) -> list[Runs]:
        self.work_done += self.work[node]
        if self.progress:
            self.progress(self.work_done / self.all_work)
        layer = self.layering.layers.get(node)
        if layer is None:
            return results
        no_bias = Runs.shared(0.0, node.shape)
        if layer.level == 0:
            return [no_bias, *(flow.uniform(flow.at_inputs, node) for flow in self.distinct)]
        if not np.isfinite(results[0].values).all():
            raise NetcapError(f"a bias of layer {node.name!r} is too large for float64", "Check the constants in it.")
        biases = results[0].with_values(log_abs(results[0].values))
        arriving = dict(zip(self.distinct, results[1:], strict=True))
        norms = self.flows["norms"].logs(arriving[self.flows["norms"]])
        self._record(layer, norms, biases, arriving)
        return [no_bias, *(_passed_on(flow, mass, layer, norms, biases) for flow, mass in arriving.items())]

    def _record(self, layer: Layer, norms: Runs, biases: Runs, arriving: dict[_Flow, Runs]) -> None:
        self.has_bias |= bool(biases.values.max() > -np.inf)
        units = Units.of(norms, biases, self.options.p, self.options.q)
        self.layers[layer.node] = LayerSurvey(layer, units.weight_norm, units.norm_with_bias, None, None)
        if self.why_not_chain:
            return
        sums = self.flows["row_sums"].logs(arriving[self.flows["row_sums"]])
        sums = sums.with_values(sums.values + (math.log(self.options.box) if layer.level == 1 else 0.0))
        largest = (float(each.values.max()) for each in (sums, combine(np.logaddexp, sums, biases), biases))
        self.layers[layer.node] = replace(self.layers[layer.node], units=units, row_sums=RowSums(*largest))
        if layer.level == self.layering.depth:
            self.outputs = self._output_units(layer.node, norms, biases)

    def _output_units(self, top: Node, norms: Runs, biases: Runs) -> Units:
        """The outputs may be only a part of the top layer."""
        outputs = self.layering.graph.outputs
        moves = [node for output in outputs if output is not top for node in self.layering.segment(output)[1]]
        moved = walk(moves, [LogMasses(1.0)] * 2, outputs, {top: [norms, biases]})
        parts = [Units.of(weights, bias, self.options.p, math.inf) for weights, bias in moved.values()]
        weights, bias = (
            np.concatenate([part.weights for part in parts]),
            np.concatenate([part.biases for part in parts]),
        )
        return Units(weights, bias, np.ones(1), self.options.p, math.inf)


def _passed_on(flow: _Flow, mass: Runs, layer: Layer, norms: Runs, biases: Runs) -> Runs:
    if flow.restarts:
        return flow.uniform(0.0, layer.node)
    if flow.from_norms and layer.level == 1:
        return flow.mass(norms)
    if flow.with_bias and biases.values.max() > -np.inf:
        mass = combine(flow.masses.add, mass, flow.mass(biases))
    if flow.gain and layer.function:
        mass = combine(flow.masses.weigh, mass, Runs.shared(flow.gain(layer.function), mass.shape))
    return mass


def _work(node: Node) -> int:
    """A rough cost, for the progress bar."""
    per_entry = node.operation.matrix.columns if isinstance(node.operation, Convolution) else 1
    return 10_000 + node.size * per_entry
