"""Upper confidence limits for a binomial rate."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from netcap.engine.logs import log_sum


def divergence(share: float, rate: float) -> float:
    """The Kullback-Leibler divergence between two Bernoulli distributions, in nats."""
    pairs = [(own, other) for own, other in ((share, rate), (1 - share, 1 - rate)) if own > 0]
    return sum(own * math.log(own / other) if other > 0 else math.inf for own, other in pairs)


def chernoff_limit(share: float, nats: float) -> float:
    """The largest rate from which the observed share diverges by at most `nats`."""
    return _largest(lambda rate: divergence(share, rate) <= nats, share)


def clopper_pearson_limit(errors: int, examples: int, delta: float) -> float:
    """The largest rate at which so few errors have a probability of at least delta."""
    if errors == examples:
        return 1.0
    counts = np.arange(errors + 1)
    log_ways = np.cumsum(np.log(np.r_[1, (examples - counts[:-1]) / counts[1:]]))

    def likely(rate: float) -> bool:
        logs = log_ways + counts * math.log(rate) + (examples - counts) * math.log1p(-rate)
        return bool(log_sum(logs) >= math.log(delta))

    # For a delta above ½, the limit can lie below the share. A certificate is never below the sample error.
    return _largest(likely, errors / examples)


def _largest(holds: Callable[[float], bool], low: float) -> float:
    """The largest rate between `low` and 1 at which `holds` is true, rounded up. It is found by bisection."""
    high = 1.0
    while low < (middle := (low + high) / 2) < high and high - low > 1e-15:
        low, high = (middle, high) if holds(middle) else (low, middle)
    return high
