"""The forms that only rescale units, from the inputs upward."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netcap.engine.logs import log_abs, log_norm
from netcap.rewrites.dense import Dense, MatrixLayer
from netcap.weights.tensors import Array


def unit_norms(layer: MatrixLayer, log_scales: Sequence[Array], p: float, with_bias: bool = True) -> Array:
    """ln of each unit's norm, once its sources are rescaled."""
    columns = [log_abs(matrix) - log_scales[source] for source, matrix in layer.weights.items()]
    if with_bias:
        columns.append(log_abs(layer.bias)[:, None])
    return log_norm(np.concatenate(columns, axis=1), p, axis=1)


def unit_scales(network: Dense, p: float, with_bias: bool) -> list[Array]:
    """ln of the scales that give each hidden unit the norm 1."""
    log_scales: list[Array] = []
    for layer, is_output in zip(network.layers, network.output_units(), strict=True):
        norms = unit_norms(layer, log_scales, p, with_bias) if layer.weights else 0.0
        log_scales.append(np.where(is_output, 0.0, -norms))
    return log_scales


def unit(network: Dense, p: float) -> Dense:
    """Gives each hidden unit the norm 1 (Neyshabur, Tomioka and Srebro, Theorem 5)."""
    return network.rescaled(unit_scales(network, p, with_bias=True))


def normalized(network: Dense, p: float, q: float, c: float) -> Dense:
    """Gives each hidden layer the norm c (Xu and Wang, Theorem 1(a))."""
    log_scales = [np.zeros(len(layer)) for layer in network.layers]
    for index, layer in enumerate(network.layers[1:-1], start=1):
        log_scales[index] += np.log(c) - log_norm(unit_norms(layer, log_scales, p), q)
    return network.rescaled(log_scales)
