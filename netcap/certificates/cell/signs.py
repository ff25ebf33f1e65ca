"""The code for which entries of a matrix are 0, and for the signs of the others.

Both are read row by row, and each entry is predicted from entries before it. In a layer that reads an image, pruning
leaves patches of one sign, so that this takes little more than half the bits of a code without contexts.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np

from netcap.certificates.cell.codes import FLAG, adaptive_bits, natural_bits
from netcap.weights.tensors import Array

# A smaller matrix has no contexts, and spends no bits on choosing them.
FEWEST_FOR_CONTEXTS = 32
_LONGEST_LINE = 256
_CLUES = 5


@dataclass(frozen=True)
class SignCode:
    # The entry this many places earlier is taken to lie above, as in an image of this width. At least 2.
    line: int = 2
    # Which of the `_clues` make up the context of an entry's being 0.
    clues: tuple[bool, ...] = (False,) * _CLUES
    # Whether a sign has the signs to its left and above it as its context.
    follows_neighbours: bool = False

    def bits(self, signs: Array) -> float:
        header = natural_bits(self.line - 1) + FLAG * (_CLUES + 1) if signs.size >= FEWEST_FOR_CONTEXTS else 0
        zeros = _zero_bits(signs, _clues(signs, self.line), self.clues)
        return header + zeros + _sign_bits(signs, self.line, self.follows_neighbours)


def fitted_sign_code(signs: Array) -> SignCode:
    if signs.size < FEWEST_FOR_CONTEXTS:
        return SignCode()
    flat = signs.ravel().astype(np.float32)
    lines = range(3, min(_LONGEST_LINE, signs.size // 2) + 1)
    likeliest = max(lines, key=lambda line: float(flat[line:] @ flat[:-line]))
    return min((_fitted_for_line(signs, line) for line in (2, likeliest)), key=lambda code: code.bits(signs))


def _fitted_for_line(signs: Array, line: int) -> SignCode:
    clues = _clues(signs, line)
    choices = list(product((False, True), repeat=_CLUES))
    used = choices[0] if signs.all() else min(choices, key=lambda used: _zero_bits(signs, clues, used))
    return SignCode(line, used, _sign_bits(signs, line, True) < _sign_bits(signs, line, False))


def _earlier(values: Array, places: int) -> Array:
    """For each entry, the one that many places before it in row-major order, or 0."""
    return np.concatenate([np.zeros(places, values.dtype), values.ravel()])[: values.size].reshape(values.shape)


def _clues(signs: Array, line: int) -> list[Array]:
    """Each is 0, 1 or 2 for each entry, and counts earlier entries other than 0."""
    present = (signs != 0).astype(np.int32)
    around = np.sum([_earlier(present, places) for places in (2, line - 1, line + 1, 2 * line)], axis=0)
    in_row, in_column = (np.cumsum(present, axis) - present for axis in (1, 0))
    return [_earlier(present, 1), _earlier(present, line), np.minimum(around, 2), in_row > 0, np.minimum(in_column, 2)]


def _zero_bits(signs: Array, clues: list[Array], used: tuple[bool, ...]) -> float:
    contexts = np.zeros(signs.shape, np.int32)
    for clue, is_used in zip(clues, used, strict=True):
        if is_used:
            contexts = 3 * contexts + clue
    return adaptive_bits(signs != 0, contexts)


def _sign_bits(signs: Array, line: int, follows_neighbours: bool) -> float:
    if not follows_neighbours:
        return FLAG * int(np.count_nonzero(signs))
    # The flag says whether the sign is that of the two neighbours' sum, where a sum of 0 counts as positive.
    pull = (_earlier(signs, 1) + _earlier(signs, line))[signs != 0]
    return adaptive_bits((signs[signs != 0] > 0) == (pull >= 0), np.abs(pull))
