"""Norms of matrices, with room for every rounding that computing them takes."""

from __future__ import annotations

import math

import numpy as np

from netcap.engine.logs import log_abs, log_norm
from netcap.quantity import ln
from netcap.weights.tensors import Array

EPSILON = float(np.finfo(np.float64).eps)
# The relative error of an entry that is a sum of many products, or has been through a logarithm.
ENTRY_ERROR = 4096 * EPSILON
# A matrix that is larger than this both ways is cut into bands, whose norms add in squares.
_WIDEST_GRAM = 4096


def eigenvalue_error(size: int) -> float:
    """Relative to a matrix's norm, a generous bound on the backward error of LAPACK's Hermitian eigensolver."""
    return 16 * (size + 4) * EPSILON


def rescaled(values: Array, *log_scales: Array | float) -> tuple[Array, float]:
    """The values times the scales, as an array whose largest entry is ±1 and the logarithm of a factor."""
    logs = log_abs(values.astype(np.float64, copy=False))
    for each in log_scales:
        logs += each
    largest = float(logs.max())
    if largest > -math.inf:
        logs -= largest
    return np.copysign(np.exp(logs, out=logs), values, out=logs), largest


def spectral_norm(matrices: Array, at_least: float = -math.inf) -> float:
    """The largest norm in a stack of real or complex matrices, or `at_least`. Entries must be of moderate size."""
    if matrices.shape[-2] > matrices.shape[-1]:
        matrices = matrices.swapaxes(-1, -2)
    rows, columns = matrices.shape[-2:]
    if rows > _WIDEST_GRAM:
        bands = [spectral_norm(band) for band in np.array_split(matrices, -(-rows // _WIDEST_GRAM), axis=-2)]
        return max(float(log_norm(np.array(bands), 2)), at_least)
    gram = matrices @ (matrices.conj() if np.iscomplexobj(matrices) else matrices).swapaxes(-1, -2)
    # Errors in single entries, and in their products, are bounded through the Frobenius norm.
    margin = 1 + 4 * rows * columns * EPSILON + 2 * math.sqrt(rows) * ENTRY_ERROR + rows * eigenvalue_error(rows)
    if at_least > -math.inf and _is_positive_definite(math.exp(2 * at_least) / margin * np.eye(rows) - gram):
        return at_least
    return max(ln(max(float(np.linalg.eigvalsh(gram).max()), 0.0) * margin) / 2, at_least)


def _is_positive_definite(matrices: Array) -> bool:
    """By Cholesky's factorization, which is several times quicker than finding the eigenvalues."""
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True
