"""The rescaling of a chain's units with the least μ (Neyshabur, Tomioka and Srebro, Claim 1 and Theorem 10).

ln μ is convex in the logarithms of the scales. At the minimum, what a unit adds to μ^q equals its share of what its
consumers add. Sweeps over the layers move toward that balance, and a dual bound says how far the minimum can still be.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from netcap.engine.logs import ALMOST_INFINITE, log_abs, log_norm, log_sum
from netcap.errors import NetcapError
from netcap.graph.walk import Progress
from netcap.rewrites.dense import Dense
from netcap.rewrites.scaling import unit_norms, unit_scales
from netcap.weights.tensors import Array

_AIMED_GAP, _PROMISED_GAP = math.log(1.004), math.log(1.01)
_ROUNDS, _SWEEPS = 300, 60
_FIRST_P = 8.0


def balanced(network: Dense, p: float, q: float, progress: Progress) -> Dense:
    # With equal levels, these scales are the minimum at q = ∞, and a start for any other q.
    log_scales = _with_equal_levels(network, unit_scales(network, p, with_bias=False), p, q)
    if q < ALMOST_INFINITE and len(network.layers) > 2:
        log_scales = _with_equal_levels(network, _minimized(network, log_scales, p, q, progress), p, q)
    return network.rescaled(log_scales)


def _level_norms(network: Dense, log_scales: Sequence[Array], p: float, q: float) -> Array:
    pairs = zip(network.layers[1:], log_scales[1:], strict=True)
    return np.array([log_norm(own + unit_norms(layer, log_scales, p, with_bias=False), q) for layer, own in pairs])


def _with_equal_levels(network: Dense, log_scales: Sequence[Array], p: float, q: float) -> list[Array]:
    norms = _level_norms(network, log_scales, p, q)
    shifts = [0.0, *np.cumsum(norms.mean() - norms)[:-1], 0.0]
    return [own + shift for own, shift in zip(log_scales, shifts, strict=True)]


def _minimized(network: Dense, log_scales: list[Array], p: float, q: float, progress: Progress) -> list[Array]:
    log_weights = [log_abs(layer.matrix[layer.matrix.any(axis=1)]) for layer in network.layers[1:]]
    # A large p makes the problem stiff, so it is approached through smaller ones.
    smooth_p, lowest, gap = min(p, _FIRST_P), -math.inf, math.inf
    for _ in range(_ROUNDS):
        local = _Neighbourhood(log_weights, log_scales, smooth_p, q)
        lowest = max(lowest, local.least_possible(p))
        gap = float(log_norm(_level_norms(network, log_scales, p, q), q)) - lowest
        if gap < _AIMED_GAP:
            break
        progress(0.2 + 0.7 * math.sqrt(_AIMED_GAP / gap))
        if smooth_p < p and local.log_mu(local.norms) - local.least_possible(smooth_p) < gap / 3:
            smooth_p = min(p, 2 * smooth_p)
            continue
        moved = [own + move for own, move in zip(log_scales, local.descend(), strict=True)]
        log_scales = _with_equal_levels(network, moved, smooth_p, q)
    if gap >= _PROMISED_GAP:
        raise NetcapError("the search did not come within 1% of the least mu", "Try a smaller --p, or --q inf.")
    return log_scales


class _Neighbourhood:
    """The problem near given scales, where a layer's norms cost one matrix-vector product."""

    def __init__(self, log_weights: Sequence[Array], log_scales: Sequence[Array], p: float, q: float) -> None:
        self.p, self.q, self.sizes = p, q, [len(own) for own in log_scales]
        # For each level, each edge's share of its unit's norm^p, and ln of that norm.
        self.shares: list[Array] = []
        self.norms: list[Array] = []
        for level, logs in enumerate(log_weights):
            powers = p * (logs - log_scales[level])
            total = log_sum(powers, axis=1)
            self.shares.append(np.exp(powers - total[:, None]))
            self.norms.append(total / p + log_scales[level + 1][: len(total)])

    def log_mu(self, norms: Sequence[Array]) -> float:
        return float(log_norm(np.concatenate(norms), self.q))

    def least_possible(self, p: float) -> float:
        """A bound below ln μ at any scales: weigh the edges by a flow that each hidden unit conserves."""
        depth, bound = len(self.norms), 0.0
        flow = np.exp(self.q * self.norms[-1] - log_sum(self.q * self.norms[-1]))
        for shares, norms in zip(self.shares[::-1], self.norms[::-1], strict=True):
            spread = _entropy(shares) * (1 / self.p - 1 / p) if p != self.p else 0.0
            bound += float(flow @ (norms - spread) + (_entropy(flow) + math.log(depth)) / self.q) / depth
            flow = flow @ shares
        return bound

    def descend(self) -> list[Array]:
        """Changes to the log scales: sweeps with momentum, which starts anew whenever μ rises."""
        moves = previous = [np.zeros(size) for size in self.sizes]
        best, streak = self.log_mu(self.norms), 0
        for _ in range(_SWEEPS):
            momentum = streak / (streak + 3)
            trial = [now + momentum * (now - before) for now, before in zip(moves, previous, strict=True)]
            value = self._sweep(trial)
            previous, moves, best, streak = (
                (moves, trial, value, streak + 1) if value <= best else (moves, moves, best, 0)
            )
        return moves

    def _sweep(self, moves: list[Array]) -> float:
        """Improve one hidden level after the other, in place, and return ln μ."""
        p, q = self.p, self.q
        # This step minimizes a bound above μ^q. The clipping keeps every exponential within float64.
        rate, reach = 1 / (q + max(p, q)), 200 / p
        norms = [self.norms[0] + moves[1]]
        for level in range(1, len(self.norms)):
            shares, above = self.shares[level], self.norms[level] + moves[level + 1][: len(self.norms[level])]
            sums = shares @ np.exp(-p * moves[level])
            consumers = q * (above + np.log(sums) / p)
            outgoing = (
                log_abs((np.exp(consumers - consumers.max()) / sums) @ shares) + consumers.max() - p * moves[level]
            )
            move = np.clip(moves[level] + rate * np.clip(outgoing - q * norms[-1], -30, 30), -reach, reach)
            norms[-1] = norms[-1] + move - moves[level]
            moves[level] = move
            norms.append(above + np.log(shares @ np.exp(-p * move)) / p)
        return self.log_mu(norms)


def _entropy(shares: Array) -> Array:
    return np.asarray(-(shares * np.log(np.where(shares > 0, shares, 1.0))).sum(axis=-1))
