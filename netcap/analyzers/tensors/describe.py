"""Describes each stored tensor for a report, and refuses those that no trained model has."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

from netcap.analyzers.tensors.scan import MASKED_FROM, Scan, scanned
from netcap.errors import NetcapError, listed
from netcap.graph.walk import Progress
from netcap.options import Options
from netcap.parts import ComparableTensor
from netcap.quantity import Quantity
from netcap.weights.collection import KeyedTensor, StoredTensors
from netcap.weights.tensors import Tensor

_ESTIMATED = (
    "Drifts are estimated from sketches, to within a factor of 1.5. That is no defence against someone who means to "
    "deceive."
)


def holds_numbers(tensor: Tensor) -> bool:
    return tensor.dtype.kind not in "OSUMm"


def comparable_tensors(stored: StoredTensors, options: Options, progress: Progress) -> Iterator[ComparableTensor]:
    """Reads each tensor once. One that cannot be a trained model's is refused."""
    numeric = [entry.tensor for entry in stored.entries if holds_numbers(entry.tensor)]
    exact = {entry.tensor.name for entry in stored.entries if entry.is_exact}
    scans = scanned(numeric, options.p, options.q, True, progress, exact)
    for entry in stored.entries:
        tensor, scan = entry.tensor, next(scans) if holds_numbers(entry.tensor) else None
        if scan:
            _require_sound(entry, scan)
        yield ComparableTensor(
            tensor.name,
            tensor.type_name,
            tensor.shape,
            Quantity(scan.log_norm) if scan else None,
            entry.key,
            entry.tied,
            entry.is_matrix,
            sketch=scan.sketch if scan else None,
            digest=scan.mask_digest if scan else _text_digest(tensor),
            integers=scan.digest if scan else None,
            place=entry.place,
            is_optional=entry.is_optional,
            weak_units=scan.weak_units if scan else 0,
            zero_units=scan.zero_units if scan else 0,
            is_added=entry.is_added,
            is_statistic=entry.is_statistic,
        )


def _require_sound(entry: KeyedTensor, scan: Scan) -> None:
    tensor, is_parameter = entry.tensor, entry.key.rpartition(".")[2] in ("weight", "bias", "kernel")
    diverged = "Training has probably diverged; use an earlier checkpoint. If it is meant, --ignore the tensor."
    if math.isnan(scan.log_norm):
        raise NetcapError(f"tensor {tensor.name!r} holds NaN", diverged)
    # A mask is a single number, or holds only 0 and huge negative entries. A layer's bias or gain is never one.
    is_mask = tensor.size == 1 or (scan.log_norm == -math.inf and not scan.has_huge_positive)
    if scan.mask_digest and (not is_mask or (is_parameter and not entry.is_matrix)):
        raise NetcapError(f"tensor {tensor.name!r} holds entries that are infinite or beyond ±1e30", diverged)
    if is_parameter and tensor.shape == (0,):
        raise NetcapError(
            f"tensor {tensor.name!r} has the shape [0], so it holds no weights",
            "Sharded training, as with DeepSpeed's stage 3, saves such placeholders. Gather the weights first.",
        )


def _text_digest(tensor: Tensor) -> str:
    entries: list[object] | None = None
    with suppress(NetcapError):
        entries = tensor.whole().ravel().tolist()
    if entries is None or not all(isinstance(entry, str | bytes | None) for entry in entries):
        raise NetcapError(
            f"netcap cannot read tensor {tensor.name!r} of type {tensor.type_name}",
            "Give the weights as dense floats that hold their values. If it is no weight, leave it out with --ignore.",
        )
    texts = [entry.decode(errors="surrogateescape") if isinstance(entry, bytes) else entry for entry in entries]
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:32]


def notes_about(tensors: Sequence[ComparableTensor]) -> Iterator[str]:
    yield _ESTIMATED
    if masked := [repr(tensor.name) for tensor in tensors if tensor.is_masked]:
        yield f"Entries beyond ±{MASKED_FROM:g} were taken for a mask, and count as 0: in {listed(masked)}."
