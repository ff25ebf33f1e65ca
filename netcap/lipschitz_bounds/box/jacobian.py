"""Bounds the Jacobian on boxes, from the range of each unit's slopes there."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from netcap.graph.nodes import Node
from netcap.lipschitz_bounds.upper.matrices import EPSILON, eigenvalue_error
from netcap.relaxation.boxes import HUGE, TINY, BoxNetwork, ByUnit
from netcap.relaxation.intervals import Ends
from netcap.weights.tensors import Array


class _OpenUnits(NamedTuple):
    """Units whose slope varies within a box."""

    # Of shape (boxes, outputs, units): no unit's gradient has a larger weight in an output's row of the Jacobian.
    factors: Array
    # Of shape (boxes, units, inputs), for the units' own inputs, with all earlier units at their middle slopes.
    gradients: Array


@dataclass(frozen=True)
class JacobianBounds:
    """Between two inputs of a box the network acts as a matrix: `middle`, plus weighted gradients of open units."""

    # Of shape (boxes, outputs, inputs).
    middle: Array
    open_units: list[_OpenUnits]
    # For each output, what the rounding of this computation may add to its slope.
    error: Array

    def norms(self) -> Array:
        """For each box, a bound on the slope in the ℓ2 norm and one in the max norm."""
        _, outputs, inputs = self.middle.shape
        margin = 1 + 4 * outputs * inputs * EPSILON + eigenvalue_error(outputs)
        bounds = np.column_stack([self._euclidean() + self.error.sum(1), (self._row_sums() + self.error).max(1)])
        return np.where(np.isfinite(bounds), margin * bounds + TINY, np.inf)

    def blame(self, widths: Array) -> Array:
        """For each input, the sum of its shares in the widths of the open units' ranges."""
        total = np.zeros(widths.shape)
        for factors, gradients in self.open_units:
            widening = np.abs(gradients) * widths[:, None]
            total += np.einsum("bu,bui->bi", np.nan_to_num(factors.any(1) / widening.sum(2), posinf=0), widening)
        return np.nan_to_num(total)

    def random_directions(self, random: np.random.Generator) -> Array:
        """For each box, a direction that moves the open units' inputs far, and some of them most."""
        total = np.zeros(self.middle[:, 0].shape)
        for factors, gradients in self.open_units:
            weights = random.normal(size=gradients.shape[:2]) ** 3 * factors.any(1) / np.abs(gradients).sum(2)
            total += np.einsum("bu,bui->bi", np.nan_to_num(weights, posinf=0, neginf=0), gradients)
        return np.nan_to_num(total)

    @cached_property
    def _spread(self) -> Array:
        """No entry of the matrix is farther from the middle."""
        return sum((factors @ np.abs(gradients) for factors, gradients in self.open_units), np.zeros(self.middle.shape))

    def _spread_along(self, directions: Array) -> Array:
        """The same for its product with some directions, in which the entries of a gradient may cancel."""
        parts = (factors @ np.abs(gradients @ directions.mT) for factors, gradients in self.open_units)
        return sum(parts, np.zeros((*self.middle.shape[:2], directions.shape[1])))

    def _row_sums(self) -> Array:
        """Each |entry| lies below its chord, and the sum of a row's chords is linear (Shi et al. 2022)."""
        sizes = np.maximum(np.abs(self.middle), self._spread)
        chords = self.middle / np.where(sizes > 0, sizes, 1.0)
        return np.asarray(sizes.sum(2) + self._spread_along(chords).diagonal(0, 1, 2))

    def _euclidean(self) -> Array:
        """The matrix times its transpose differs from that of the middle by at most `rest`, entry by entry."""
        gram, mixed = self.middle @ self.middle.mT, self._spread_along(self.middle)
        rest = mixed + mixed.mT + self._spread @ self._spread.mT
        together, apart = (
            _largest_eigenvalues(np.abs(gram) + rest),
            _largest_eigenvalues(gram) + _largest_eigenvalues(rest),
        )
        return np.asarray(np.sqrt(np.minimum(together, apart)))


def _largest_eigenvalues(matrices: Array) -> Array:
    """Of symmetric matrices. It is infinite for one that is not finite."""
    is_finite = np.asarray(np.isfinite(matrices).all(axis=(1, 2)))
    return np.where(is_finite, np.linalg.eigvalsh(np.where(is_finite[:, None, None], matrices, 0.0))[:, -1], np.inf)


def jacobian_bounds(network: BoxNetwork, boxes: Ends, slopes: ByUnit) -> JacobianBounds:
    """Bounds the Jacobian on each box. An input whose range is one number has a column of zeros.

    Each unit acts as its middle slope, and a deviation of at most its radius times the change of its input. From the
    outputs down, each open unit's change is written in terms of the inputs and of the deviations below it.
    """
    is_free = np.less(boxes.low, boxes.high)
    count, outputs = is_free.shape[1], network.output.size
    centred = {node: ends.centred() for node, ends in slopes.items()}
    # For each output, a bound on the weight that each unit's deviation has in it.
    loads = {node: np.zeros((count, outputs, node.size)) for node in slopes if centred[node].radius.any()}

    def gradients_of(node: Node, weights: Array, factors: Array) -> Array:
        """For the entries that the weights pick out. `factors` bounds their weights in the outputs."""

        def through(activation: Node, weights: Array) -> Array:
            if activation in loads:
                network.work += weights.size * outputs
                loads[activation] += factors @ np.abs(weights.T, order="C")
            return np.asarray(weights * centred[activation].centre[:, None])

        gradients = np.multiply(network.backward(node, weights, through).T, is_free.T[:, None], order="C")
        # For what JacobianBounds does with them.
        network.work += gradients.size * (250 + 10 * outputs)
        return np.asarray(gradients)

    all_outputs = network.selections(np.ones((outputs, count), bool))
    middle = np.hstack([gradients_of(network.output, weights, weights[..., 0]) for _, weights in all_outputs])
    network.work += 40 * count * outputs**3
    path_sums = _path_sums(network, is_free, slopes)
    open_units, sizes = [], path_sums[network.output].T.copy()
    for node in reversed(list(loads)):
        radii, (source,) = centred[node].radius, node.inputs
        deviations = loads.pop(node) * ((1 + network.rounding) * radii.T[:, None])
        for rows, weights in network.selections(radii != 0):
            factors = np.take_along_axis(deviations, rows.T[:, None], 2)
            open_units.append(_OpenUnits(factors, gradients_of(source, weights, factors)))
            sizes += (factors * np.take_along_axis(path_sums[source], rows, 0).T[:, None]).sum(2)
    in_range = np.all([(each < HUGE).all(0) for each in path_sums.values()], axis=0)
    return JacobianBounds(middle, open_units, np.where(in_range[:, None], 4 * network.rounding * sizes, np.inf))


def norms_at_corners(network: BoxNetwork, boxes: Ends, slopes: ByUnit) -> Array:
    """The largest norms with each open unit at its least or largest slope. The work doubles with each open unit.

    The matrix is affine in each unit's slope and a norm is convex, so no slopes in between give more.
    """
    ranks, earlier = {}, np.zeros(boxes.low.shape[1], np.intp)
    for node, (least, largest) in slopes.items():
        is_open = least < largest
        ranks[node] = earlier + is_open.cumsum(0) - is_open
        earlier = earlier + is_open.sum(0)
    norms = []
    for pattern in range(2 ** int(earlier.max())):
        corner = {node: np.where((pattern >> ranks[node]) & 1, *ends) for node, ends in slopes.items()}
        norms.append(jacobian_bounds(network, boxes, {node: Ends(each, each) for node, each in corner.items()}).norms())
    return np.asarray(np.max(norms, axis=0))


def _path_sums(network: BoxNetwork, is_free: Array, slopes: ByUnit) -> dict[Node, Array]:
    """No entry changes by more than this times the largest change of an input."""
    sums = {network.input: is_free.astype(np.float64)}
    for node in network.steps:
        if node in slopes:
            sums[node] = np.abs(slopes[node]).max(0) * sums[node.inputs[0]] + TINY
        else:
            sums[node] = network.absolute(node, sums)[1]
    return sums
