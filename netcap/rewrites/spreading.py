"""The forms that spread a chain's units out: over many narrow layers, or into a tree."""

from __future__ import annotations

import numpy as np

from netcap import limits
from netcap.errors import NetcapError
from netcap.rewrites.dense import Dense

_NODES_PER_LAYER = 2


def deep(network: Dense, hidden_layers: int) -> Dense:
    """A narrow, deep and normalized network from a shallow one (Xu and Wang, Lemma 1).

    Each hidden layer holds relu(x) and relu(-x), two running averages (of the units with positive and with negative
    output weights so far), and its own share of the original units.
    """
    if [layer.relu for layer in network.layers[1:]] != [True, False] or len(network.layers[-1]) > 1:
        raise NetcapError(
            "the form deep takes a ReLU chain of depth 2 with one linear output, and this network has "
            f"depth {len(network.layers) - 1} and {len(network.layers[-1])} outputs"
            + (" of ReLU units" if network.layers[-1].relu else ""),
            "Choose another form.",
        )
    inputs, hidden, output = network.layers
    carried, share = 2 * len(inputs), -(-len(hidden) // hidden_layers)
    limits.NODES.check(_NODES_PER_LAYER * hidden_layers, "the deep form")
    limits.DENSE_WEIGHTS.check(hidden_layers * (carried + 2 + share) ** 2, "the deep form")

    # A unit reads x as relu(x) - relu(-x), which doubles its weights.
    norms = 2 * np.abs(hidden.matrix).sum(axis=1) + np.abs(hidden.bias)
    weights, biases, factors = hidden.matrix / norms[:, None], hidden.bias / norms, output.matrix[0] * norms
    # For each sign, the weights that give the sum of its units so far from the latest layer.
    totals = np.zeros((2, len(inputs)))
    levels = []
    for level in range(hidden_layers):
        own = slice(level * share, (level + 1) * share)
        width = totals.shape[1]
        carry = np.eye(carried, width) if level else np.vstack([np.eye(width), -np.eye(width)])
        x = carry[: len(inputs)] - carry[len(inputs) :] if level else np.eye(width)
        masses = totals.sum(axis=1)
        matrix = np.vstack([carry, totals / np.where(masses > 0, masses, 1.0)[:, None], weights[own] @ x])
        levels.append((True, matrix, np.r_[np.zeros(carried + 2), biases[own]]))
        totals = np.hstack([np.zeros((2, carried)), np.diag(masses), np.maximum([factors[own], -factors[own]], 0)])
    return network.chained([*levels, (False, totals[:1] - totals[1:], output.bias)]).cleaned()


def tree(network: Dense) -> Dense:
    """A chain in which no hidden unit is shared (Neyshabur, Tomioka and Srebro, Theorem 9), built from the top down."""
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
