"""Runs a graph over many examples."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from netcap.engine import threads
from netcap.errors import NetcapError
from netcap.graph.nodes import Graph
from netcap.graph.resident import with_resident_weights
from netcap.graph.walk import Progress, run
from netcap.weights.tensors import Array

# The largest tensor of a batch has about this many entries, so that a batch stays in the processor's cache.
_BATCH_ENTRIES = 2**18


def in_batches(graph: Graph, examples: int, compute: Callable[[slice], Array], progress: Progress) -> Array:
    """The results for all examples, joined along the first axis. Several batches are computed at once."""
    step = max(1, _BATCH_ENTRIES // max(node.size for node in graph.nodes))
    batches = [slice(first, min(first + step, examples)) for first in range(0, examples, step)]
    results = []
    for batch, result in zip(batches, threads.in_turn(compute, batches), strict=True):
        results.append(result)
        progress(batch.stop / examples)
    return np.concatenate(results)


def scores_of(graph: Graph, inputs: Sequence[Array], progress: Progress = lambda share: None) -> Array:
    """The first output in float64, of shape (examples, entries)."""
    resident = with_resident_weights(graph)

    def compute(batch: slice) -> Array:
        scores = run(resident, [x[batch] for x in inputs])[0]
        if not np.isfinite(scores).all():
            raise _not_finite(graph, [x[batch] for x in inputs])
        return scores.reshape(len(scores), -1)

    return in_batches(graph, len(inputs[0]), compute, progress)


def _not_finite(graph: Graph, inputs: Sequence[Array]) -> NetcapError:
    for tensor in (parameter.tensor for parameter in graph.parameters() if parameter.name == "weight"):
        if not all(np.isfinite(block).all() for block in tensor.blocks()):
            return tensor.not_finite()
    if any(np.isnan(x).any() for x in inputs):
        return NetcapError("the examples hold NaN that the model does not fill in", "Correct them as for training.")
    return NetcapError("the scores leave the range of float64", "Scale the weights down.")


def margins_of(scores: Array, labels: Array) -> Array:
    """By how much each example's own class leads. For one output, the score times the label's sign."""
    if scores.shape[1] == 1:
        return np.asarray(scores[:, 0] * (2 * labels - 1))
    own = np.arange(scores.shape[1]) == labels[:, None]
    return np.asarray(scores[own] - np.where(own, -np.inf, scores).max(axis=1))
