"""A seeded search for the points of a region where the Jacobian's norm is largest."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netcap.engine import threads
from netcap.graph.walk import Progress
from netcap.lipschitz_bounds.adam import Adam
from netcap.lipschitz_bounds.lower.function import (
    EuclideanNorm,
    Jacobians,
    MaxNorm,
    Norm,
    VectorFunction,
    normalized,
)
from netcap.lipschitz_bounds.lower.region import Region
from netcap.lipschitz_bounds.upper.compose import ProvedSlope
from netcap.quantity import Quantity
from netcap.weights.tensors import Array

NORMS = {"2": EuclideanNorm(), "inf": MaxNorm()}
# So many of the steepest points are kept at the end.
FINALISTS = 4

# A network of ResNet-18's cost gets the fewest passes, and a cheaper one more, though less time.
_FEWEST_PASSES, _COST_FOR_FEWEST = 100, 2.3e9
# A tiny network has few regions to look at.
_PASSES_PER_ENTRY = 500
# With fewer passes than this, all that are left after the starts go to gradient steps.
_PASSES_FOR_ALL_STAGES = 500
_LARGEST_POPULATION = 128
# However few passes a cheap network gets, it is tried at so many starts, if they cost no more than this in all.
_ENOUGH_STARTS, _COST_OF_STARTS = 8192, 2e8
_CLIMBING_STEPS, _RANDOM_STEPS, _HALVINGS, _LAST_POWER_STEPS = 60, 40, 30, 20
# Relative to a point's typical entry: how far apart a climbing pair starts, and how long its first step is.
_FIRST_REACHES, _FIRST_STEPS = (0.03, 1.0), (0.15, 0.6)
# What is left of the distance at the end.
_LAST_REACH = 0.03
# In the same terms, the lengths of random steps.
_RANDOM_LENGTHS = (0.003, 1.0)
# There is no need to go on once a slope is so close to the upper bound.
_CLOSE_ENOUGH = 0.999


@dataclass(frozen=True)
class Points:
    """Inputs, a row each, with the steepest direction that is known there and the slope along it."""

    x: Array
    directions: Array
    slopes: Array

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Array) -> Points:
        return Points(self.x[rows], self.directions[rows], self.slopes[rows])

    @classmethod
    def joined(cls, parts: Sequence[Points]) -> Points:
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in cls.__dataclass_fields__))

    def steepest(self, count: int) -> Points:
        return self[np.argsort(-self.slopes, kind="stable")[:count]]


def steepest_points(
    function: VectorFunction,
    region: Region,
    upper: Mapping[str, ProvedSlope],
    progress: Progress,
    known: Mapping[str, Points],
    seed: int,
    examples: Array | None = None,
) -> dict[str, Points]:
    """For each norm a few points, steepest first. The search goes on from those that are `known`."""
    searches = {name: SlopeSearch(function, norm, region, examples, seed) for name, norm in NORMS.items()}
    for name, points in known.items():
        searches[name].best = points
    steps = [search.steps(Quantity(upper[name].ln).value) for name, search in searches.items()]
    # Both searches take each step at the same time, and an interrupt waits for no more than that.
    while (share := min(threads.each(lambda own: next(own, math.inf), steps))) < math.inf:
        progress(share)
    # What is steep in one norm often is in the other.
    first, second = searches.values()
    for search, x in [(first, second.best.x), (second, first.best.x)]:
        search.offer(x)
    return {name: search.best for name, search in searches.items()}


class SlopeSearch:
    def __init__(self, function: VectorFunction, norm: Norm, region: Region, examples: Array | None, seed: int) -> None:
        self.function, self.norm, self.region, self.examples = function, norm, region, examples
        self.random = np.random.default_rng(seed)
        passes = _FEWEST_PASSES * (_COST_FOR_FEWEST / function.cost) ** 0.75
        self.passes = int(max(min(passes, _PASSES_PER_ENTRY * function.entries), _FEWEST_PASSES))
        # The points that are kept and refined together.
        self.population = max(1, min(self.passes // (16 * _CLIMBING_STEPS), function.batch, _LARGEST_POPULATION))
        self.best = Points(np.zeros((0, function.input.size)), np.zeros((0, function.input.size)), np.zeros(0))

    def steps(self, upper: float) -> Iterator[float]:
        """Yields the share of the work that is done. At the end, `best` holds a few points, steepest first."""
        stages = [self._try_starts, self._bisect, self._climb, self._random_walk, self._climb, self._random_walk]
        if self.passes < _PASSES_FOR_ALL_STAGES:
            stages = [self._try_starts, self._climb]
        for number, stage in enumerate(stages):
            for share in stage():
                if self.best.slopes[0] >= _CLOSE_ENOUGH * upper:
                    self.best = self.best.steepest(FINALISTS)
                    return
                yield (number + share) / len(stages)
        if power_steps := min(self.passes // 200, _LAST_POWER_STEPS):
            self.best = self._scored(self.best.x, self.best.directions, power_steps).steepest(FINALISTS)

    def offer(self, x: Array) -> None:
        """Keeps those of these points that are among the steepest."""
        self.best = Points.joined([self.best, self._scored(x, power_steps=4)]).steepest(FINALISTS)

    def _keep(self, found: Points) -> None:
        self.best = Points.joined([self.best, found]).steepest(self.population)

    def _between(self, least: float, largest: float, count: int) -> Array:
        """A column of random numbers, as likely in one decade as in another."""
        return np.exp(self.random.uniform(math.log(least), math.log(largest), (count, 1)))

    def _scored(self, x: Array, directions: Array | None = None, power_steps: int = 2) -> Points:
        jacobians, is_free = Jacobians(self.function, x), self.region.is_free(x)
        if directions is None:
            # Half start from one output each, and half from where a random direction leads.
            rises = jacobians.push(is_free * self.random.normal(size=x.shape))
            rises[1::2] = np.arange(rises.shape[1]) == self.random.integers(rises.shape[1], size=(len(x) // 2, 1))
        else:
            rises = jacobians.push(is_free * directions)
        for _ in range(power_steps if self.function.output.size > 1 else 1):
            directions = is_free * self.norm.steepest(is_free * jacobians.pull(self.norm.gradient(rises)))
            rises = jacobians.push(directions)
        assert directions is not None
        finite = np.isfinite(jacobians.values).all(axis=1)
        return Points(x, directions, np.where(finite, self.norm.slopes(rises, directions), 0.0))

    def _try_starts(self) -> Iterator[float]:
        # Passes that a full population cannot use go to more starts.
        count = self.passes // (6 if self.population == _LARGEST_POPULATION else 32)
        count = max(count, min(_ENOUGH_STARTS, int(_COST_OF_STARTS / self.function.cost)))
        examples = np.zeros((0, 0)) if self.examples is None else self.examples
        chosen = self.random.permutation(len(examples))[:count]
        for first in range(0, len(chosen), self.function.batch):
            x = np.nan_to_num(examples[chosen[first : first + self.function.batch]].astype(np.float64))
            # Equal entries, such as an image's background, can lie exactly on a kink.
            self._keep(self._scored(self._nearby(self.region.inside(x.reshape(len(x), -1)), 1e-3)))
            yield 0.0
        for first in range(0, count, self.function.batch):
            self._keep(self._scored(self.region.starts(min(self.function.batch, count - first), self.random)))
            yield first / count

    def _bisect(self) -> Iterator[float]:
        """Keeping the steeper half of a line leads to a cliff, however narrow it is."""
        first, second = (self.region.starts(min(self.passes // 32, self.function.batch), self.random) for _ in range(2))
        second = np.clip(second, *self.region.box_around(first))
        rises = self.norm.of(self.function(second) - self.function(first))
        highest = np.argsort(-rises, kind="stable")[: self.population]
        first, second = first[highest], second[highest]
        directions = self.norm.steepest(second - first)
        at_first, at_second = self.function(first), self.function(second)
        for _ in range(_HALVINGS):
            middle = first / 2 + second / 2
            at_middle = self.function(middle)
            keeps_first = (self.norm.of(at_middle - at_first) > self.norm.of(at_second - at_middle))[:, None]
            first, second = np.where(keeps_first, (first, middle), (middle, second))
            at_first, at_second = np.where(keeps_first, (at_first, at_middle), (at_middle, at_second))
        self._keep(self._scored(first / 2 + second / 2, directions))
        yield 1.0

    def _climb(self) -> Iterator[float]:
        """Gradient steps on the slope between two inputs, which start far apart and close in on one point.

        At a single point, the slope of a ReLU network has the gradient 0.
        """
        x, directions = self.best.x, self.best.directions
        scales, ascent = self.region.scales(x), Adam()
        widest, longest = (scales * self._between(*ends, len(x)) for ends in (_FIRST_REACHES, _FIRST_STEPS))
        steps = min(_CLIMBING_STEPS, self.passes // 10)
        for step in range(steps):
            shrunk = _LAST_REACH ** (step / steps)
            reach = widest * shrunk * directions / np.maximum(np.abs(directions).mean(axis=1, keepdims=True), 1e-300)
            jacobians = Jacobians(self.function, self.region.inside(np.vstack([x + reach, x - reach])))
            weights = self.norm.gradient(np.subtract(*np.split(jacobians.values, 2)))
            ahead, behind = np.split(jacobians.pull(np.vstack([weights, weights])), 2)
            directions = self.norm.steepest(self.region.is_free(x) * (ahead + behind))
            x = self.region.inside(x + longest * math.sqrt(shrunk) * ascent.direction(normalized(ahead - behind)))
            if (steps - step) % 10 == 1:
                self._keep(self._scored(x, directions, power_steps=1))
            yield step / steps

    def _random_walk(self) -> Iterator[float]:
        """Random steps of all lengths. Each point keeps what is better than itself, so that they stay diverse."""
        points, rows = self.best, np.arange(len(self.best))
        steps = min(_RANDOM_STEPS, self.passes // 32)
        for step in range(steps):
            lengths = self._between(*_RANDOM_LENGTHS, len(points))
            moved = self._scored(self._nearby(points.x, lengths), points.directions, power_steps=1)
            points = Points.joined([points, moved])[rows + len(rows) * (moved.slopes > points.slopes)]
            yield step / steps
        self.best = points.steepest(len(points))

    def _nearby(self, x: Array, lengths: Array | float) -> Array:
        return self.region.inside(x + lengths * self.region.scales(x) * self.random.normal(size=x.shape))
