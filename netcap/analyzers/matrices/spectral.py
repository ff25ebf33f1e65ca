"""The largest singular value of a matrix, with no more memory than a few vectors."""

from __future__ import annotations

import math

import numpy as np

from netcap.engine.logs import log_abs
from netcap.weights.tensors import Array

# The square of the result is too small by more than _TOLERANCE for at most the share _RISK of all starting vectors.
_TOLERANCE = 2e-6
_RISK = 1e-6
# A block in float64 stays in the processor's cache between its two products.
_BLOCK_ENTRIES = 2**16


def largest_singular_value(matrix: Array) -> float:
    """The spectral norm, by Lanczos's iteration on the Gram matrix in float64. The largest entry must be near 1."""
    if matrix.size <= _BLOCK_ENTRIES:
        return float(np.linalg.norm(matrix.astype(np.float64), 2))
    matrix = matrix if matrix.flags.c_contiguous else matrix.T
    vector = np.random.default_rng(0).standard_normal(matrix.shape[1])
    vector /= np.linalg.norm(vector)
    previous = np.zeros_like(vector)
    diagonal: list[float] = []
    lengths: list[float] = []
    next_look = 1
    while True:
        product = _gram_product(matrix, vector) - (lengths[-1] if lengths else 0.0) * previous
        diagonal.append(float(product @ vector))
        product -= diagonal[-1] * vector
        lengths.append(float(np.linalg.norm(product)))
        if len(diagonal) == next_look or lengths[-1] == 0:
            next_look += 1 + next_look // 8
            estimates = np.linalg.eigvalsh(np.diag(diagonal) + np.diag(lengths[:-1], -1))
            if lengths[-1] == 0 or _none_is_larger(estimates, lengths, len(vector)):
                return math.sqrt(estimates[-1])
        previous, vector = vector, product / lengths[-1]


def _gram_product(matrix: Array, vector: Array) -> Array:
    total = np.zeros_like(vector)
    step = max(1, _BLOCK_ENTRIES // len(vector))
    for first in range(0, len(matrix), step):
        block = matrix[first : first + step].astype(np.float64, copy=False)
        total += (block @ vector) @ block
    return total


def _none_is_larger(estimates: Array, lengths: list[float], size: int) -> bool:
    """A small residual would not show it: where values lie close, the estimate rests for a while on the second.

    The next vector has length 1, and is P(Gram matrix) · start, where P(x) = Π (x − estimate) / Π length. So the start
    holds at most 1 / P(x) of any eigenvector above x, while a random start holds about 1 / √size of each.
    """
    growth = log_abs(estimates[-1] * (1 + _TOLERANCE) - estimates).sum() - np.log(lengths).sum()
    return bool(growth > math.log(math.sqrt(size) / _RISK))
