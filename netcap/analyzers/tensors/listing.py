"""Lists a model's stored tensors with their norms, and on request each matrix's spectral measures."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate

from netcap.analyzers.matrices.folding import ScaledMatrix
from netcap.analyzers.matrices.norms import MatrixNorms
from netcap.analyzers.tensors.describe import holds_numbers
from netcap.analyzers.tensors.result import Spectrum, TensorListing
from netcap.analyzers.tensors.scan import scanned
from netcap.errors import listed
from netcap.graph.walk import Progress, part_of
from netcap.options import Options
from netcap.parts import TensorReport
from netcap.quantity import Quantity, ln
from netcap.weights.collection import StoredTensors
from netcap.weights.tensors import Tensor


def listing_of(path: str, stored: StoredTensors, options: Options, spectra: bool, progress: Progress) -> TensorListing:
    numeric = [entry.tensor for entry in stored.entries if holds_numbers(entry.tensor)]
    reading = 0.1 if spectra else 1.0
    scans = scanned(numeric, options.p, options.q, False, part_of(progress, 0, reading))
    norms = {each: Quantity(x.log_norm) for each, x in zip(numeric, scans, strict=True) if x.log_norm < math.inf}
    tensors = [entry.tensor for entry in stored.entries]
    reports = tuple(TensorReport(each.name, each.type_name, each.shape, norms.get(each)) for each in tensors)
    warnings = []
    if broken := [repr(each.name) for each in numeric if each not in norms]:
        warnings.append(f"These tensors hold NaN or infinite entries, so they have no norm: {listed(broken)}.")
    found = None
    if spectra:
        matrices = [entry.tensor for entry in stored.entries if entry.is_matrix]
        found = {each.name: Spectrum(None, None, None) for each in matrices}
        found.update(_spectra([each for each in matrices if each in norms], part_of(progress, reading, 1)))
    stored.require_unchanged()
    return TensorListing(path, options, reports, (*stored.notes, *warnings), tuple(warnings), found)


def _spectra(tensors: Sequence[Tensor], progress: Progress) -> Iterator[tuple[str, Spectrum]]:
    matrices = [MatrixNorms(ScaledMatrix.of_stored(tensor)) for tensor in tensors]
    for each in matrices:
        each.require_size_for_alpha()
    work = list(accumulate(math.prod(each.shape) * min(each.shape) for each in matrices))
    for each, done in zip(matrices, work, strict=True):
        alpha = None if each.alpha is None else Quantity(ln(each.alpha))
        stable_rank = 2 * (each.frobenius - each.spectral) if each.spectral > -math.inf else -math.inf
        yield each.matrix.name, Spectrum(Quantity(each.spectral), Quantity(stable_rank), alpha)
        progress(done / work[-1])
