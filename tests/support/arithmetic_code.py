"""An arithmetic coder with exact integers. It needs at most 2 bits more than -log2 of the message's probability.

A reader asks a channel for values and says how likely each is. Reading from an `Encoder` gives back a prepared list of
values and writes their bits; reading from a `Decoder` finds the values in those bits.
"""

import math
from fractions import Fraction

PRECISION = 30_000


class Channel:
    def __init__(self):
        self.low, self.width = 0, 1 << PRECISION

    def branch(self, chance, wanted):
        """One binary decision, which is true with this chance. Only an encoder calls `wanted`."""
        numerator, denominator = chance.as_integer_ratio()
        share = self.width * numerator // denominator
        taken = self.decide(share, wanted)
        self.low, self.width = (self.low, share) if taken else (self.low + share, self.width - share)
        assert self.width > 2**64
        return taken

    def flag(self, chance=0.5):
        value = self.next()
        return self.branch(chance, lambda: bool(value))

    def _below(self, count, value):
        low, high = 0, count
        while high - low > 1:
            middle = (low + high) // 2
            lower = self.branch(Fraction(middle - low, high - low), lambda middle=middle: value() < middle)
            low, high = (low, middle) if lower else (middle, high)
        return low

    def _natural(self, value):
        digits = 1
        while self.branch(0.5, lambda digits=digits: value().bit_length() > digits):
            digits += 1
        first = 1 << (digits - 1)
        return first + self._below(first, lambda: value() - first)

    def _integer(self, value):
        number = self._natural(lambda: 2 * value() if value() > 0 else 1 - 2 * value())
        return -(number // 2) if number % 2 else number // 2

    def choice(self, count):
        value = self.next()
        return self._below(count, lambda: value)

    def natural(self):
        value = self.next()
        return self._natural(lambda: int(value))

    def count(self):
        value = self.next()
        return self._natural(lambda: int(value) + 1) - 1

    def integer(self):
        value = self.next()
        return self._integer(lambda: int(value))

    def real(self):
        value = self.next()
        kind = self._below(4, lambda: 0 if value == 0 else 1 if math.isnan(value) else 2 if math.isinf(value) else 3)
        if kind < 2:
            return [0.0, math.nan][kind]
        sign = -1 if self.branch(0.5, lambda: value < 0) else 1
        if kind == 2:
            return sign * math.inf
        exponent = self._integer(lambda: math.frexp(value)[1] - 1)
        digits = self._natural(lambda: abs(math.frexp(value)[0]).as_integer_ratio()[0].bit_length())
        first = 1 << (digits - 1)
        rest = self._below(first, lambda: abs(math.frexp(value)[0]).as_integer_ratio()[0] - first)
        return sign * math.ldexp(first + rest, exponent - digits + 1)

    def from_tail(self, hazard):
        """A number from 1 up, which exceeds k with the chance exp(-hazard(k))."""
        value, low, high = self.next(), 0, math.inf
        while high - low > 1:
            middle = 2 * low + 1 if high == math.inf else (low + high) // 2
            chance = math.expm1(hazard(low) - hazard(middle)) / math.expm1(hazard(low) - hazard(high))
            lower = self.branch(chance, lambda middle=middle: value <= middle)
            low, high = (low, middle) if lower else (middle, high)
        return high


class Encoder(Channel):
    def __init__(self, values):
        super().__init__()
        self.values = iter(values)

    def next(self):
        return next(self.values)

    def decide(self, share, wanted):
        return wanted()

    def bits(self):
        """So short a prefix that whatever follows it still lies in the interval."""
        assert next(self.values, None) is None
        dropped = self.width.bit_length() - 2
        return f"{-(-self.low >> dropped):0{PRECISION - dropped}b}"


class Decoder(Channel):
    def __init__(self, bits):
        super().__init__()
        self.point = int(bits.ljust(PRECISION, "1"), 2)

    def next(self):
        return None

    def decide(self, share, wanted):
        return self.point < self.low + share
