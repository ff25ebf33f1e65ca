"""One read of each tensor gives its (p, q) norm, and all that a comparison needs."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from netcap.analyzers.tensors.units import UnitSquares
from netcap.engine import threads
from netcap.engine.logs import ALMOST_INFINITE, log_norm
from netcap.engine.sketch import Sketcher, encoded
from netcap.graph.walk import Progress
from netcap.parts import has_matrix_shape
from netcap.quantity import ln
from netcap.weights.tensors import Array, Tensor

# An entry beyond this size may belong to a mask.
MASKED_FROM = 1e30
# A chunk stays in the processor's cache, and is large enough that threads rarely wait for the interpreter.
# A thread takes several at a time. The digests in baselines depend on the size of a chunk, so that must stay.
_CHUNK_ENTRIES, _CHUNKS_AT_A_TIME = 2**19, 16
# While a chunk's sum of squares lies between these, no square overflows float32, and none that underflows counts.
_FEWEST_SQUARES, _MOST_SQUARES = 1e-12, 1e36
# A sum in float32 has at most this many terms, which keeps its error near 1e-7.
_MOST_TERMS = 4096
# Up to this size, nothing repays a short cut.
_FEW_ENTRIES = 2**17


@dataclass(frozen=True)
class Scan:
    # Not finite if an entry is not.
    log_norm: float
    sketch: str | None = None
    # Of the places and signs of the entries beyond MASKED_FROM, if there are any, and whether one is positive.
    mask_digest: str | None = None
    has_huge_positive: bool = False
    # Of all entries, for a tensor that is compared exactly.
    digest: str | None = None
    # For a matrix: its rows and columns that are all 0, and those that are nearly so.
    zero_units: int = 0
    weak_units: int = 0


def scanned(
    tensors: Sequence[Tensor], p: float, q: float, sketches: bool, progress: Progress, exact: Collection[str] = ()
) -> Iterator[Scan]:
    """With `sketches`, entries beyond MASKED_FROM count as 0. A row is an entry of the first axis.

    The tensors of integers that are named in `exact` also get a digest.
    """
    plans = [_Plan(tensor, p, q, sketches, tensor.name in exact) for tensor in tensors]
    work = [(plan, chunks) for plan in plans for chunks in plan.parts]
    total = sum(len(chunks) for _, chunks in work)

    def parts() -> Iterator[_Part]:
        done = 0
        for part in threads.in_turn(lambda job: _Part(*job), work):
            done += len(part.logs)
            progress(done / total)
            part.plan.take_units(part)
            yield part

    ready = parts()
    return (plan.joined(list(islice(ready, len(plan.parts)))) for plan in plans)


class _Plan:
    """How one tensor is cut into chunks: of whole rows, or of pieces of a row that is longer than a chunk."""

    def __init__(self, tensor: Tensor, p: float, q: float, sketches: bool, is_exact: bool) -> None:
        self.tensor, self.sketches, self.is_exact = tensor, sketches, is_exact
        self.units: UnitSquares | None = None
        size, width = tensor.size, math.prod(tensor.shape[1:])
        # Rows of one entry are taken as one row.
        self.width, self.p, self.q = (size, q, q) if width == 1 else (width, p, q)
        self.pieces = -(-self.width // _CHUNK_ENTRIES)
        step = self.width * max(1, _CHUNK_ENTRIES // self.width) if size else 1
        chunks = [
            (start, min(start + _CHUNK_ENTRIES, first + step, size))
            for first in range(0, size, step)
            for start in range(first, min(first + step, size), _CHUNK_ENTRIES)
        ]
        self.parts = [chunks[i : i + _CHUNKS_AT_A_TIME] for i in range(0, len(chunks), _CHUNKS_AT_A_TIME)]
        # float32 is twice as quick, and far more exact than such entries are. Long rows must split into equal sums.
        splits = self.width <= _MOST_TERMS or self.width % 32 == 0
        is_narrow = tensor.dtype.itemsize <= 2 and size > _FEW_ENTRIES and splits
        self.working_type = "float32" if is_narrow else "float64"

    def take_units(self, part: _Part) -> None:
        """Adds a part's sums as soon as it is done, since those of all parts together can be large."""
        if self.units and part.units:
            self.units.include(part.units)
        self.units, part.units = self.units or part.units, None

    @np.errstate(all="ignore")
    def joined(self, parts: Sequence[_Part]) -> Scan:
        logs = np.array([log for part in parts for log in part.logs] or [-math.inf]).reshape(
            -1, self.pieces if parts else 1
        )
        log = float(log_norm(log_norm(logs, self.p, axis=1), self.q))
        if not self.sketches:
            return Scan(log)
        numbers = sum((each for part in parts for each in part.numbers), Sketcher(0).numbers())
        masks = sum(part.masks for part in parts) % 2**128
        norm = math.hypot(*(norm for part in parts for norm in part.euclidean))
        mask = f"{masks:032x}" if masks else None, any(part.has_huge_positive for part in parts)
        digest = hashlib.sha256(b"".join(each for part in parts for each in part.digests)).hexdigest()[:32]
        units, self.units = self.units.zero_and_weak() if self.units else (0, 0), None
        return Scan(log, encoded(numbers, norm), *mask, digest if self.is_exact else None, *units)


class _Part:
    """What some chunks of one tensor add to its scan."""

    def __init__(self, plan: _Plan, chunks: Sequence[tuple[int, int]]) -> None:
        self.plan = plan
        # For each chunk: the logarithm of its (p, q) norm, and its ℓ2 norm.
        self.logs: list[float] = []
        self.euclidean: list[float] = []
        self.masks, self.has_huge_positive = 0, False
        self.digests: list[bytes] = []
        # A complex entry is sketched as two real ones.
        self.reals = 2 if plan.tensor.dtype.kind == "c" else 1
        self._quick = Sketcher(plan.tensor.size, plan.working_type) if plan.sketches else None
        self._careful = Sketcher(plan.tensor.size * self.reals) if plan.sketches else None
        has_units = plan.sketches and not plan.is_exact and has_matrix_shape(plan.tensor.shape)
        self.units = UnitSquares(plan.tensor) if has_units else None
        buffer = np.empty(max(stop - start for start, stop in chunks), plan.working_type)
        for start, stop in chunks:
            stored = plan.tensor.read(start, stop)
            if plan.is_exact:
                self.digests.append(_digest_of_integers(stored))
            rows = stored.reshape(-1, plan.width if plan.pieces == 1 else len(stored))
            if self.reals == 2 or not self._add_quickly(start, _widened(rows, buffer)):
                self._add_carefully(start, rows)
        self.numbers = [each.numbers() for each in (self._quick, self._careful) if each and each.sums.any()]
        del self._quick, self._careful

    def _add_quickly(self, start: int, rows: Array) -> bool:
        """Whether the entries have an ordinary size. If not, nothing is added."""
        p, squares = self.plan.p, _row_sums(rows, None)
        total = float(squares.sum())
        if not _FEWEST_SQUARES < total < _MOST_SQUARES:
            return False
        self.euclidean.append(math.sqrt(total))
        if self.units:
            self.units.add(start, rows.reshape(-1), squares if self.plan.pieces == 1 else None)
        if self._quick:
            self._quick.add(start, rows.reshape(-1))
        if p == 2:
            self.logs.append(_log_norm(np.sqrt(squares), self.plan.q))
        elif p == 1:
            self.logs.append(_log_norm(_row_sums(np.abs(rows, out=rows), _ones(rows.dtype)), self.plan.q))
        else:
            self.logs.append(_log_group_norm(np.abs(rows, out=rows), p, self.plan.q))
        return True

    def _add_carefully(self, start: int, stored: Array) -> None:
        rows = stored.astype(np.complex128 if self.reals == 2 else np.float64, order="C")
        entries = rows.reshape(-1).view(np.float64)
        if self._careful:
            if len(places := np.flatnonzero(np.abs(entries) > MASKED_FROM)):
                self.masks += _mask_digest(start * self.reals, places, entries[places] > 0)
                self.has_huge_positive |= bool((entries[places] > 0).any())
                entries[places] = 0
            if self.units:
                self.units.add(start, np.abs(rows).reshape(-1))
            self.euclidean.append(math.exp(_log_group_norm(np.abs(entries)[None], 2, 2)))
            self._careful.add(start * self.reals, entries)
        self.logs.append(_log_group_norm(np.abs(rows), self.plan.p, self.plan.q))


def _digest_of_integers(values: Array) -> bytes:
    """The same for int32 and int64, and for booleans and bytes."""
    is_bytes = values.dtype.name in ("bool", "uint8")
    return hashlib.sha256(np.ascontiguousarray(values, np.uint8 if is_bytes else "<i8").data).digest()


def _mask_digest(start: int, places: Array, positive: Array) -> int:
    """A sum over the places, so that it does not depend on how the tensor is cut. Baselines store it."""
    mixed = (2 * (start + places) + positive + 1).astype(np.uint64)
    # The finalizer of SplitMix64 (Steele, Lea and Flood, 2014).
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return int((mixed >> np.uint64(20)).sum())


def _widened(rows: Array, buffer: Array) -> Array:
    result = buffer[: rows.size].reshape(rows.shape)
    if rows.size > _FEW_ENTRIES and rows.dtype.itemsize <= 2 and rows.dtype.name.startswith("float"):
        # Looking these types up is several times as quick as converting them.
        return np.asarray(
            _all_values(rows.dtype, result.dtype).take(rows.view(f"u{rows.itemsize}"), None, result, "wrap")
        )
    np.copyto(result, rows, "unsafe")
    return result


@cache
def _all_values(stored: np.dtype[Any], wide: np.dtype[Any]) -> Array:
    return np.arange(256**stored.itemsize).astype(f"u{stored.itemsize}").view(stored).astype(wide)


@cache
def _ones(dtype: np.dtype[Any]) -> Array:
    return np.ones(_CHUNK_ENTRIES, dtype)


def _row_sums(rows: Array, ones: Array | None) -> Array:
    """In float64: of each row's entries, given `ones`, and otherwise of their squares."""
    width = rows.shape[1]
    terms = width if width <= _MOST_TERMS or rows.dtype == np.float64 else math.gcd(width, _MOST_TERMS)
    pieces = rows.reshape(-1, terms)
    sums = np.vecdot(pieces, pieces if ones is None else ones[:terms])
    return np.asarray(sums.reshape(len(rows), -1).sum(axis=1, dtype=np.float64))


def _log_group_norm(magnitudes: Array, p: float, q: float) -> float:
    """At any range."""
    largest = float(magnitudes.max())
    if not 0 < largest < math.inf:
        return ln(largest)
    peaks = magnitudes.max(axis=1).astype(np.float64)
    if p >= ALMOST_INFINITE:
        return _log_norm(peaks, q)
    shares = magnitudes / np.where(peaks > 0, peaks, 1.0)[:, None]
    return ln(largest) + _log_norm(peaks / largest * (shares**p).sum(axis=1) ** (1 / p), q)


def _log_norm(magnitudes: Array, q: float) -> float:
    largest = float(magnitudes.max())
    return ln(largest) + (0.0 if q >= ALMOST_INFINITE else ln(float(((magnitudes / largest) ** q).sum())) / q)
