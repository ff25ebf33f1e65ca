"""Seeded inputs on which a rewrite is compared with its original."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from netcap.rewrites.dense import Dense
from netcap.weights.tensors import Array

PER_GROUP = 64
SCALES = (0.1, 1.0, 10.0, 100.0)
# Offsets and units of measurement are taken out of the inputs in the first layers.
_LAYERS_SEARCHED = 4
# Nanoseconds since 1970 still fit.
_FARTHEST = 1e19
_RIDGE = 1e-12


def around_zero(network: Dense) -> list[Array]:
    """Groups of shape (examples, entries of all inputs)."""
    random = np.random.default_rng(0)
    return [random.uniform(-scale, scale, (PER_GROUP, _width(network))) for scale in SCALES]


def where_units_switch(network: Dense) -> list[Array]:
    """A network that takes timestamps is affine near 0, and so large there that a gross error would look small."""
    random, groups = np.random.default_rng(1), []
    for matrix, bias in _first_layers_as_affine(network):
        # In these units, each input moves the layer about as much as any other.
        spread = _inverse_sizes(matrix, axis=0)
        centre = np.nan_to_num(spread * _nearest_root(matrix * spread, bias))
        group = centre + spread * random.uniform(-1, 1, (PER_GROUP, len(centre)))
        groups.append(np.clip(group, -_FARTHEST, _FARTHEST))
    return groups


def _width(network: Dense) -> int:
    return sum(map(len, network.layers[: network.inputs]))


def _first_layers_as_affine(network: Dense) -> Iterator[tuple[Array, Array]]:
    """What each layer's units get from the inputs while all units below are active."""
    ends = np.cumsum([len(layer) for layer in network.layers[: network.inputs]])
    maps: dict[int, tuple[Array, Array]] = {}
    for index, layer in enumerate(network.layers[network.inputs :][:_LAYERS_SEARCHED], start=network.inputs):
        matrix, bias = np.zeros((len(layer), ends[-1])), layer.bias.copy()
        for source, weights in layer.weights.items():
            if source in maps:
                matrix += weights @ maps[source][0]
                bias += weights @ maps[source][1]
            else:
                matrix[:, ends[source] - weights.shape[1] : ends[source]] += weights
        maps[index] = matrix, bias
        yield maps[index]


def _inverse_sizes(matrix: Array, axis: int) -> Array:
    sizes = np.abs(matrix).max(axis)
    return np.asarray(1 / np.where((sizes > 1 / _FARTHEST) & (sizes < np.inf), sizes, 1.0))


def _nearest_root(matrix: Array, bias: Array) -> Array:
    """The least-squares solution of matrix · x + bias = 0, by the normal equations, which are far faster than lstsq."""
    rows = _inverse_sizes(matrix, axis=1)
    matrix, bias = matrix * rows[:, None], bias * rows
    is_wide = matrix.shape[1] > len(matrix)
    gram = matrix @ matrix.T if is_wide else matrix.T @ matrix
    gram += _RIDGE * (1 + np.trace(gram)) * np.eye(len(gram))
    x = np.zeros(matrix.shape[1])
    # The second round takes out what the ridge left.
    for _ in range(2):
        rest = matrix @ x + bias
        x -= matrix.T @ np.linalg.solve(gram, rest) if is_wide else np.linalg.solve(gram, matrix.T @ rest)
    return x
