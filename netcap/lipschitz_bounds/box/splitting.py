"""Branch and bound: halves the boxes with the highest bounds, until those are close to a slope that occurs."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from netcap.graph.nodes import Node
from netcap.lipschitz_bounds.box.jacobian import jacobian_bounds, norms_at_corners
from netcap.lipschitz_bounds.lower.search import FINALISTS, NORMS, Points
from netcap.relaxation.boxes import BoxNetwork, ByUnit
from netcap.relaxation.intervals import Ends
from netcap.weights.tensors import Array

# A little below 1.05, since a witness may show a hundredth less than the Jacobian at its centre.
_CLOSE = 1.035
_MOST_SPLITS_AT_ONCE = 64
# Where kinks cross, no split makes their units stable. With at most so many open, every pattern of them is tried.
_FEW_OPEN_UNITS = 4
_ENTRIES_AT_ONCE = 2**23


class Splitting:
    """The boxes that are left. Bounds and slopes have two entries on their last axis: for ℓ2 and the max norm."""

    def __init__(self, network: BoxNetwork, boxes: Ends) -> None:
        self.network, self._random = network, np.random.default_rng(0)
        sizes = [network.input.size, *(node.size for node in network.activations)]
        self._cuts = np.cumsum(sizes)[:-1]
        units = network.output.size + sum(sizes[1:])
        entries = 8 * sum(node.size for node in network.steps) + (network.output.size + network.input.size) * units
        self._batch = min(max(_ENTRIES_AT_ONCE // entries, 1), 2 * _MOST_SPLITS_AT_ONCE)
        self.bounded = 0
        # For each norm, the points with the steepest Jacobians that are known.
        self.steepest: dict[str, Points] = {}
        # The boxes that may still be split. Each has the ends of the inputs and then of all units, a bound, and the
        # input along which to halve it.
        self._ends: list[Array] = []
        self._bounds, self._axes = np.zeros((0, 2)), np.zeros(0, np.intp)
        # The highest bounds of all other boxes.
        self._settled = np.zeros(2)
        # For each unit, the range of its slopes on all boxes together.
        self.slopes: dict[Node, Ends] = {}
        for first in range(0, boxes.low.shape[1], self._batch):
            some = boxes.columns(slice(first, first + self._batch))
            for node, (least, largest) in self._add(some, {}, np.full(2, np.inf)).items():
                hull = self.slopes.get(node, Ends(least[:, 0], largest[:, 0]))
                self.slopes[node] = Ends(np.minimum(hull.low, least.min(1)), np.maximum(hull.high, largest.max(1)))

    @property
    def upper(self) -> Array:
        return np.asarray(np.maximum(self._settled, self._bounds.max(0, initial=0.0)))

    @property
    def seen(self) -> Array:
        return np.array([self.steepest[name].slopes[0] for name in NORMS])

    def offer(self, found: Mapping[str, Points]) -> None:
        """Keeps those of these points that are among the steepest."""
        for name, points in found.items():
            earlier = [self.steepest[name]] if name in self.steepest else []
            self.steepest[name] = Points.joined([*earlier, points]).steepest(FINALISTS)

    def split(self, most: int, proved: Array) -> bool:
        """Halves up to so many boxes, and says whether any was worth it. `proved` holds bounds from elsewhere."""
        enough = np.maximum(_CLOSE * self.seen, self._settled)
        too_high = (self._bounds > enough) & (proved > enough)
        urgency = np.where(too_high, np.nan_to_num(self._bounds / self.upper, nan=1.0), 0.0).max(1)
        count = min(most, max(self._batch // 2, 1), int(too_high.any(1).sum()))
        if not count:
            return False
        chosen = np.argsort(-urgency, kind="stable")[:count]
        low, high = np.stack([self._ends[box] for box in chosen], -1)
        # The first half of the columns ends at the middle, and the second begins there.
        halves, places = Ends(np.tile(low, 2), np.tile(high, 2)), (self._axes[chosen], np.arange(count))
        halves.high[:, :count][places] = halves.low[:, count:][places] = low[places] / 2 + high[places] / 2
        inherited = np.tile(self._bounds[chosen], (2, 1))
        for box in sorted(chosen, reverse=True):
            del self._ends[box]
        self._bounds, self._axes = np.delete(self._bounds, chosen, 0), np.delete(self._axes, chosen)
        boxes, *ranges = map(Ends, *(np.split(each, self._cuts) for each in halves))
        self._add(boxes, dict(zip(self.network.activations, ranges, strict=True)), inherited)
        return True

    def _add(self, boxes: Ends, known: ByUnit, inherited: Array) -> ByUnit:
        """Bounds new boxes, and returns the slopes of their units."""
        self.bounded += boxes.low.shape[1]
        ranges = self.network.ranges(boxes, known)
        slopes = {node: Ends(*function.slopes_on(*ranges[node])) for node, function in self.network.activations.items()}
        jacobians = jacobian_bounds(self.network, boxes, slopes)
        self._sample(boxes, jacobians.random_directions(self._random).T)
        bounds = np.minimum(jacobians.norms(), inherited)
        open_units = sum((np.less(*ends).sum(0) for ends in slopes.values()), np.zeros(len(bounds), np.intp))
        few = (open_units <= _FEW_OPEN_UNITS) & (bounds > _CLOSE * self.seen).any(1)
        if few.any():
            own_slopes = {node: ends.columns(few) for node, ends in slopes.items()}
            bounds[few] = np.minimum(bounds[few], norms_at_corners(self.network, boxes.columns(few), own_slopes))
        middle = boxes.centred().centre
        blame = np.where(
            ((boxes.low < middle) & (middle < boxes.high)).T, jacobians.blame((boxes.high - boxes.low).T), 0.0
        )
        kept = (blame.max(1) > 0) & (bounds > _CLOSE * self.seen).any(1) & np.isfinite(bounds).all(1)
        self._settled = np.maximum(self._settled, bounds[~kept].max(0, initial=0.0))
        ends = np.concatenate([boxes, *ranges.values()], 1)
        self._ends += [ends[..., box].copy() for box in np.flatnonzero(kept)]
        self._bounds, self._axes = np.vstack([self._bounds, bounds[kept]]), np.append(self._axes, blame[kept].argmax(1))
        return slopes

    def _sample(self, boxes: Ends, directions: Array) -> None:
        """Takes the Jacobian at a random point of each box or, as often, at the corner in its direction.

        The centre often lies on a kink, and among many inputs a random point hardly moves any unit.
        """
        centre, radius = boxes.centred()
        offsets = self._random.uniform(-1, 1, centre.shape)
        at_corner = (self._random.random(centre.shape[1]) < 0.5) & (directions != 0)
        points = np.clip(
            centre + radius * np.where(at_corner, np.sign(directions) * (0.999 + offsets / 1000), offsets), *boxes
        )
        jacobians = jacobian_bounds(self.network, boxes, self.network.derivatives(points)).middle
        jacobians = np.nan_to_num(jacobians, posinf=0, neginf=0)
        row_sums = np.abs(jacobians).sum(2)
        euclidean, in_max_norm = np.linalg.norm(jacobians, 2, axis=(1, 2)), row_sums.max(1)
        first, second = euclidean.argmax(keepdims=True), in_max_norm.argmax(keepdims=True)
        singular_vector = np.linalg.svd(jacobians[first], full_matrices=False).Vh[:, 0]
        signs = np.sign(jacobians[second, row_sums[second].argmax()])
        self.offer(
            {
                "2": Points(points.T[first], singular_vector, euclidean[first]),
                "inf": Points(points.T[second], signs, in_max_norm[second]),
            }
        )
