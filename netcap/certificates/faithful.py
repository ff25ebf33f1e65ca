"""Refuses a file of which a proof about the network as read, in exact arithmetic, would not be true."""

from __future__ import annotations

import numpy as np

from netcap.analyzers.subject import Subject
from netcap.data.passes import batch_size, batches, prepared
from netcap.engine import threads
from netcap.engine.runs import Runs
from netcap.errors import NetcapError
from netcap.graph.nodes import HEADROOM, Model, Node
from netcap.graph.paths import why_no_proof
from netcap.graph.walk import as_runs, run

USE_HELD_OUT = "Give examples that had no part in training with --held-out."
# A checkpoint does not say in which type it will run.
_IN_FLOAT32 = float(np.finfo(np.float32).max) / HEADROOM


def require_provable(model: Model | None) -> None:
    """Refuses what the graph alone rules out."""
    if model is None:
        raise NetcapError("a certificate from the training sample needs a graph", USE_HELD_OUT)
    reason = why_no_proof(model.graph)
    if reason or model.tail_rounds:
        raise NetcapError(reason or "the model is quantized, and its rounded outputs may tie", USE_HELD_OUT)


def require_same_on_sample(subject: Subject) -> None:
    """Refuses a model that its runtime computes otherwise, or that nearly overflows.

    A unit that just fits its type on the sample may overflow on other inputs, and spoil scores that hardly read it.
    """
    if how := subject.evaluation.misreading:
        raise NetcapError(f"the proof would be for another function than the model's: {how}", USE_HELD_OUT)
    graph, ranges = prepared(subject.model.graph), subject.model.safe_ranges

    def check(node: Node, results: list[Runs]) -> list[Runs]:
        values, (low, high) = results[0].values, ranges.get(node.name, (-_IN_FLOAT32, _IN_FLOAT32))
        # Minus infinity is the padding of a max-pool.
        if (worst := values[(values < low) | (values > high)].max(initial=-np.inf)) > -np.inf:
            raise NetcapError(
                f"{node.name!r} reaches {worst:.3g} on the sample, so the model comes within a factor of {HEADROOM:,} "
                "of its type's largest value, and the proof is for a network that never overflows",
                f"Export the model in a wider type. Or {USE_HELD_OUT.lower()}",
            )
        return results

    def check_batch(batch: slice) -> None:
        inputs = [x[batch] for x in subject.sample.inputs]
        for node, x in zip(graph.inputs, inputs, strict=True):
            check(node, [as_runs(x, node)])
        run(graph, inputs, check)

    threads.each(check_batch, batches(len(subject.sample), batch_size(graph)))
