"""Brings a chain of matrices and activations into one form, whatever scales its units were saved with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netcap.engine.logs import log_abs, log_norm
from netcap.lipschitz_bounds.upper.edges import Unrolled
from netcap.weights.tensors import Array


@dataclass(frozen=True)
class ChainLayer:
    """A matrix and the activation after it."""

    matrix: Unrolled
    # For each unit, the least and the largest slope of its activation.
    least_slopes: Array
    largest_slopes: Array

    @property
    def gains(self) -> Array:
        return np.asarray(np.maximum(np.abs(self.least_slopes), np.abs(self.largest_slopes)))


@dataclass(frozen=True)
class Link:
    """A layer, scaled so that no weight and no slope is above 1. `log_factor` undoes that."""

    weights: Array
    magnitudes: Array
    # Each unit's slopes lie within its radius of its centre.
    centres: Array
    radii: Array
    log_factor: float

    @property
    def is_nonlinear(self) -> bool:
        return bool(self.radii.any())

    @cached_property
    def gram(self) -> Array:
        return np.asarray(self.weights @ self.weights.T)


def links_of(layers: Sequence[ChainLayer]) -> list[Link]:
    """The chain's layers, scaled, without units that lie on no path through it. Empty if there is no path."""
    kept = _on_paths(layers)
    if not kept[-1].any():
        return []
    links = []
    # A slope times a scale is the scale times the slope, so each unit can hand its scale on to the next matrix.
    scales = np.zeros(np.count_nonzero(kept[0]))
    for layer, sources, units in zip(layers, kept, kept[1:], strict=False):
        values, magnitudes = (each[np.ix_(units, sources)] for each in (layer.matrix.values, layer.matrix.magnitudes))
        logs = log_abs(magnitudes) + scales
        own_scales = log_norm(logs, 2, axis=1)
        scaled = np.exp(logs - own_scales[:, None])
        weights = scaled * (values / np.where(magnitudes > 0, magnitudes, 1.0))
        gains = layer.gains[units]
        least, largest = layer.least_slopes[units] / gains, layer.largest_slopes[units] / gains
        scales = own_scales + np.log(gains)
        factor = float(scales.max())
        scales -= factor
        # The last layer has no matrix to hand its scales to.
        left = np.exp(scales) if layer is layers[-1] else 1.0
        links.append(Link(weights, scaled, left * (largest + least) / 2, left * (largest - least) / 2, factor))
    return links


def _on_paths(layers: Sequence[ChainLayer]) -> list[Array]:
    """For the chain's source and each layer, which units the source reaches and the last layer depends on."""
    kept = [np.ones(layers[0].matrix.values.shape[1], bool)]
    for layer in layers:
        kept.append(layer.matrix.magnitudes[:, kept[-1]].any(axis=1) & (layer.gains > 0))
    for position, layer in reversed(list(enumerate(layers))):
        kept[position] &= layer.matrix.magnitudes[kept[position + 1]].any(axis=0)
    return kept
