"""Computes each unit's share of φ: the sum over the paths up to it, times that over the paths from it."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field, fields

import numpy as np

from netcap.analyzers.survey import log_biases
from netcap.display import Displayed
from netcap.engine.arithmetic import Biases, Linear
from netcap.engine.masses import LogMasses, Masses, OutOfRange, quickest_masses
from netcap.engine.runs import Runs, combine
from netcap.errors import NetcapError
from netcap.graph.nodes import Node
from netcap.graph.paths import nodes_on_paths
from netcap.graph.primitives import Role
from netcap.graph.walk import Progress, part_of, walk, walk_backward
from netcap.layering.layers import Layering
from netcap.report import Json, Report
from netcap.weights.tensors import Array

# A share is a p-th power, which multiplies the rounding of a logarithm by p.
_LARGEST_P = 1e6
_TOP_INPUTS = 5
_LONGEST_NAME = 1000


@dataclass(frozen=True)
class LayerShares:
    name: str
    level: int
    units: int
    share: float
    # The part of φ on paths that start at this layer's biases.
    bias_share: float
    effective_units: float
    idle_units: int
    _of_units: Runs = field(repr=False, compare=False)
    only_computes_gates: bool = field(repr=False, compare=False)

    @property
    def of_units(self) -> Array:
        """Each unit's share, in the layer's shape."""
        return np.asarray(self._of_units.full()[0])

    def to_dict(self) -> Json:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr}


@dataclass(frozen=True)
class InputShare:
    """The share of φ on paths that start at one entry of an input."""

    name: str
    index: tuple[int, ...]
    share: float

    def to_dict(self) -> Json:
        return vars(self) | {"index": list(self.index)}


@dataclass(frozen=True)
class Explanation(Displayed):
    """The result of `explain`: a report, and each layer's share of φ."""

    report: Report
    # One for each layer, the inputs included, by level.
    shares: tuple[LayerShares, ...]

    @property
    def inputs(self) -> list[LayerShares]:
        return [layer for layer in self.shares if layer.level == 0]

    @property
    def top_inputs(self) -> list[InputShare]:
        """The entries with the largest shares."""
        found = []
        for layer in self.inputs:
            shares = layer.of_units
            for position in np.argsort(-shares, axis=None, kind="stable")[:_TOP_INPUTS]:
                index = tuple(map(int, np.unravel_index(position, shares.shape)))
                found.append(InputShare(layer.name, index, float(shares[index])))
        return sorted(found, key=lambda entry: -entry.share)[:_TOP_INPUTS]

    def arrays(self) -> dict[str, Array]:
        """Each layer's shares under its name. Where layers have one name, the later ones end in #2, #3 and so on.

        A name is made fit for an archive: it is cut to 1,000 characters, and has a "?" for each NUL.
        """
        arrays: dict[str, Array] = {}
        for layer in self.shares:
            stem = layer.name[:_LONGEST_NAME].replace("\0", "?")
            name, count = stem, 1
            while name in arrays:
                count += 1
                name = f"{stem}#{count}"
            arrays[name] = layer.of_units
        return arrays

    def to_dict(self) -> Json:
        return self.report.to_dict() | {
            "shares": [layer.to_dict() for layer in self.shares],
            "top_inputs": [entry.to_dict() for entry in self.top_inputs],
        }


def require_finite(p: float) -> None:
    if p > _LARGEST_P:
        raise NetcapError(
            f"shares split a sum of p-th powers, so p must be finite (at most {_LARGEST_P:g}), not {p:g}",
            "Give --p 1 or --p 2.",
        )


@np.errstate(all="ignore")
def layer_shares(layering: Layering, p: float, log_phi: float, progress: Progress) -> tuple[LayerShares, ...]:
    """The shares of all layers, by level. `log_phi` is the logarithm of φ with bias."""
    if log_phi == -math.inf:
        raise NetcapError(
            "phi is 0, even with biases, so there is nothing to share out",
            "`netcap analyze` shows which layer has the norm 0.",
        )
    with suppress(OutOfRange):
        return _shares(layering, quickest_masses(p), log_phi, progress)
    return _shares(layering, LogMasses(p), log_phi, progress)


def _shares(layering: Layering, masses: Masses, log_phi: float, progress: Progress) -> tuple[LayerShares, ...]:
    graph, layers = layering.graph, layering.layers
    reaching = _reaching(layering, masses, part_of(progress, 0.0, 0.3))
    named_views = {
        node.inputs[0]: node for node in graph.nodes if node.role is Role.VIEW and node.name == node.inputs[0].name
    }
    found: dict[Node, LayerShares] = {}
    on_paths, to_sigmoids = nodes_on_paths(graph), _masses_to_sigmoids(layering, masses)

    def visit(node: Node, onward: Runs) -> Runs:
        if node in layers:
            leading_on = masses.norms(onward)
            through, from_bias = (
                combine(lambda up_to, on: masses.p * (up_to + on - log_phi), norms, leading_on)
                for norms in reaching.pop(node)
            )
            idle = through.with_values(through.values == -np.inf)
            if to_sigmoids:
                only_to_sigmoids = combine(
                    lambda on, aside: (on == masses.zero) & (aside > masses.zero), onward, to_sigmoids[node]
                )
                idle = combine(np.greater, idle, only_to_sigmoids)
            shares = _as_named(through, node, named_views)
            found[node] = _summary(node, layers[node].level, shares, from_bias, idle if node in on_paths else None)
            progress(0.3 + 0.7 * len(found) / len(layers))
        return onward

    walk_backward(graph.nodes, masses, {node: masses.uniform(0.0, node.shape) for node in graph.outputs}, (), visit)
    return tuple(sorted((found[node] for node in layers), key=lambda layer: layer.level))


def _masses_to_sigmoids(layering: Layering, masses: Masses) -> dict[Node, Runs]:
    """For each layer, the mass of the paths from its units to the sigmoids of gated units, if any."""
    factors = [node.inputs[1] for node in layering.graph.nodes if node.role is Role.GATED_UNIT]
    given = {node: masses.uniform(0.0, node.shape) for node in factors}
    return walk_backward(layering.graph.nodes, masses, given, layering.layers) if given else {}


def _reaching(layering: Layering, masses: Masses, progress: Progress) -> dict[Node, tuple[Runs, Runs]]:
    """For each layer, the logarithms of its units' φ with bias, and of their biases."""
    reaching = {}

    def visit(node: Node, results: list[Runs]) -> list[Runs]:
        if node not in layering.layers:
            return results
        biases = log_biases(results[0], node)
        mass = (
            combine(masses.add, results[1], masses.of_norms(biases)) if node.inputs else masses.uniform(0, node.shape)
        )
        reaching[node] = masses.norms(mass), biases
        progress(len(reaching) / len(layering.layers))
        return [Runs.shared(0.0, node.shape), mass]

    walk(layering.graph.nodes, [Biases(), masses], (), visit=visit)
    return reaching


def _as_named(values: Runs, node: Node, named_views: dict[Node, Node]) -> Runs:
    """In the shape that the model gives the tensor of this name, which a loader may have reshaped on the way."""
    while node in named_views:
        node = named_views[node]
        (values,) = node.operation.apply_each([Linear()], [[values]], node.shape)
    return values


def _summary(node: Node, level: int, log_shares: Runs, log_bias_shares: Runs, idle: Runs | None) -> LayerShares:
    """`idle` is None for a layer that only feeds the sigmoids of gated units."""
    largest = float(log_shares.values.max())
    # Relative to the largest, so that a layer whose shares are all below float64's range still has effective units.
    shares = np.exp(log_shares.values - (largest if largest > -math.inf else 0.0))
    total, squares = (log_shares.with_values(values).total() for values in (shares, shares * shares))
    shares *= math.exp(largest)
    return LayerShares(
        name=node.name,
        level=level,
        units=node.size,
        share=_rounded(total * math.exp(largest)),
        bias_share=_rounded(log_bias_shares.with_values(np.exp(log_bias_shares.values)).total()),
        effective_units=_rounded(total**2 / squares) if total else 0.0,
        idle_units=round(idle.total()) if idle else 0,
        _of_units=log_shares.with_values(shares),
        only_computes_gates=idle is None,
    )


def _rounded(value: float) -> float:
    """Ten digits hide the rounding of the logarithms: a share of 1, not 1.0000000000000016."""
    return float(f"{value:.10g}")
