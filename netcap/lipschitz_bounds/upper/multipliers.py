"""The bound for a chain of dense layers: LipSDP (Fazlyab et al. 2019), a layer at a time (Xu and Sivaranjani 2024).

If the input changes by a vector of norm 1, a layer changes by a vector in an ellipsoid, which a matrix P describes.
Before the activation it is G = W P Wᵀ. Let the units' slopes lie within R of C. For any positive diagonal S that
leaves I − N positive definite, where N = S G S, the next ellipsoid is S⁻¹ (C N (I − N)⁻¹ C + R²) S⁻¹. For slopes in
[0, 1], that is the papers' M⁻¹ with the multipliers Λ = 4 S². Every S gives a bound, and a descent finds a good one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netcap.graph.walk import Progress
from netcap.lipschitz_bounds.adam import Adam
from netcap.lipschitz_bounds.upper.dense_chain import Link
from netcap.lipschitz_bounds.upper.matrices import ENTRY_ERROR, EPSILON, eigenvalue_error
from netcap.weights.tensors import Array

# A step's work is the sum of the widths' cubes. Wide chains take fewer steps, at the price of a few percent.
_MOST_STEPS, _FEWEST_STEPS, _WORK = 60, 24, 60 * 2**28
_FIRST_STEP = 0.25
# The best multipliers often leave almost no room below 1, so the logit has farther to go than the scales.
_LOGIT_SPEED = 2
# In the descent, the norm with this exponent stands for the largest eigenvalue, which has kinks.
_SMOOTHNESS = 400
# Each step ends on this grid, so that another machine's rounding errors do not send the descent another way.
_GRID = 2.0**-7
# Relative to a layer's widest axis, no ellipsoid is thinner than this. So nothing underflows.
_THINNEST = 1e-200


def chain_norm(links: Sequence[Link], progress: Progress) -> float:
    # For each link, the logarithms of S's entries relative to G's diagonal, and a logit for N's largest eigenvalue.
    settings = [np.zeros(len(link.weights) + 1) for link in links]
    work = sum(len(link.weights) ** 3 for link in links if link.is_nonlinear)
    steps = min(max(_WORK // work, _FEWEST_STEPS), _MOST_STEPS) if work else 0
    descents = [Adam() for _ in links]
    best = math.inf
    for step in range(steps):
        attempt = _MultiplierBound(links, settings)
        best = min(best, attempt.bound)
        length = _FIRST_STEP * math.cos(math.pi / 2 * step / steps) ** 2
        for own, descent, gradient in zip(settings, descents, attempt.gradients(), strict=True):
            own -= np.round(length * descent.direction(gradient) / _GRID) * _GRID
        progress(step / steps)
    return min(best, _MultiplierBound(links, settings).bound)


class _MultiplierBound:
    """The bound that one choice of the multipliers proves."""

    def __init__(self, links: Sequence[Link], settings: Sequence[Array]) -> None:
        self.links, self.bound = links, 0.0
        self.activations: list[_ActivationStep | None] = []
        self.sizes: list[float] = []
        ellipsoid = None
        for link, own in zip(links, settings, strict=True):
            image = _image(link, ellipsoid)
            activation = _ActivationStep.of(link, image, own) if link.is_nonlinear else None
            ellipsoid = activation.ellipsoid if activation else _scaled(image, link.centres)
            size = float(ellipsoid.diagonal().max())
            ellipsoid = ellipsoid / size
            self.activations.append(activation)
            self.sizes.append(size)
            self.bound += link.log_factor + math.log(size) / 2
        assert ellipsoid is not None
        self.axes, self.directions = np.linalg.eigh(ellipsoid)
        self.bound += math.log(self.axes[-1] * (1 + eigenvalue_error(len(ellipsoid)))) / 2

    def gradients(self) -> list[Array]:
        """For each link's settings, of twice the bound. `onward` is the gradient for the ellipsoid at hand."""
        onward = (self.directions * _smooth_largest(self.axes)[1]) @ self.directions.T
        gradients = []
        for link, activation, size in reversed(list(zip(self.links, self.activations, self.sizes, strict=True))):
            if activation:
                gradient, onward = activation.backward(onward / size)
            else:
                gradient, onward = np.zeros(len(onward) + 1), _scaled(onward / size, link.centres)
            gradients.append(gradient)
            if link is not self.links[0]:
                onward = link.weights.T @ onward @ link.weights
        return gradients[::-1]


def _image(link: Link, ellipsoid: Array | None) -> Array:
    """G, widened by what rounding can have taken from it. None stands for the unit ball."""
    units, sources = link.weights.shape
    if ellipsoid is None:
        image, reach = link.gram, np.linalg.norm(link.magnitudes, axis=1)
    else:
        image, reach = link.weights @ ellipsoid @ link.weights.T, link.magnitudes @ np.sqrt(ellipsoid.diagonal())
    # No entry is wrong by more than `error` times the reaches of its row and its column.
    error = 2 * (sources * EPSILON + ENTRY_ERROR)
    return np.asarray((image + image.T) / 2 + np.diag(units * error * reach**2 + _THINNEST))


@dataclass(frozen=True)
class _ActivationStep:
    """The ellipsoid after an activation, with what its gradient needs."""

    link: Link
    # S's diagonal, and N with its eigenvalues and eigenvectors.
    scales: Array
    filled: Array
    values: Array
    vectors: Array
    # The part of the room below 1 that N's eigenvalues leave.
    room: float
    # N (I − N)⁻¹, and the next ellipsoid.
    stretch: Array
    ellipsoid: Array

    @classmethod
    def of(cls, link: Link, image: Array, settings: Array) -> _ActivationStep:
        scales = np.exp(settings[:-1]) / np.sqrt(image.diagonal())
        values, vectors = np.linalg.eigh(_scaled(image, scales))
        margin = eigenvalue_error(len(image))
        values = np.maximum(values, 0.0) + margin * values[-1]
        room = 1 / (1 + math.exp(_LOGIT_SPEED * settings[-1]))
        factor = (1 - room) / _smooth_largest(values)[0]
        values, scales = factor * values, math.sqrt(factor) * scales
        if not values[-1] < 1 - margin:
            raise ArithmeticError("the multipliers leave no positive definite matrix")
        stretches = values / (1 - values)
        root = vectors * np.sqrt(stretches)
        stretch = root @ root.T + len(image) * margin * stretches[-1] * np.eye(len(image))
        ellipsoid = _scaled(stretch, link.centres / scales) + np.diag((link.radii / scales) ** 2)
        return cls(link, scales, _scaled(image, scales), values, vectors, room, stretch, ellipsoid)

    def backward(self, onward: Array) -> tuple[Array, Array]:
        """From the gradient for the next ellipsoid, those for the settings and for G."""
        through_inverse = (onward * self.ellipsoid).sum(axis=1)
        inverse = self.stretch + np.eye(len(onward))
        for_filled = inverse @ _scaled(onward, self.link.centres / self.scales) @ inverse
        for_factor = (for_filled * self.filled).sum() - through_inverse.sum()
        for_filled -= for_factor * (self.vectors * _smooth_largest(self.values)[1]) @ self.vectors.T
        for_scales = 2 * ((for_filled * self.filled).sum(axis=1) - through_inverse)
        for_filled -= np.diag(for_scales / (2 * self.filled.diagonal()))
        return np.append(for_scales, for_factor * self.room * _LOGIT_SPEED), _scaled(for_filled, self.scales)


def _scaled(matrix: Array, scales: Array) -> Array:
    return np.asarray(matrix * scales * scales[:, None])


def _smooth_largest(values: Array) -> tuple[float, Array]:
    """A little more than the last of these ascending values, and the gradient of its logarithm."""
    ratios = np.maximum(values / values[-1], 0.5)
    total = float((ratios**_SMOOTHNESS).sum())
    return values[-1] * total ** (1 / _SMOOTHNESS), ratios ** (_SMOOTHNESS - 1) / (total * values[-1])
