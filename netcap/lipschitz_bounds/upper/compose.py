"""Gives each layer a constant from those of its sources, and a better one at the end of each dense chain."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from netcap.engine.logs import log_abs, log_sum
from netcap.graph.nodes import Node
from netcap.graph.primitives import Activation, Constant, Input, Maximum, MaxPool, Role
from netcap.graph.walk import Progress, part_of
from netcap.layering.layers import Layering
from netcap.lipschitz_bounds.outputs import with_one_output
from netcap.lipschitz_bounds.upper.dense_chain import ChainLayer, links_of
from netcap.lipschitz_bounds.upper.edges import WIDEST, Edges, Unrolled, unrolled
from netcap.lipschitz_bounds.upper.matrices import EPSILON
from netcap.lipschitz_bounds.upper.multipliers import chain_norm
from netcap.lipschitz_bounds.upper.operators import Contribution, contributions, norm_of_sum, require_rules
from netcap.quantity import ln
from netcap.relaxation.intervals import Ends

# A report shows twelve digits, which may be rounded down.
_SHOWN_DIGITS = 1e-11


class ProvedSlope(NamedTuple):
    """A bound in either norm, and how it was proved."""

    ln: float
    method: str


def tightened(bounds: Mapping[str, ProvedSlope], inputs: int) -> dict[str, ProvedSlope]:
    """The bounds under "2" and "inf", where the second may follow from the first. So many inputs can vary."""
    from_euclidean = ProvedSlope(bounds["2"].ln + ln(inputs) / 2, f"sqrt({inputs}) x the l2 bound")
    return {"2": bounds["2"], "inf": min(bounds["inf"], from_euclidean, key=lambda bound: bound.ln)}


@dataclass(frozen=True)
class UpperBound:
    ln: float
    # Whether the operator norms of single layers, and the multipliers of a chain, have a part in it.
    from_norms: bool = False
    from_multipliers: bool = False

    @property
    def method(self) -> str:
        if not self.from_multipliers:
            return "operator norms"
        return "operator norms and multipliers" if self.from_norms else "multipliers"


@np.errstate(all="ignore")
def upper_bound(layering: Layering, progress: Progress, slopes: Mapping[Node, Ends] | None = None) -> UpperBound:
    """The bound for all inputs or, with `slopes`, for a box on which those layers' units have no other slopes."""
    # A small matrix is found by probing, which would take any other primitive for a linear one.
    require_rules(layering.graph.nodes, Input, Constant, MaxPool, Maximum)
    nodes = [layer.node for layer in layering.computed]
    (top,) = with_one_output(layering.graph).outputs
    if top not in layering.layers:
        nodes.append(top)
    segments = {node: layering.segment(node) for node in nodes}
    readers = Counter(source for sources, _ in segments.values() for source in sources)

    bounds = dict.fromkeys(layering.graph.inputs, UpperBound(0.0))
    # The chains that may still grow, by their last layer.
    chains: dict[Node, _Chain] = {}
    for position, (node, (sources, between)) in enumerate(segments.items()):
        all_edges = [Edges.between(source, node, between) for source in sources]
        matrices = [None if node.role is Role.MAX_POOL else unrolled(edges) for edges in all_edges]
        link = matrices[0] if len(sources) == 1 and node.size <= WIDEST else None
        waiting = sum(len(chain.layers) for chain in chains.values())
        done = (position - waiting) / len(nodes)
        for source in sources:
            if source in chains and not (link and readers[source] == 1):
                chain = chains.pop(source)
                start, done = done, done + len(chain.layers) / len(nodes)
                bounds[source] = chain.improved(bounds[source], part_of(progress, start, done))
        own_progress = part_of(progress, done, done + (not link) / len(nodes))
        own_slopes = slopes[node] if slopes and node in slopes else _slopes(node)
        bounds[node] = _composed(node, own_slopes, all_edges, matrices, bounds, own_progress)
        if link:
            chains[node] = chains.pop(sources[0]) if sources[0] in chains else _Chain(bounds[sources[0]], [])
            chains[node].layers.append(ChainLayer(link, *own_slopes))
    if top in chains:
        bounds[top] = chains[top].improved(bounds[top], part_of(progress, 1 - len(chains[top].layers) / len(nodes), 1))
    return replace(bounds[top], ln=with_margin(bounds[top].ln, len(layering.graph.nodes)))


def with_margin(bound: float, steps: int) -> float:
    """Room for the rounding of a logarithm that so many steps have added to, and of the number that is shown."""
    return bound if bound == -math.inf else bound + _SHOWN_DIGITS + 16 * steps * EPSILON * (1 + abs(bound))


@dataclass(frozen=True)
class _Chain:
    """Small layers of which each reads only the one before."""

    source: UpperBound
    layers: list[ChainLayer]

    def improved(self, bound: UpperBound, progress: Progress) -> UpperBound:
        if len(self.layers) == 1 or bound.ln == -math.inf:
            return bound
        links = links_of(self.layers)
        own = self.source.ln + (chain_norm(links, progress) if links else -math.inf)
        return replace(self.source, ln=own, from_multipliers=True) if own < bound.ln else bound


def _composed(
    node: Node,
    slopes: Ends,
    all_edges: list[Edges],
    matrices: list[Unrolled | None],
    bounds: dict[Node, UpperBound],
    progress: Progress,
) -> UpperBound:
    sources = [bounds[edges.source] for edges in all_edges]
    from_multipliers = any(source.from_multipliers for source in sources)
    if type(node.operation) in (MaxPool, Maximum):
        # A window's largest entry changes by no more than some entry of it, so each counts once for each window.
        squares = [edges.column_sums(0.0).max() + 2 * bounds[edges.source].ln for edges in all_edges]
        return UpperBound(float(log_sum(np.array([-math.inf, *squares]))) / 2, True, from_multipliers)
    log_gains = log_abs(np.abs(slopes).max(axis=0)).reshape(node.shape)
    terms = []
    for position, (edges, matrix, source) in enumerate(zip(all_edges, matrices, sources, strict=True)):
        if matrix:
            own = [Contribution(matrix.norm(log_gains.ravel()), matrix.magnitudes.max(axis=1) > 0)]
        else:
            own_progress = part_of(progress, position / len(sources), (position + 1) / len(sources))
            own = list(contributions(edges, log_gains, own_progress))
        terms += [replace(term, norm=term.norm + source.ln) for term in own]
    return UpperBound(norm_of_sum(terms), True, from_multipliers)


def _slopes(node: Node) -> Ends:
    """The least and the largest slope of each unit."""
    slopes = node.operation.function.slopes if isinstance(node.operation, Activation) else (1.0, 1.0)
    return Ends(*(np.broadcast_to(np.asarray(each, np.float64), node.shape).reshape(-1) for each in slopes))
