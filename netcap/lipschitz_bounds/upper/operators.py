"""Bounds the operator norm of edges that are too many to write out, from the primitives that they are made of.

Between two layers a path crosses at most one mix, such as a convolution. Before it, entries are only moved and
scaled; after it, they may also be summed. Those steps are bounded by a scale for each entry, which the mix takes in.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from netcap.engine.logs import log_sum
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Node
from netcap.graph.primitives import Activation, Affine, Concat, Reshape, Stencil, Sum, Take, Transpose
from netcap.graph.walk import Progress, part_of
from netcap.graph.windows import PADDING, Taps
from netcap.lipschitz_bounds.upper.edges import Edges
from netcap.lipschitz_bounds.upper.frequencies import convolution_norm
from netcap.lipschitz_bounds.upper.matrices import rescaled, spectral_norm
from netcap.quantity import ln
from netcap.weights.tensors import Array

_MIXES = (Convolution, Stencil)
# An activation ends the edges, and its slopes are the gains.
_STEPS = (Reshape, Transpose, Take, Concat, Affine, Sum, Activation)
_MOST_STENCIL_ENTRIES = 2**22


@dataclass(frozen=True)
class Contribution:
    """One of the vectors whose sum is the change in a layer."""

    norm: float
    # For each unit, whether the vector can be other than 0 there.
    reaches: Array


def norm_of_sum(terms: Sequence[Contribution]) -> float:
    """A bound on the norm of their sum. Those that share all units add, and those that share none add in squares."""
    terms = [term for term in terms if term.norm > -math.inf and term.reaches.any()]
    if not terms:
        return -math.inf
    # At each unit, (Σ v)² ≤ Σ n · Σ v²/n over the terms that reach it, by Cauchy and Schwarz.
    totals = np.full(terms[0].reaches.shape, -np.inf)
    for term in terms:
        np.logaddexp(totals, term.norm, out=totals, where=term.reaches)
    return float(log_sum(np.array([term.norm + totals[term.reaches].max() for term in terms]))) / 2


def require_rules(nodes: Sequence[Node], *further: type) -> None:
    """Raises unless each node is one of the mixes or steps, or of the further primitives."""
    if unknown := [node for node in nodes if type(node.operation) not in (*_MIXES, *_STEPS, *further)]:
        raise TypeError(f"{type(unknown[0].operation).__name__} has no rule for its operator norm")


def contributions(edges: Edges, log_gains: Array, progress: Progress) -> Iterator[Contribution]:
    """For a change of norm 1 in the source: a term for each mix, and one for the paths that cross none."""
    require_rules(edges.nodes)
    mixes = [node for node in edges.nodes if isinstance(node.operation, _MIXES)]
    steps = [node for node in edges.nodes if not isinstance(node.operation, _MIXES)]
    for position, start in enumerate((edges.source, *mixes)):
        after = Edges.between(start, edges.end, steps)
        if after.end is not edges.end:
            continue
        row_sums = after.row_sums()
        scales = _entry_scales(after, row_sums, log_gains)
        if start is edges.source:
            norm = float(scales.max())
        else:
            before = Edges.between(edges.source, start.inputs[0], steps)
            assert before.end is start.inputs[0], "a path crosses two mixes"
            own_progress = part_of(progress, (position - 1) / len(mixes), position / len(mixes))
            norm = _mix_norm(before, start, scales, own_progress)
        yield Contribution(norm, (row_sums + log_gains > -np.inf).ravel())


def _entry_scales(steps: Edges, row_sums: Array, log_gains: Array) -> Array:
    """Scales d with ‖gains · steps(z)‖ ≤ ‖d · z‖ for every z, by Schur's test. Without a sum the two are equal."""
    return steps.column_sums(row_sums + 2 * log_gains) / 2


def _mix_norm(before: Edges, mix: Node, scales_after: Array, progress: Progress) -> float:
    """A scale that varies where the mix cannot take it in is replaced by its largest value."""
    operation, scales = mix.operation, before.row_sums()
    assert isinstance(operation, _MIXES)
    spatial = range(2, len(mix.shape))
    varying = (0, *spatial) if isinstance(operation, Convolution) else tuple(operation.axes)
    taken_in, after = scales.max(varying, keepdims=True), scales_after.max(varying, keepdims=True)
    # What is left of the steps before the mix: it counts the copies of an entry.
    left = float(_entry_scales(before, scales, np.where(taken_in > -np.inf, -taken_in, -np.inf)).max())
    sizes = mix.inputs[0].shape
    if isinstance(operation, Convolution):
        return left + _scaled_convolution_norm(operation, sizes[2:], taken_in, after, progress)
    along = sum(_stencil_norm(taps, sizes[axis]) for axis, taps in operation.axes.items())
    return left + float((taken_in + after).max()) + along


def _scaled_convolution_norm(
    convolution: Convolution, sizes: tuple[int, ...], before: Array, after: Array, progress: Progress
) -> float:
    matrix = convolution.matrix
    weights = matrix.whole().reshape(matrix.groups, matrix.rows, -1, convolution.kernel_taps)
    before, after = before.reshape(matrix.groups, 1, -1, 1), after.reshape(matrix.groups, -1, 1, 1)
    kernel, scale = rescaled(weights, before, after)
    if scale == -math.inf:
        return scale
    # After a concatenation, most channels belong to other sources.
    kernel = kernel.compress(kernel.any((0, 2, 3)), 1).compress(kernel.any((0, 1, 3)), 2)
    kernel = kernel.reshape(*kernel.shape[:3], *(taps.positions.shape[1] for taps in convolution.axes))
    return scale + convolution_norm(kernel, convolution.axes, sizes, progress)


def _stencil_norm(taps: Taps, size: int) -> float:
    """The norm along one axis. A stencil is the Kronecker product of its axes, so their norms multiply."""
    outputs, columns = np.nonzero(taps.positions != PADDING)
    positions = taps.positions[outputs, columns]
    weights = np.ones(len(outputs)) if taps.weights is None else taps.weights[outputs, columns]
    if len(taps) * size <= _MOST_STENCIL_ENTRIES:
        return spectral_norm(np.bincount(outputs * size + positions, weights, len(taps) * size).reshape(-1, size))
    row_sums = np.bincount(outputs, np.abs(weights))
    return ln(float(np.bincount(positions, np.abs(weights) * row_sums[outputs]).max(initial=0))) / 2
