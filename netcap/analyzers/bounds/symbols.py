"""Computes the terms that the bounds' formulas share, and searches for the best normalization constant c.

A name that starts with `log_` is a natural logarithm.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from netcap.analyzers.survey import NormSurvey, RowSums, Units
from netcap.engine.logs import log_sum
from netcap.weights.tensors import Array

_LOG_C_RANGE = math.log(1e3)
# Far finer than the 1% that is promised, so that a budget on a searched bound gives one verdict on every machine.
_SEARCH_TOLERANCE = 1e-7
_GRID_ENTRIES = 512


class Symbols:
    def __init__(self, survey: NormSurvey) -> None:
        options = survey.options
        self.survey, self.p, self.q = survey, options.p, options.q
        self.D, self.d = survey.layering.graph.input_units, survey.layering.depth
        self.k = self.d - 1
        self.log_B = math.log(options.largest_input)
        self.r = 1.0 if self.p == math.inf else math.inf if self.p == 1 else self.p / (self.p - 1)
        self.a = max(1 / self.r - 1 / self.q, 0.0)
        self.s = float(self.D ** (1 / self.r))
        self.M = math.sqrt(2 * math.log(2 * self.D))
        # The searches of different bounds often pass through the same grids.
        self._log_c_o: dict[bytes, Array] = {}
        # The largest ℓr norm of an input, in units of B.
        self.log_rho = math.log(self.s)
        if options.input_norm:
            self.log_rho = min(self.log_rho, math.log(options.input_norm) - self.log_B)

    def log_linear(self, constant: float) -> float:
        """min(ρ · constant, s M): the complexity of linear functions, by Khintchine's or by Massart's lemma."""
        return min(self.log_rho + math.log(constant), math.log(self.s * self.M))

    @property
    def log_Lambda(self) -> float:
        if self.r < 2:
            # Small ℓr norms do not make a sum of signed inputs small in ℓr, so this goes through ℓ2.
            return (1 / self.r - 1 / 2) * math.log(self.D) + min(self.log_rho, self.log_rho * self.r / 2)
        if self.r == math.inf:
            return self.log_linear(math.inf)
        log_moment = math.lgamma((self.r + 1) / 2) - math.log(math.pi) / 2
        return self.log_linear(math.sqrt(2) * math.exp(log_moment / self.r))

    # The rest holds for a chain only.

    @cached_property
    def hidden(self) -> list[Units]:
        return [each.units for each in self.survey.layers[:-1] if each.units]

    @cached_property
    def row_sums(self) -> list[RowSums]:
        return [each.row_sums for each in self.survey.layers if each.row_sums]

    @cached_property
    def log_widths(self) -> Array:
        return np.log([float(each.layer.node.size) for each in self.survey.layers[:-1]])

    @property
    def outputs(self) -> Units:
        assert self.survey.outputs is not None
        return self.survey.outputs

    @property
    def log_gamma_prime(self) -> float:
        return sum(each.norm for each in self.survey.layers[:-1]) + self.outputs.weight_norm

    def log_c_o(self, log_c: Array) -> Array:
        """The largest norm of an output once every hidden level has the norm c."""
        grid = log_c.tobytes()
        if grid not in self._log_c_o:
            log_beta = np.full(len(log_c), self.log_B)
            for units in self.hidden:
                log_beta = units.norm(log_beta) - log_c
            self._log_c_o[grid] = self.outputs.norm(log_beta)
        return self._log_c_o[grid]

    def log_t(self, log_c: Array) -> tuple[Array, Array]:
        """ln t_0 and ln T. t_i is how much the hidden levels above level i can magnify it, and T the sum of all t_i."""
        widths = np.r_[0.0, np.cumsum(self.a * self.log_widths[::-1])]
        terms = np.outer(log_c, np.arange(self.k + 1)) + widths
        return terms[:, -1], log_sum(terms, axis=1)

    def least_over_c(self, log_factor: Callable[[Array], Array]) -> tuple[float, float]:
        """The least ln (c_o · factor), and its c. The function is convex in ln c, so a grid can close in on it."""
        units = max((len(units.weights) for units in self.hidden), default=1)
        points = 2 * min(max(_GRID_ENTRIES // units, 4), 32) + 1
        low, high = -_LOG_C_RANGE, _LOG_C_RANGE
        while True:
            log_c = np.linspace(low, high, points)
            values = self.log_c_o(log_c) + log_factor(log_c)
            best = points // 2 if values.min() == values[points // 2] else int(values.argmin())
            around = slice(max(best - 1, 0), best + 2)
            if values[best] == -np.inf or _room_below(values, best) < _SEARCH_TOLERANCE or high - low < 1e-12:
                return float(values[best]), math.exp(log_c[best])
            low, high = log_c[around][0], log_c[around][-1]


def _room_below(values: Array, best: int) -> float:
    """How far a convex function can dip below the least of these values, which lie on an even grid."""
    room = float(np.ptp(values[max(best - 1, 0) : best + 2]))
    if 2 <= best < len(values) - 2:
        # It stays above the lines through the two points on each side. At a kink, that says far more.
        floor = min(2 * values[best - 1] - values[best - 2], 2 * values[best + 1] - values[best + 2])
        room = min(room, float(values[best] - floor))
    return room
