"""The (p, q) norm of a stored tensor, whatever network it belongs to."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from netcap.engine.logs import ALMOST_INFINITE, log_abs, log_norm
from netcap.graph.walk import Progress
from netcap.options import Options
from netcap.quantity import Quantity
from netcap.report import TensorListing, TensorReport
from netcap.weights.tensors import BLOCK_ENTRIES, Array, Tensor


def describe_tensors(
    path: str, tensors: Sequence[Tensor], notes: Sequence[str], options: Options, progress: Progress
) -> TensorListing:
    reports, done, total = [], 0, 1 + sum(tensor.size for tensor in tensors)
    for tensor in tensors:
        reports.append(_describe(tensor, options.p, options.q))
        done += tensor.size
        progress(done / total)
    return TensorListing(path, options, tuple(reports), tuple(notes))


@np.errstate(all="ignore")
def _describe(tensor: Tensor, p: float, q: float) -> TensorReport:
    log = math.nan if tensor.dtype.hasobject else _log_group_norm(tensor, p, q) if tensor.size else -math.inf
    return TensorReport(tensor.name, tensor.type_name, tensor.shape, Quantity(log) if log < math.inf else None)


def _log_group_norm(tensor: Tensor, p: float, q: float) -> float:
    """A row is an entry of the first axis. Not finite if an entry is not."""
    width = math.prod(tensor.shape[1:])
    step = width * max(1, BLOCK_ENTRIES // width)
    blocks = []
    for first in range(0, tensor.size, step):
        last = min(first + step, tensor.size)
        # Only a row longer than a block comes in several pieces.
        pieces = (tensor.read(start, min(start + BLOCK_ENTRIES, last)) for start in range(first, last, BLOCK_ENTRIES))
        norms = [_log_row_norms(piece.reshape((last - first) // width, -1), p) for piece in pieces]
        blocks.append(log_norm(log_norm(np.array(norms), p, axis=0), q))
    return float(log_norm(np.array(blocks), q))


def _log_row_norms(rows: Array, p: float) -> Array:
    magnitudes = np.abs(rows.astype(np.complex128 if rows.dtype.kind == "c" else np.float64))
    largest = magnitudes.max(axis=1)
    if p >= ALMOST_INFINITE:
        return log_abs(largest)
    magnitudes /= np.where(largest > 0, largest, 1.0)[:, None]
    return np.asarray(log_abs(largest) + log_abs((magnitudes**p).sum(axis=1)) / p)
