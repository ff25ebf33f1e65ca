"""One walk over the weights that gathers what the measures and bounds need. All results are logarithms."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from netcap.analyzers.flow import Flow
from netcap.engine.arithmetic import Biases
from netcap.engine.logs import ALMOST_INFINITE, log_abs, log_hypot, log_norm
from netcap.engine.masses import LogMasses, Masses, OutOfRange, quickest_masses
from netcap.engine.runs import Runs, aligned, combine
from netcap.errors import NetcapError
from netcap.graph.nodes import Node
from netcap.graph.walk import Progress, walk
from netcap.layering.layers import Layer, Layering
from netcap.options import Options
from netcap.weights.tensors import Array

_ONCE = np.ones(1)
_ROW_SUMS = Flow(1.0, restarts=True)


@dataclass(frozen=True)
class Units:
    """A layer's units: ln of each one's weight norm and of its |bias|, and how many units share each pair."""

    weights: Array
    biases: Array
    counts: Array
    p: float
    q: float

    @classmethod
    def of(cls, weights: Runs, biases: Runs, p: float, q: float) -> Units:
        """Keeps only as many pairs as give the same `norm` at every scale."""
        if not weights.has_runs_of(biases):
            weights, biases = aligned([weights, biases])
        n, b = weights.values, biases.values
        if n.shape != b.shape:
            n, b = np.broadcast_arrays(n, b)
        if q >= ALMOST_INFINITE:
            # A unit that another exceeds in both respects is never the largest.
            order = n.argsort(axis=None, kind="stable")[::-1]
            n, b = n.take(order), b.take(order)
            record = np.maximum.accumulate(b)
            kept = np.concatenate(([True], record[1:] > record[:-1]))
            return cls(n[kept], b[kept], _ONCE, p, q)
        n, b, counts = n.ravel(), b.ravel(), np.broadcast_to(weights.with_values(n).counts(), n.shape).ravel()
        if p == q or b.max() == -np.inf:
            n, b = (log_norm(logs, q, counts=counts).reshape(1) for logs in (n, b))
            return cls(n, b, _ONCE, p, q)
        return cls(n, b, counts, p, q)

    @property
    def weight_norm(self) -> float:
        return float(log_norm(self.weights, self.q, counts=self.counts))

    def norm(self, log_scales: Array) -> Array:
        """ln ‖[b, β W]‖ for each ln β."""
        pairs = log_hypot(self.weights[:, None] + log_scales, self.biases[:, None], self.p)
        return log_norm(pairs, self.q, axis=0, counts=self.counts[:, None])

    @property
    def norm_with_bias(self) -> float:
        return float(log_norm(log_hypot(self.weights, self.biases, self.p), self.q, counts=self.counts))


@dataclass(frozen=True)
class RowSums:
    """The largest ℓ1 norm of a layer's units, without and with bias, and its largest bias. Inputs are scaled by B."""

    weights: float
    with_bias: float
    bias: float


@dataclass(frozen=True)
class LayerSurvey:
    """The norm of one layer, without and with its biases."""

    layer: Layer
    norm: float
    norm_with_bias: float
    # The same at q = 2.
    l2_norm: float
    # Only for a chain.
    units: Units | None
    row_sums: RowSums | None


@dataclass(frozen=True)
class OutputNorms:
    """The logarithm of a path norm: over all outputs, and for the output where it is largest."""

    total: float
    largest: float


@dataclass(frozen=True)
class NormSurvey:
    """The norms of the layers, and what each flow brings to the outputs."""

    layering: Layering
    options: Options
    why_not_chain: str | None
    has_bias: bool
    layers: list[LayerSurvey]
    # For a chain, the output units at q = ∞.
    outputs: Units | None
    # A gated unit has no largest slope. So where there is one, the flows with a gain are left out.
    at_outputs: Mapping[Flow, OutputNorms]

    def norm_of_all_units(self, with_bias: bool) -> float:
        norms = [each.norm_with_bias if with_bias else each.norm for each in self.layers]
        return float(log_norm(np.array(norms), self.options.q))

    def norms_of_levels(self, with_bias: bool) -> list[float]:
        """From level 1 up, in the layered form."""
        q = self.options.q
        # n carry units of norm 1 have the ℓq norm n^(1/q).
        levels = [[math.log(carried) / q] if carried else [] for carried in self.layering.carried]
        for each in self.layers:
            levels[each.layer.level].append(each.norm_with_bias if with_bias else each.norm)
        return [level[0] if len(level) == 1 else float(log_norm(np.array(level), q)) for level in levels[1:]]


@np.errstate(all="ignore")
def survey_norms(
    layering: Layering, options: Options, flows: Iterable[Flow], why_not_chain: str | None, progress: Progress
) -> NormSurvey:
    """Walks the weights once for all flows, and again in logarithms if a sum leaves the range of float64."""
    defined = [flow for flow in dict.fromkeys(flows) if not (flow.gain and layering.graph.gated)]
    simplest = {flow: _simplest(flow, layering, options) for flow in defined}
    with suppress(OutOfRange):
        return _Surveyor(layering, options, simplest, why_not_chain, progress, in_logs=False).run()
    return _Surveyor(layering, options, simplest, why_not_chain, progress, in_logs=True).run()


def _simplest(flow: Flow, layering: Layering, options: Options) -> Flow:
    """Drops the settings that make no difference in this network, so that equal flows are computed once."""
    layers, gain = layering.layers.values(), flow.gain
    functions = {layer.function for layer in layers if layer.function}
    return replace(
        flow,
        gain=gain if gain and any((gain(function) != 1).any() for function in functions) else None,
        pools_take_largest=flow.pools_take_largest and any(layer.kind == "max_pool" for layer in layers),
        from_norms=flow.from_norms and flow.p != options.p,
    )


class _Surveyor:
    """Takes the biases and each distinct flow through the graph together."""

    def __init__(
        self,
        layering: Layering,
        options: Options,
        simplest: Mapping[Flow, Flow],
        why_not_chain: str | None,
        progress: Progress,
        in_logs: bool,
    ) -> None:
        self.layering, self.options, self.progress = layering, options, progress
        self.simplest, self.why_not_chain = simplest, why_not_chain
        self.has_bias = False
        self.layers: dict[Node, LayerSurvey] = {}
        self.outputs: Units | None = None
        # A rough cost, for the progress bar.
        self.work = {node: 10_000 + (node.multiplications or node.size) for node in layering.graph.nodes}
        self.work_done, self.all_work = 0, sum(self.work.values())

        self.unit_norms = Flow(options.p, restarts=True)
        flows = [self.unit_norms, *simplest.values(), *([] if why_not_chain else [_ROW_SUMS])]
        kind = LogMasses if in_logs else quickest_masses
        self.masses: dict[Flow, Masses] = {flow: kind(flow.p, flow.pools_take_largest) for flow in flows}

    def run(self) -> NormSurvey:
        graph = self.layering.graph
        results = walk(graph.nodes, [Biases(), *self.masses.values()], graph.outputs, visit=self.visit)
        by_output = [dict(zip(self.masses, masses, strict=True)) for _, *masses in results.values()]

        def path_norm(flow: Flow) -> OutputNorms:
            outputs = [self.masses[flow].norms(each[flow]) for each in by_output]
            totals = [log_norm(each.values, flow.p, counts=each.counts()) for each in outputs]
            largest = max(each.values.max() for each in outputs)
            return OutputNorms(float(log_norm(np.array(totals), flow.p)), float(largest))

        return NormSurvey(
            self.layering,
            self.options,
            self.why_not_chain,
            self.has_bias,
            [self.layers[layer.node] for layer in self.layering.computed],
            self.outputs,
            {flow: path_norm(simple) for flow, simple in self.simplest.items()},
        )

    def visit(self, node: Node, results: list[Runs]) -> list[Runs]:
        self.work_done += self.work[node]
        layer = self.layering.layers.get(node)
        if layer is None:
            return results
        self.progress(self.work_done / self.all_work)
        no_bias = Runs.shared(0.0, node.shape)
        if layer.level == 0:
            return [no_bias, *(masses.uniform(flow.at_inputs, node.shape) for flow, masses in self.masses.items())]
        biases = log_biases(results[0], node)
        arriving = dict(zip(self.masses, results[1:], strict=True))
        norms = self.masses[self.unit_norms].norms(arriving[self.unit_norms])
        has_bias = bool(biases.values.max() > -np.inf)
        self.has_bias |= has_bias
        self._record(layer, norms, biases, arriving)
        own_biases = biases if has_bias else None
        return [no_bias, *(self._passed_on(flow, mass, layer, norms, own_biases) for flow, mass in arriving.items())]

    def _passed_on(self, flow: Flow, mass: Runs, layer: Layer, norms: Runs, biases: Runs | None) -> Runs:
        masses = self.masses[flow]
        if flow.restarts:
            return masses.uniform(0.0, mass.shape)
        if flow.from_norms and layer.level == 1:
            return masses.of_norms(norms)
        if flow.with_bias and biases:
            mass = combine(masses.add, mass, masses.of_norms(biases))
        if flow.gain and layer.function:
            mass = combine(masses.weigh, mass, Runs.shared(flow.gain(layer.function), mass.shape))
        return mass

    def _record(self, layer: Layer, norms: Runs, biases: Runs, arriving: dict[Flow, Runs]) -> None:
        units = Units.of(norms, biases, self.options.p, self.options.q)
        with_bias = combine(partial(log_hypot, p=self.options.p), norms, biases)
        l2_norm = log_norm(with_bias.values, 2.0, counts=with_bias.counts())
        layer_norms = units.weight_norm, units.norm_with_bias, float(l2_norm)
        if self.why_not_chain:
            self.layers[layer.node] = LayerSurvey(layer, *layer_norms, None, None)
            return
        sums = norms if self.unit_norms == _ROW_SUMS else self.masses[_ROW_SUMS].norms(arriving[_ROW_SUMS])
        if layer.level == 1:
            sums = sums.with_values(sums.values + math.log(self.options.largest_input))
        row_sums = RowSums(*(float(each.values.max()) for each in (sums, combine(np.logaddexp, sums, biases), biases)))
        self.layers[layer.node] = LayerSurvey(layer, *layer_norms, units, row_sums)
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


def log_biases(biases: Runs, layer: Node) -> Runs:
    """ln |b| of each unit, from what the arithmetic `Biases` brings to a layer."""
    if not np.isfinite(biases.values).all():
        raise NetcapError(f"a bias of layer {layer.name!r} is too large for float64", "Check the constants in it.")
    return biases.with_values(log_abs(biases.values))
