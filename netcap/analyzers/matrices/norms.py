"""The norms of a folded matrix, or of the difference of two, at any range. All results are logarithms."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netcap.analyzers.matrices import spectrum
from netcap.analyzers.matrices.folding import ScaledMatrix
from netcap.analyzers.matrices.spectral import largest_singular_value
from netcap.engine.logs import log_abs, log_norm
from netcap.errors import NetcapError
from netcap.quantity import ln
from netcap.weights.matrices import Tile
from netcap.weights.tensors import BLOCK_ENTRIES, Array

_LN_2 = math.log(2)
# The exponent of a block of zeros, which is below any other.
_NO_EXPONENT = -(2**30)


@dataclass(frozen=True)
class _Block:
    """values · 2^exponent, where the largest value lies between 1/2 and 1 in size, unless the block is plain."""

    values: Array
    exponent: int
    # Its exponent is 0, and even the squares of its values and of their differences are well within float64.
    is_plain: bool = False

    @classmethod
    def of(cls, values: Array, exponents: Array | int) -> _Block:
        """The block for values · 2^exponents, with an exponent for each row or one for all."""
        peaks = np.abs(values).max(axis=1, keepdims=True)
        exponent = int((np.frexp(peaks)[1] + exponents).max(initial=_NO_EXPONENT, where=peaks > 0))
        return cls(np.ldexp(values, exponents - exponent), exponent)

    def minus(self, other: _Block) -> _Block:
        if self.is_plain and other.is_plain:
            return _Block(self.values - other.values, 0, is_plain=True)
        both = self.scaled(), other.scaled()
        top = max(each.exponent for each in both)
        return _Block.of(np.subtract(*(np.ldexp(each.values, each.exponent - top) for each in both)), top)

    def scaled(self) -> _Block:
        return _Block.of(self.values, 0) if self.is_plain else self


class MatrixNorms:
    """The norms of W, or of W − W⁰. Each is computed when it is first asked for, and no weights are kept."""

    def __init__(self, matrix: ScaledMatrix, initial: ScaledMatrix | None = None) -> None:
        self.matrix, self.initial = matrix, initial
        self.shape = (matrix.shape[0], math.prod(matrix.shape[1:]))

    @property
    def frobenius(self) -> float:
        return float(log_norm(self._rows, 2.0))

    @property
    def sum_of_rows(self) -> float:
        """The (2,1)-norm."""
        return float(log_norm(self._rows, 1.0))

    @cached_property
    def _rows(self) -> Array:
        """The ℓ2 norm of each row."""
        squares = np.full(self.shape[0], -np.inf)
        for tile, block in self._blocks():
            own = log_abs(np.vecdot(block.values, block.values)) + 2 * _LN_2 * block.exponent
            squares[tile.rows] = np.logaddexp(squares[tile.rows], own)
        return np.asarray(squares / 2)

    @cached_property
    def spectral(self) -> float:
        whole, exponent = self._whole()
        return ln(largest_singular_value(whole)) + _LN_2 * exponent

    @cached_property
    def alpha(self) -> float | None:
        """The exponent of the eigenvalues' tail itself, and not its logarithm. None if the matrix has none."""
        if min(self.shape) < spectrum.SMALLEST_SIDE:
            return None
        return spectrum.tail_exponent(spectrum.eigenvalues(self._whole()[0]))

    def require_size_for_alpha(self) -> None:
        spectrum.SIDE.check(min(self.shape), f"the matrix {self.matrix.name!r}")

    def _whole(self) -> tuple[Array, int]:
        """The matrix over a power of 2 that brings its largest entry near 1, and that power's exponent."""
        # Rounding each entry to float32 moves the spectral norm by at most 6e-8 · √rank, and halves the memory.
        whole = np.empty(self.shape, np.float64 if math.prod(self.shape) <= BLOCK_ENTRIES else np.float32)
        placed = []
        for tile, block in self._blocks():
            scaled = block.scaled()
            whole[tile.rows, tile.columns] = scaled.values
            placed.append((whole[tile.rows, tile.columns], scaled.exponent))
        top = max(exponent for _, exponent in placed)
        for part, exponent in placed:
            part *= math.ldexp(1.0, exponent - top)
        return whole, top

    def _blocks(self) -> Iterator[tuple[Tile, _Block]]:
        stored = self.matrix.stored()
        tiles = stored.tiles(BLOCK_ENTRIES)
        blocks = (_folded(self.matrix, tile, stored.read(tile)[0]) for tile in tiles)
        if self.initial is None:
            return zip(tiles, blocks, strict=True)
        initial_blocks = _initial_blocks(self.initial, tiles, stored.transposed)
        return zip(tiles, map(_Block.minus, blocks, initial_blocks), strict=True)


def _initial_blocks(matrix: ScaledMatrix, tiles: list[Tile], transposed: bool) -> Iterator[_Block]:
    try:
        stored = matrix.stored()
        # If one model stores rows and the other columns, a tile of the first is scattered all over the second.
        whole = None if stored.transposed == transposed else stored.whole()[0]
        for tile in tiles:
            yield _folded(matrix, tile, stored.read(tile)[0] if whole is None else whole[tile.rows, tile.columns])
    except NetcapError as error:
        raise error.within("--init") from None


def _folded(matrix: ScaledMatrix, tile: Tile, stored: Array) -> _Block:
    values = stored.astype(np.float64)
    if not np.isfinite(values).all():
        raise matrix.matrix.tensor.not_finite()
    mantissas, exponents = matrix.mantissas[tile.rows, None], matrix.exponents[tile.rows, None]
    if stored.itemsize <= 4 and np.abs(exponents).max() < 200:
        return _Block(np.multiply(values, np.ldexp(mantissas, exponents), out=values), 0, is_plain=True)
    return _Block.of(np.multiply(values, mantissas, out=values), exponents)
