"""Holds a graph against the scores that the user's own framework gave."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from netcap.engine.logs import log_sum
from netcap.engine.special import logistic
from netcap.errors import NetcapError
from netcap.graph.nodes import Graph
from netcap.weights.tensors import Array

# Shares of the largest score. Each narrow type gets about 16 of its steps.
_TOLERANCE = 1e-3
_NARROW_TOLERANCES = {"float16": 0.016, "bfloat16": 0.125}
_QUANTIZED_TOLERANCE = 0.05
_REMEDY = (
    "Look for a missing skip, another activation, or a scaling of the inputs that the graph lacks. "
    "The scores must come from the same weights in inference mode: in PyTorch, after model.eval()."
)


@np.errstate(all="ignore")
def check_agreement(own: Array, given: Array, graph: Graph) -> str:
    """A note that says how well they agree. Both have the shape (examples, entries)."""
    types = {given.dtype.name, *(parameter.tensor.dtype.name for parameter in graph.parameters())}
    tolerance = max(
        _QUANTIZED_TOLERANCE if graph.rounds else _TOLERANCE, *(_NARROW_TOLERANCES.get(name, 0.0) for name in types)
    )
    if not np.isfinite(given).all():
        raise NetcapError("the scores in the data hold NaN or infinite values", "Save the scores before any softmax.")
    given = given.astype(np.float64)
    largest = float(np.abs(given).max()) or 1.0
    differences = {
        form: float(np.abs(values - given).max()) / largest
        for form, values in _forms(own)
        if values.shape == given.shape
    }
    if not differences:
        raise NetcapError(
            f"the graph is not this model's: it has {own.shape[1]} outputs, and the data {given.shape[1]} scores",
            "Check the graph, and pick the scores with --output.",
        )
    form = min(differences, key=differences.__getitem__)
    if differences[form] > tolerance:
        raise NetcapError(
            f"the graph is not this model's: its outputs differ from the scores in the data by "
            f"{differences[form]:.3g} of the largest score, where rounding explains {tolerance:g}",
            _REMEDY,
        )
    return (
        f"The graph's outputs{form} agree with the scores in the data, "
        f"to {differences[form]:.1g} of the largest, on {len(own):,} examples."
    )


def _forms(scores: Array) -> Iterator[tuple[str, Array]]:
    yield "", scores
    yield ", after a sigmoid,", logistic(scores)
    yield ", after a tanh,", np.tanh(scores)
    if scores.shape[1] == 1:
        yield ", as the probabilities of two classes,", logistic(np.hstack([-scores, scores]))
    else:
        logs = scores - log_sum(scores, axis=1)[:, None]
        yield ", after a softmax,", np.exp(logs)
        yield ", after a log-softmax,", logs
