"""A chain in which no hidden unit is shared (Neyshabur, Tomioka and Srebro, Theorem 9), built from the top down."""

from __future__ import annotations

import numpy as np

from netcap import limits
from netcap.rewrites.dense import Dense


def tree(network: Dense) -> Dense:
    inputs, first, *upper = network.layers
    copies, size = np.ones(len(network.layers[-1])), 0.0
    for layer in reversed(upper):
        below = copies @ (layer.matrix != 0)
        copies, size = below, size + copies.sum() * below.sum()
        if size > 1e200:
            break
    limits.DENSE_WEIGHTS.check(size + copies.sum() * len(inputs), "the tree")

    # The original unit that each unit of the current level is a copy of.
    originals, levels = np.arange(len(network.layers[-1])), []
    for layer in reversed(upper):
        rows = layer.matrix[originals]
        consumers, sources = np.nonzero(rows)
        matrix = np.zeros((len(originals), len(sources)))
        matrix[consumers, np.arange(len(sources))] = rows[consumers, sources]
        levels.append((layer.relu, matrix, layer.bias[originals]))
        originals = sources
    return network.chained([(first.relu, first.matrix[originals], first.bias[originals]), *reversed(levels)])
