"""The norms and biases of a layer's units, kept so that the layer can be rescaled without its weights."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netcap.engine.logs import ALMOST_INFINITE, log_hypot, log_norm
from netcap.engine.runs import Runs, aligned
from netcap.weights.tensors import Array

_ONCE = np.ones(1)


@dataclass(frozen=True)
class Units:
    """ln n(v) and ln |bias| of each unit, and how many units share each pair."""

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
