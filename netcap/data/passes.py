"""Runs a graph on many examples in numpy, in float64. This is netcap's own pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from netcap.data.lookups import with_direct_lookups
from netcap.engine import threads
from netcap.errors import NetcapError
from netcap.graph.nodes import Graph
from netcap.graph.resident import with_resident_weights
from netcap.graph.walk import Progress, no_progress, run
from netcap.weights.tensors import Array

# The largest tensor of a batch has about this many entries, so that a batch stays in the processor's cache.
_BATCH_ENTRIES = 2**18


def batch_size(graph: Graph) -> int:
    return max(1, _BATCH_ENTRIES // max(node.size for node in graph.nodes))


def prepared(graph: Graph) -> Graph:
    """The same function, ready for many batches."""
    return with_resident_weights(with_direct_lookups(graph))


def batches(examples: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, examples)) for first in range(0, examples, step)]


def outputs_of(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """Each output for one batch, in float64 and of shape (examples, entries)."""
    outputs = run(graph, inputs)
    if not all(np.isfinite(output).all() for output in outputs):
        raise _not_finite(graph, inputs)
    return [output.reshape(len(output), -1) for output in outputs]


def scores_of(graph: Graph, inputs: Sequence[Array], output: int = 0) -> Array:
    """One output, of shape (examples, entries)."""
    return _in_batches(graph, inputs, lambda outputs, batch: outputs[output], no_progress)


def own_margins(graph: Graph, inputs: Sequence[Array], labels: Array, progress: Progress = no_progress) -> Array:
    """The margin of each example, for the network as it was read."""
    return _in_batches(graph, inputs, lambda outputs, batch: margins_of(outputs[0], labels[batch]), progress)


def _in_batches(
    graph: Graph, inputs: Sequence[Array], keep: Callable[[list[Array], slice], Array], progress: Progress
) -> Array:
    """What is kept of each batch's outputs, joined along the first axis. Several batches are computed at once."""
    resident, examples = prepared(graph), len(inputs[0])

    def compute(batch: slice) -> Array:
        return keep(outputs_of(resident, [x[batch] for x in inputs]), batch)

    results, parts = [], batches(examples, batch_size(resident))
    for batch, result in zip(parts, threads.in_turn(compute, parts), strict=True):
        results.append(result)
        progress(batch.stop / examples)
    return np.concatenate(results)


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
        return np.asarray(scores[:, 0].astype(np.float64) * (2 * labels - 1))
    own, rivals = (np.arange(len(scores)), labels), scores.copy()
    rivals[own] = -np.inf
    return np.asarray(scores[own].astype(np.float64) - rivals.max(axis=1))
