"""Checks on a few examples that the graph, as netcap read it, computes what the runtime does."""

from __future__ import annotations

import numpy as np

from netcap.data.agreement import graph_tolerance
from netcap.data.lookups import with_direct_lookups
from netcap.data.passes import margins_of, scores_of
from netcap.data.sample import Sample
from netcap.errors import NetcapError
from netcap.graph.nodes import Graph, Model
from netcap.predictions.predictors import NO_CLASS, Predictor, why_scores_do_not_decide
from netcap.predictions.runtime import RunExamples, Runtime
from netcap.weights.tensors import Array

_FEWEST_EXAMPLES, _MOST_EXAMPLES = 4, 64
# A large network gets only so many examples that they take this many multiplications.
_MOST_WORK = 2**32


def misreading(
    model: Model, sample: Sample, runtime: Runtime, run: RunExamples, predictor: Predictor | None
) -> str | None:
    """How the graph's scores differ from the runtime's, if by more than rounding explains."""
    ports = [port for port in model.graph.output_ports if port.node]
    chosen = _some_examples(model.graph, len(sample))
    batch, inputs = run(chosen), [x[chosen] for x in sample.inputs]
    named = {i: batch[port.name] for i, port in enumerate(ports) if port.name in batch}
    named = {i: scores for i, scores in named.items() if scores.dtype.kind == "f"}
    tolerance = graph_tolerance(model.graph, *batch.values())
    try:
        own = {i: scores_of(model.graph, inputs, i) for i in named or [0]}
    except NetcapError as error:
        return f"netcap's own pass fails where {runtime.name} does not: {error.cause}"
    among = f"on {len(chosen)} of the examples"
    if share := max((_difference(own[i], scores) for i, scores in named.items()), default=0.0):
        if share == np.inf:
            return f"{among}, {runtime.name} gives scores that are not finite, and netcap's own pass does not"
        if share > tolerance:
            return (
                f"{among}, netcap's own pass differs from {runtime.name} by {share:.2g} of the largest score, "
                f"where rounding explains {tolerance:g}"
            )
    if named or predictor is None or why_scores_do_not_decide(model):
        return None
    # The file does not name its scores, so only its predictions can be compared.
    classes = predictor.predicted(batch)
    decided = (classes != NO_CLASS) & (classes < max(own[0].shape[1], 2))
    if count := np.count_nonzero(margins_of(own[0][decided], classes[decided]) < -2 * tolerance * np.abs(own[0]).max()):
        return f"for {count} of {len(chosen)} examples, netcap's own pass clearly predicts another class"
    return None


def _some_examples(graph: Graph, examples: int) -> Array:
    """The positions of the examples to compare on. They are spread evenly, since a sample may be sorted."""
    nodes = with_direct_lookups(graph).nodes
    work = sum(node.multiplications or node.size for node in nodes)
    count = min(examples, _MOST_EXAMPLES, max(_FEWEST_EXAMPLES, _MOST_WORK // work))
    return np.linspace(0, examples - 1, count).astype(np.int64)


def _difference(own: Array, theirs: Array) -> float:
    """The largest difference, as a share of the largest score."""
    if own.shape != theirs.shape or not np.isfinite(theirs).all():
        return np.inf
    gap = float(np.abs(own - theirs).max())
    return gap and gap / float(max(np.abs(own).max(), np.abs(theirs).max()))
