"""The entry of each stored tensor in a listing or a report."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

from netcap.analyzers.tensors.result import TensorListing
from netcap.analyzers.tensors.scan import MASKED_FROM, scanned
from netcap.errors import NetcapError, listed
from netcap.graph.walk import Progress
from netcap.options import Options
from netcap.quantity import Quantity
from netcap.report import ComparableTensor, TensorReport
from netcap.weights.collection import StoredTensors, has_matrix_shape
from netcap.weights.tensors import Tensor

ESTIMATED = (
    "Drifts are estimated from sketches, to within a factor of 1.5. That is no defence against someone who means to "
    "deceive."
)


def _holds_numbers(tensor: Tensor) -> bool:
    return tensor.dtype.kind not in "OSUMm"


def listing_of(path: str, stored: StoredTensors, options: Options, progress: Progress) -> TensorListing:
    tensors = [entry.tensor for entry in stored.entries]
    scans = scanned(list(filter(_holds_numbers, tensors)), options.p, options.q, False, progress)
    logs = [next(scans).log_norm if _holds_numbers(tensor) else math.nan for tensor in tensors]
    reports = [
        TensorReport(tensor.name, tensor.type_name, tensor.shape, Quantity(log) if log < math.inf else None)
        for tensor, log in zip(tensors, logs, strict=True)
    ]
    broken = [
        repr(each.name) for each, log in zip(tensors, logs, strict=True) if _holds_numbers(each) and not log < math.inf
    ]
    warnings = [f"These tensors hold NaN or infinite entries, so they have no norm: {listed(broken)}."] * bool(broken)
    stored.require_unchanged()
    return TensorListing(path, options, tuple(reports), (*stored.notes, *warnings), tuple(warnings))


def comparable_tensors(stored: StoredTensors, options: Options, progress: Progress) -> Iterator[ComparableTensor]:
    numeric = [entry.tensor for entry in stored.entries if _holds_numbers(entry.tensor)]
    scans = scanned(numeric, options.p, options.q, True, progress)
    for entry in stored.entries:
        tensor, norm, sketch = entry.tensor, None, None
        if _holds_numbers(tensor):
            scan = next(scans)
            if math.isnan(scan.log_norm):
                raise NetcapError(
                    f"tensor {tensor.name!r} holds NaN",
                    "Training has probably diverged; use an earlier checkpoint. If it is meant, --ignore the tensor.",
                )
            norm, sketch, digest = Quantity(scan.log_norm), scan.sketch, scan.mask_digest
        else:
            digest = _text_digest(tensor)
        described = tensor.name, tensor.type_name, tensor.shape, norm
        yield ComparableTensor(*described, entry.key, entry.tied, entry.is_matrix, sketch, digest)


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


def warnings_about(tensors: Sequence[ComparableTensor]) -> Iterator[str]:
    if masked := [repr(tensor.name) for tensor in tensors if tensor.is_masked]:
        yield f"Entries beyond ±{MASKED_FROM:g} were taken for a mask, and count as 0: in {listed(masked)}."
    integers = [each for each in tensors if not each.is_matrix and has_matrix_shape(each.shape)]
    if raw := [repr(each.name) for each in integers if each.dtype.startswith("uint")]:
        yield (
            f"These unsigned integers count as they are stored: {listed(raw)}. If they are quantized weights, their "
            "offset makes a drift look smaller than it is."
        )
