"""Holds a graph against the scores that the user's own framework gave."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from netcap.engine.logs import log_sum
from netcap.engine.special import logistic
from netcap.errors import NetcapError
from netcap.graph.nodes import Graph
from netcap.options import Shape
from netcap.weights.tensors import Array

# Shares of the largest score. Each narrow type gets about 16 of its steps.
_TOLERANCE = 1e-3
_NARROW_TOLERANCES = {"float16": 0.016, "bfloat16": 0.125}
_QUANTIZED_TOLERANCE = 0.05
_REMEDY = (
    "Look for a missing skip, another activation, or a scaling of the inputs that the graph lacks. The scores must "
    "come from the same weights in inference mode: in PyTorch, after model.eval(), and without autocast or TF32."
)


@dataclass(frozen=True)
class _Form:
    """One way in which a framework may give the scores: as they are, or through an increasing function."""

    name: str
    scores: Array
    squash: Callable[[Array], Array] | None = None

    def difference(self, given: Array, slack: float = 0.0) -> float:
        """The largest, if each score may be off by `slack` before it is squashed."""
        if self.squash is None:
            return float(np.abs(self.scores - given).max())
        nearest = np.clip(given, self.squash(self.scores - slack), self.squash(self.scores + slack))
        return float(np.abs(nearest - given).max())

    def is_saturated(self, tolerance: float) -> bool:
        """Much larger scores would give the same values."""
        return self.squash is not None and self.difference(self.squash(1000 * self.scores)) <= tolerance


def rounding_tolerance(type_names: Iterable[str], quantized: bool) -> float:
    """The share of the largest score by which two right runs of a model with these types may differ."""
    narrow = (_NARROW_TOLERANCES.get(name, 0.0) for name in type_names)
    return max([_QUANTIZED_TOLERANCE if quantized else _TOLERANCE, *narrow])


@np.errstate(all="ignore")
def check_agreement(own: Array, given: Array, graph: Graph) -> str:
    """A note that says how well they agree. Both have the shape (examples, entries)."""
    types = {given.dtype.name, *(parameter.tensor.dtype.name for parameter in graph.parameters())}
    tolerance = rounding_tolerance(types, graph.rounds)
    if not np.isfinite(given).all():
        raise NetcapError("the scores in the data hold NaN or infinite values", "Save the scores before any softmax.")
    given = given.astype(np.float64)
    shape = next(port.node.shape for port in graph.output_ports if port.node)
    forms = [form for form in _forms(own, shape) if form.scores.shape == given.shape]
    if not forms:
        raise NetcapError(
            f"the graph is not this model's: it has {own.shape[1]} outputs, and the data {given.shape[1]} scores",
            "Check the graph, and pick the scores with --output.",
        )
    # In a narrow type the rounding of a large score can move a probability far.
    slack = tolerance * float(np.abs(own).max()) if tolerance > _TOLERANCE else 0.0
    largest = float(np.abs(given).max()) or 1.0
    fitting = [form for form in forms if form.difference(given, slack) <= tolerance * largest]
    form = min(fitting or forms, key=lambda form: form.difference(given))
    share = form.difference(given) / largest
    if not fitting:
        raise NetcapError(
            f"the graph is not this model's: its outputs differ from the scores in the data by "
            f"{share:.3g} of the largest score, where rounding explains {tolerance:g}",
            _REMEDY,
        )
    note = (
        f"The graph's outputs{form.name} agree with the scores in the data, "
        f"to {share:.1g} of the largest, on {len(own):,} examples."
    )
    if form.is_saturated(tolerance):
        return f"{note} But those are saturated, so they check only the predictions: save the scores before that step."
    return note


def _forms(scores: Array, shape: Shape) -> Iterator[_Form]:
    yield _Form("", scores)
    yield _Form(", after a sigmoid,", scores, logistic)
    yield _Form(", after a tanh,", scores, np.tanh)
    if scores.shape[1] == 1:
        yield _Form(", as the probabilities of two classes,", np.hstack([-scores, scores]), logistic)
    # A softmax may also run along one axis of several, as over the classes of each pixel.
    shaped = scores.reshape(len(scores), *(size for size in shape if size > 1))
    along = [(shaped, axis) for axis in range(1, shaped.ndim)] + ([(scores, 1)] if shaped.ndim > 2 else [])
    for values, axis in along:
        logs = (values - np.expand_dims(log_sum(values, axis), axis)).reshape(scores.shape)
        # A softmax is the sigmoid of each class's log-odds.
        yield _Form(", after a softmax,", logs - np.log(-np.expm1(logs)), logistic)
        yield _Form(", after a log-softmax,", logs)
