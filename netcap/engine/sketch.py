"""A linear sketch of an array: 128 numbers, from which its distance to another array can be estimated.

The array is cut into blocks. Their entries get random signs, and each block is added at a random offset into a row of
sums. The sums are folded, with signs, into 4,096, and those are multiplied by a dense matrix of signs. Each step keeps
the expected squared norm of a difference, whatever its pattern.

Baselines store sketches, so nothing here may ever change. That is why all randomness comes from a hash.
"""

from __future__ import annotations

import base64
import math
from functools import cache
from hashlib import shake_128

import numpy as np

from netcap.weights.tensors import Array

_BLOCK, _FOLDED, _NUMBERS = 2**16, 2**12, 128
_STORED = np.dtype([("norm", "<f8"), ("direction", "<f4", _NUMBERS)])


def _hashed(purpose: str, size: int) -> bytes:
    return shake_128(f"netcap sketch: {purpose}".encode()).digest(size)


@cache
def _signs(purpose: str, count: int, dtype: str) -> Array:
    return np.asarray(1 - 2 * np.unpackbits(np.frombuffer(_hashed(purpose, count // 8), np.uint8)).astype(dtype))


@cache
def _buckets() -> Array:
    """Where each sum is folded to. Nothing in a small array collides."""
    buckets = np.frombuffer(_hashed("buckets", 4 * _BLOCK), "<u2").astype(np.intp) % _FOLDED
    buckets[:_FOLDED] = np.arange(_FOLDED)
    return buckets


class Sketcher:
    """Takes an array of `size` entries in pieces, in any order. The results of several sketchers add up."""

    def __init__(self, size: int, dtype: str = "float64") -> None:
        self.sums = np.zeros(size if size <= _BLOCK else 2 * _BLOCK, dtype)
        self.signs = _signs("entries", _BLOCK, dtype)

    def add(self, start: int, values: Array) -> None:
        """Adds the entries from position `start` on. It changes the signs in `values`."""
        while len(values):
            block, first = divmod(start, _BLOCK)
            piece, values = values[: _BLOCK - first], values[_BLOCK - first :]
            piece *= self.signs[first : first + len(piece)]
            subtracts, offset = divmod(int.from_bytes(_hashed(f"block {block}", 3)) % (2 * _BLOCK), _BLOCK)
            sums = self.sums[first + (offset if block else 0) :][: len(piece)]
            (np.subtract if subtracts else np.add)(sums, piece, out=sums)
            start += len(piece)

    def numbers(self) -> Array:
        count = len(self.sums)
        folded = np.bincount(_buckets()[:count], self.sums * _signs("sums", 2 * _BLOCK, "float32")[:count])
        dense = _signs("dense", _FOLDED * _NUMBERS, "float64").reshape(_FOLDED, _NUMBERS)
        return np.asarray(folded @ dense[: len(folded)] / math.sqrt(_NUMBERS))


def encoded(numbers: Array, norm: float) -> str:
    """The text that reports hold, with the array's exact ℓ2 norm."""
    # Machines differ in the last digits.
    norm = float(f"{norm:.12g}")
    return base64.b64encode(np.array((norm, numbers / (norm or 1.0)), _STORED).tobytes()).decode()


def decoded(sketch: str) -> tuple[float, Array]:
    """The exact norm, and the projections of the array divided by it. Raises ValueError for a damaged sketch."""
    ((norm, direction),) = np.frombuffer(base64.b64decode(sketch, validate=True), _STORED)
    if not (0 <= norm < math.inf and np.isfinite(direction).all()):
        raise ValueError("the sketch holds no finite numbers")
    return float(norm), direction.astype(np.float64)


def norm_of(sketch: str) -> float:
    return decoded(sketch)[0]


def distance(first: str, second: str) -> float:
    """An estimate of the ℓ2 distance between two arrays of one size, within what their exact norms allow."""
    (a, towards_a), (b, towards_b) = decoded(first), decoded(second)
    scale = max(a, b) or 1.0
    estimate = scale * float(np.linalg.norm(a / scale * towards_a - b / scale * towards_b))
    return min(max(estimate, abs(a - b)), a + b)
