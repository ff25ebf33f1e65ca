"""All squared singular values of a matrix, and the exponent α of the power law that fits their tail."""

from __future__ import annotations

import math

import numpy as np

from netcap.limits import SizeLimit
from netcap.weights.tensors import Array

# A matrix with fewer rows or columns has no α.
SMALLEST_SIDE = 20
SIDE = SizeLimit(2**14, "rows and columns or more, for alpha", "Leave it out with --arch none and --ignore.")

_BLOCK_ENTRIES = 2**22


def eigenvalues(matrix: Array) -> Array:
    """Those of the smaller Gram matrix, in ascending order. It is summed in float64, a block at a time."""
    matrix = matrix if len(matrix) >= matrix.shape[1] else matrix.T
    side = matrix.shape[1]
    gram, step = np.zeros((side, side)), max(side // 4, _BLOCK_ENTRIES // side)
    for first in range(0, len(matrix), step):
        block = matrix[first : first + step].astype(np.float64)
        gram += block.T @ block
    return np.linalg.eigvalsh(gram)


def tail_exponent(ascending: Array) -> float | None:
    """The fit of Martin and Mahoney: by maximum likelihood, from the start with the least Kolmogorov distance.

    None if no two eigenvalues differ, apart from those that are about 0.
    """
    logs = np.log(ascending[(ascending > 0) & (ascending >= 1e-9 * ascending[-1])])
    least, best = math.inf, None
    for start in range(len(logs) - 1):
        tail = logs[start:] - logs[start]
        # Equal eigenvalues differ by the rounding of float32, as those of an orthogonal matrix do.
        if tail[-1] > 1e-5:
            alpha = float(1 + 1 / tail.mean())
            distance = np.abs(1 - np.exp((1 - alpha) * tail) - np.arange(len(tail)) / len(tail)).max()
            if distance < least:
                least, best = distance, alpha
    return best
