"""Looks for the cell with the lowest bound, on a part of the sample."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from netcap.certificates.cell.fitting import GridFitter
from netcap.certificates.cell.grid import ParameterGrid
from netcap.certificates.cell.margins import IntervalClassifier
from netcap.engine import threads
from netcap.graph.nodes import Parameter
from netcap.graph.walk import Progress, no_progress
from netcap.relaxation.intervals import WIDENING, Intervals
from netcap.relaxation.network import Cell
from netcap.relaxation.parameters import as_matrix, parameters_of
from netcap.weights.tensors import Array

Grids = dict[Parameter, ParameterGrid]
# From the share of doubtful examples and the grids' bits to a number that grows with the bound.
Objective = Callable[[float, float], float]

_EXAMPLES_FOR_SENSITIVITIES = 256
# No entry counts as less sensitive than this share of its matrix's mean, since a wide interval can wake a dead unit.
_LEAST_SENSITIVITY = 0.05
_HIGHEST_PRICE = 1e100
_FIRST_LEVEL = 1.5
# An example counts in part if the cell takes between e^-BLUR and e^BLUR of its margin, so that every small move shows.
_BLUR = 0.35
_MOST_MOVES = 12
_MOST_MOVED_ALONE = 8


@dataclass(frozen=True)
class Examples:
    """The sample. `order` lists the examples that the network gets right, from the narrowest margin up."""

    inputs: Sequence[Array]
    labels: Array
    margins: Array
    order: Array

    @classmethod
    def of(cls, inputs: Sequence[Array], labels: Array, margins: Array) -> Examples:
        order = np.argsort(margins, kind="stable")
        return cls(inputs, labels, margins, order[margins[order] > 0])

    def at(self, chosen: Array) -> tuple[list[Array], Array]:
        return [x[chosen] for x in self.inputs], self.labels[chosen]


def cell_of(grids: Grids) -> Cell:
    return {parameter: grid.intervals for parameter, grid in grids.items()}


def least_margins(
    network: IntervalClassifier,
    grids: Grids,
    examples: Examples,
    chosen: Array,
    enough: float = 0.0,
    progress: Progress = no_progress,
) -> Array:
    cell, batches = cell_of(grids), np.split(chosen, range(network.batch, len(chosen), network.batch))
    results = []
    for result in threads.in_turn(lambda batch: network.least_margins(cell, *examples.at(batch), enough), batches):
        results.append(result)
        progress(len(results) / len(batches))
    return np.concatenate(results)


@dataclass(frozen=True)
class Trial:
    # For each matrix, the binary logarithm of the factor on its prices.
    levels: dict[Parameter, float]
    grids: Grids
    # An estimate.
    doubtful: float
    objective: float


class CellSearch:
    """Trades the widths of the intervals against their bits.

    Each radius has a price: its sensitivity, times a factor for its matrix. The search moves the factors.
    """

    def __init__(
        self, network: IntervalClassifier, examples: Examples, objective: Objective, tried_examples: int
    ) -> None:
        self.network, self.examples, self.objective = network, examples, objective
        self.fitters = {parameter: GridFitter(as_matrix(parameter)) for parameter in parameters_of(network.nodes)}
        # Examples with narrow margins decide the bound, so more of them are tried, and each stands for fewer.
        right = len(examples.order)
        edges = np.unique(np.round(np.linspace(0, 1, tried_examples + 1) ** 2 * right).astype(int))
        self._tried, self._stands_for = examples.order[(edges[:-1] + edges[1:]) // 2], np.diff(edges)
        self._sensitivities = self._find_sensitivities()
        self._grids: dict[tuple[Parameter, float], ParameterGrid] = {}

    def best(self, progress: Progress) -> Trial:
        best = self._trial(dict.fromkeys(self.fitters, _FIRST_LEVEL))
        everything, wrong = list(self.fitters), 1 - len(self.examples.order) / len(self.examples.labels)
        # Where most examples are doubtful, a small move shows no gain.
        for _ in range(_MOST_MOVES):
            if best.doubtful > (1 + wrong) / 2:
                best = self._moved(best, everything, 2.0)
        costliest = sorted(everything, key=lambda parameter: -best.grids[parameter].bits)[:_MOST_MOVED_ALONE]
        moves = [(everything, 1.0), *(([parameter], 1.0) for parameter in costliest), (everything, 0.5)]
        for done, (moved, stride) in enumerate(moves, start=1):
            finer = self._descend(best, moved, stride)
            best = self._descend(best, moved, -stride) if finer is best else finer
            progress(done / len(moves))
        return best

    def _descend(self, best: Trial, moved: Sequence[Parameter], stride: float) -> Trial:
        for _ in range(_MOST_MOVES):
            trial = self._moved(best, moved, stride)
            if trial.objective >= best.objective:
                break
            best = trial
        return best

    def _moved(self, trial: Trial, moved: Sequence[Parameter], stride: float) -> Trial:
        return self._trial(trial.levels | {parameter: trial.levels[parameter] + stride for parameter in moved})

    @np.errstate(all="ignore")
    def _find_sensitivities(self) -> dict[Parameter, Array]:
        """Scaled so that, as prices, they give a cell which takes up about the margin of the narrow examples."""
        own = {parameter: Intervals(each.values, WIDENING * each.sizes) for parameter, each in self.fitters.items()}
        narrow = self.examples.order[: max(len(self.examples.order) // 10, 32)]
        chosen = narrow[:: math.ceil(len(narrow) / _EXAMPLES_FOR_SENSITIVITIES)]
        batches = np.split(chosen, range(self.network.batch, len(chosen), self.network.batch))
        totals = {parameter: np.zeros(fitter.values.shape) for parameter, fitter in self.fitters.items()}
        for batch in batches:
            for parameter, part in self.network.sensitivities(own, *self.examples.at(batch)).items():
                totals[parameter] += part
        entries = sum(np.count_nonzero(fitter.values) for fitter in self.fitters.values())
        unit = max(entries, 1) / math.log(2) / self.examples.margins[chosen].sum()
        prices = {parameter: unit * (each + _LEAST_SENSITIVITY * each.mean()) for parameter, each in totals.items()}
        return {parameter: np.fmin(each, _HIGHEST_PRICE) for parameter, each in prices.items()}

    @np.errstate(all="ignore")
    def _trial(self, levels: dict[Parameter, float]) -> Trial:
        for parameter, level in levels.items():
            if (parameter, level) not in self._grids:
                self._grids[parameter, level] = self.fitters[parameter].fitted(
                    2**level * self._sensitivities[parameter]
                )
        grids = {parameter: self._grids[parameter, level] for parameter, level in levels.items()}
        least = least_margins(self.network, grids, self.examples, self._tried, math.expm1(_BLUR))
        kept = least / self.examples.margins[self._tried]
        sure = np.clip(0.5 - np.log(np.maximum(1 - kept, 1e-9)) / (2 * _BLUR), 0, 1) @ self._stands_for
        doubtful = 1 - float(sure) / len(self.examples.labels)
        return Trial(levels, grids, doubtful, self.objective(doubtful, sum(grid.bits for grid in grids.values())))
