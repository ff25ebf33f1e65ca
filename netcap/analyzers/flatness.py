"""Searches for the noise on the weights that raises the expected sample error by 0.1."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from statistics import median

import numpy as np

from netcap.analyzers.matrices.folding import matrices_of
from netcap.analyzers.matrices.weights import Weights
from netcap.analyzers.subject import Subject
from netcap.data.passes import own_margins
from netcap.errors import NetcapError, Undefined
from netcap.graph.nodes import Graph, Node, Parameter
from netcap.graph.primitives import Operation
from netcap.weights.matrices import Matrix
from netcap.weights.tensors import Array, ArrayTensor

RISE = 0.1
# σ is tried on a ladder, whose rungs are this far apart in ln σ. Rung 0 is a share of the size of a typical weight.
_RUNG = math.log(2) / 3
_FIRST_SHARE = 0.25
_RUNGS_EACH_WAY = 512
# Draws differ more than examples do, so many draws on a few examples each tell more than a few draws on all.
_EXAMPLES_IN_A_DRAW = 128
_FIRST_DRAWS, _FEWEST_DRAWS = 8, 64
# After so many passes, on all rungs together, the draws are not doubled again.
_ENOUGH_TRIALS = 6000
# Of ln σ. Four of these are a tenth.
_STANDARD_ERROR = 0.025
_LARGEST_STANDARD_ERROR = 0.1
_ALMOST_ZERO = 2.0**-200


def log_flatness(subject: Subject) -> float:
    weights = subject.shared(Weights)
    if not weights.matrices:
        raise Undefined("the network has no matrix product or convolution")
    if (subject.own_margins <= 0).mean() + RISE > 1:
        raise Undefined(f"the sample error is too high to rise by {RISE}")
    entry_sizes = [
        norm - math.log(math.prod(matrix.shape)) / 2
        for matrix, norm in zip(weights.matrices, weights.frobenius(), strict=True)
        if norm > -math.inf
    ]
    trials = _Trials(subject, math.log(_FIRST_SHARE) + median(entry_sizes or [0.0]))

    log_sigma, error, draws = _search(trials)
    if error > _LARGEST_STANDARD_ERROR:
        raise Undefined(f"the sample error levels off at a rise of about {RISE}, so no one σ stands out")
    if log_sigma is None:
        raise Undefined(f"there is no σ at which noise on the weights raises the sample error by {RISE}")
    subject.note(f"flatness is estimated from {draws:,} seeded draws of noise, with a standard error of {error:.1%}.")
    return log_sigma


def _search(trials: _Trials) -> tuple[float | None, float, int]:
    """ln σ if there is one, its standard error, and the draws. These double until the answer is sure enough."""
    rung, draws = 0, _FIRST_DRAWS
    while True:
        rung = _last_rung_below(trials, rung, draws)
        below, above = trials.rises(rung, draws), trials.rises(rung + 1, draws)
        if np.isfinite([below, above]).all():
            offset, error = _crossing(below, above)
            log_sigma = trials.log_sigma(rung) + offset
        else:
            log_sigma, error = None, 0.0 if _surely_below(below) else math.inf
        if trials.count >= _ENOUGH_TRIALS or (draws >= _FEWEST_DRAWS and error <= _STANDARD_ERROR):
            return log_sigma, error, draws
        trials.subject.progress(1 - _FIRST_DRAWS / (2 * draws))
        draws *= 2


def _last_rung_below(trials: _Trials, start: int, draws: int) -> int:
    """A rung whose mean rise is below RISE, while that of the next is not. Strides double, and then halve."""

    def is_below(rung: int) -> bool:
        return bool(trials.rises(rung, draws).mean() < RISE)

    low, high, stride = start, start, 1
    while not is_below(low):
        low, high, stride = low - stride, low, 2 * stride
    while is_below(high):
        low, high, stride = high, min(high + stride, _RUNGS_EACH_WAY + 1), 2 * stride
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if is_below(middle) else (low, middle)
    return low


def _crossing(below: Array, above: Array) -> tuple[float, float]:
    """How far above the lower rung the mean rise is RISE, and the standard error of that. Both are in ln σ."""
    slope = above.mean() - below.mean()
    share = (RISE - below.mean()) / slope
    offset = math.log1p(share * math.expm1(_RUNG))
    return offset, _standard_error(below + share * (above - below)) / slope * _RUNG


def _surely_below(rises: Array) -> bool:
    return bool(not np.isfinite(rises).all() or rises.mean() + 3 * _standard_error(rises) < RISE)


def _standard_error(values: Array) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))


class _Trials:
    """Runs the network with noise. A draw has the same examples and the same direction of noise on every rung."""

    def __init__(self, subject: Subject, log_first: float) -> None:
        self.subject, self.log_first = subject, log_first
        self.graph = _without_scales_of_zero(subject.model.graph)
        self.matrices = matrices_of(self.graph)
        self.stored = [matrix.stored().whole()[0] for matrix in self.matrices]
        self._rises: dict[int, list[float]] = defaultdict(list)

    @property
    def count(self) -> int:
        return sum(map(len, self._rises.values()))

    def log_sigma(self, rung: int) -> float:
        return self.log_first + rung * _RUNG

    def rises(self, rung: int, draws: int) -> Array:
        """The sample error's rise in each draw. It is infinite off the ladder, and where the scores overflow."""
        if abs(rung) > _RUNGS_EACH_WAY:
            return np.full(draws, math.copysign(math.inf, rung))
        known = self._rises[rung]
        while len(known) < draws:
            known.append(self._rise(self.log_sigma(rung), len(known)))
        return np.array(known[:draws])

    def _rise(self, log_sigma: float, draw: int) -> float:
        subject, sample, random = self.subject, self.subject.sample, np.random.default_rng(draw)
        assert subject.evaluation.labels is not None
        chosen = random.choice(len(sample), min(len(sample), _EXAMPLES_IN_A_DRAW), replace=False)
        noisy = self._noisy(log_sigma, random)
        try:
            margins = own_margins(noisy, [x[chosen] for x in sample.inputs], subject.evaluation.labels[chosen])
        except NetcapError:
            # These examples gave finite scores without the noise.
            return math.inf
        return float((margins <= 0).mean() - (subject.own_margins[chosen] <= 0).mean())

    def _noisy(self, log_sigma: float, random: np.random.Generator) -> Graph:
        operations: dict[Node, Operation] = {}
        for matrix, stored in zip(self.matrices, self.stored, strict=True):
            # The scales stay in the graph, and will multiply the noise too.
            sigmas = np.exp(log_sigma - math.log(2) * matrix.exponents) / matrix.mantissas
            values = random.standard_normal(stored.shape)
            values *= sigmas[:, None]
            values += stored
            old = matrix.convolution.matrix
            new = Matrix(ArrayTensor(matrix.name, values), old.groups, old.rows, old.columns)
            operations[matrix.node] = replace(matrix.convolution, matrix=new)
        return self.graph.with_operations(operations)


def _without_scales_of_zero(graph: Graph) -> Graph:
    """Noise belongs on a folded row of zeros too, but could not pass a scale of 0, as in a new residual block."""
    scales = [Parameter(node, "scale") for matrix in matrices_of(graph) for node in matrix.scalings]
    values = {scale: scale.tensor.whole() for scale in scales}
    return graph.with_parameters(
        {scale: ArrayTensor("scale", np.where(own == 0, _ALMOST_ZERO, own)) for scale, own in values.items()}
    )
