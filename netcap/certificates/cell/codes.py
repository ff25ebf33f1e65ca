"""The lengths, in bits, of prefix codes for numbers, texts and flags. For each code, Σ 2^-length ≤ 1."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from netcap.weights.tensors import Array

FLAG = 1


def choice_bits(choices: int) -> float:
    return math.log2(choices)


def natural_bits(number: int) -> int:
    """Elias's gamma code, for 1, 2, 3 and so on."""
    if number < 1:
        raise ValueError(f"{number} has no code")
    return 2 * int(number).bit_length() - 1


def count_bits(number: int) -> int:
    """The code for 0, 1, 2 and so on."""
    return natural_bits(number + 1)


def integer_bits(number: int) -> int:
    """The code for whole numbers, in the order 0, 1, -1, 2, -2."""
    return natural_bits(2 * number if number > 0 else 1 - 2 * number)


def real_bits(number: float) -> float:
    """The code for a float: whether it is 0, NaN or infinite, and else its sign, exponent and binary digits."""
    kind = choice_bits(4)
    if number == 0 or math.isnan(number):
        return kind
    if math.isinf(number):
        return kind + FLAG
    numerator, denominator = abs(number).as_integer_ratio()
    digits = len(f"{numerator:b}".rstrip("0"))
    exponent = numerator.bit_length() - denominator.bit_length()
    # The first digit is always 1.
    return kind + FLAG + integer_bits(exponent) + natural_bits(digits) + digits - 1


def reals_bits(numbers: Array) -> float:
    """The code for an array of known size."""
    return sum(map(real_bits, numbers.ravel().tolist()))


def texts_bits(texts: Iterable[str]) -> float:
    """The code for a list of texts. Each bit is predicted from the bits before it in its byte."""
    encoded = [text.encode(errors="surrogatepass") for text in texts]
    lengths = count_bits(len(encoded)) + sum(count_bits(len(each)) for each in encoded)
    prefixes = (256 + np.array(list(b"".join(encoded)), np.int64)[:, None]) >> np.arange(8)
    return lengths + adaptive_bits(prefixes % 2, prefixes // 2)


def integers_bits(numbers: Array) -> float:
    """The code for one or more integers, by their differences. An arithmetic progression ends after two."""
    differences = [later - earlier for earlier, later in pairwise([0, *numbers.tolist()])]
    listed = differences[:2] if len(set(differences[1:])) == 1 else differences
    return natural_bits(len(differences)) + FLAG + sum(map(integer_bits, listed))


def adaptive_bits(flags: Array, contexts: Array) -> float:
    """Krichevsky and Trofimov's code: a flag gets the chance (k + ½) / (n + 1), where k of the n flags before it in
    the same context were like it. Whoever reads a flag must be able to tell its context from what came before."""
    counts = np.bincount(2 * contexts.ravel() + flags.ravel(), minlength=2 * int(contexts.max(initial=0)) + 2)
    nats = sum(
        math.lgamma(off + on + 1) + math.log(math.pi) - math.lgamma(off + 0.5) - math.lgamma(on + 0.5)
        for off, on in counts.reshape(-1, 2).tolist()
        if off + on
    )
    return nats / math.log(2)
