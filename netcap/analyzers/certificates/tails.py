"""Upper limits on a coin's chance, from the share of heads in a sample."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from netcap.engine.logs import log_sum


def divergence(share: float, chance: float) -> float:
    """Kullback and Leibler's, between two coins, in nats."""
    pairs = [(own, other) for own, other in ((share, chance), (1 - share, 1 - chance)) if own > 0]
    return sum(own * math.log(own / other) if other > 0 else math.inf for own, other in pairs)


def chernoff_limit(share: float, nats: float) -> float:
    """The largest chance from which the share diverges by no more than this."""
    return _largest(lambda chance: divergence(share, chance) <= nats, share)


def clopper_pearson_limit(heads: int, throws: int, delta: float) -> float:
    """The largest chance at which so few heads have a probability of at least delta."""
    if heads == throws:
        return 1.0
    counts = np.arange(heads + 1)
    log_ways = np.cumsum(np.log(np.r_[1, (throws - counts[:-1]) / counts[1:]]))

    def likely(chance: float) -> bool:
        logs = log_ways + counts * math.log(chance) + (throws - counts) * math.log1p(-chance)
        return bool(log_sum(logs) >= math.log(delta))

    # For a delta above ½, the limit can lie below the share. A certificate is never below the sample error.
    return _largest(likely, heads / throws)


def _largest(holds: Callable[[float], bool], low: float) -> float:
    """Rounded up, between low and 1, by bisection."""
    high = 1.0
    while low < (middle := (low + high) / 2) < high and high - low > 1e-15:
        low, high = (middle, high) if holds(middle) else (low, middle)
    return high
