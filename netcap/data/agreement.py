"""Checks that a model gives the scores that the user's own framework gave, up to rounding."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from netcap.data.passes import batches
from netcap.engine.logs import log_sum
from netcap.engine.special import logistic
from netcap.errors import NetcapError
from netcap.graph.nodes import Graph
from netcap.options import Shape
from netcap.weights.tensors import BLOCK_ENTRIES, Array

# Shares of the largest score. Each narrow type gets about 16 of its steps.
_TOLERANCE = 1e-3
_NARROW_TOLERANCES = {"float16": 0.016, "bfloat16": 0.125}
_QUANTIZED_TOLERANCE = 0.05
_REMEDY = (
    "Look for a missing skip, another activation, or a scaling of the inputs that the graph lacks. The scores must "
    "come from the same weights in inference mode: in PyTorch, after model.eval(), and without autocast or TF32."
)
_SATURATION = (
    " If onnxruntime gave them, its int8 kernels may have been ones that saturate: make them again with the session "
    'entry "session.x64quantprecision" set to "1".'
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

    def fits(self, given: Array) -> bool:
        return bool(self.scores.shape[1] == given.shape[1])

    def unsaturated(self) -> float:
        """How far much larger scores would move the values."""
        return self.difference(self.squash(1000 * self.scores)) if self.squash else np.inf


def rounding_tolerance(type_names: Iterable[str], quantized: bool) -> float:
    """The share of the largest score by which two right runs of a model with these types may differ."""
    narrow = (_NARROW_TOLERANCES.get(name, 0.0) for name in type_names)
    return max([_QUANTIZED_TOLERANCE if quantized else _TOLERANCE, *narrow])


def graph_tolerance(graph: Graph, *arrays: Array) -> float:
    """The share of the largest score that rounding explains, for a graph and the types of these arrays."""
    types = {array.dtype.name for array in arrays} | {each.tensor.dtype.name for each in graph.parameters()}
    return rounding_tolerance(types | {port.dtype for port in graph.ports}, graph.rounds)


@np.errstate(all="ignore")
def check_agreement(scores: Array, shape: Shape, outputs: Sequence[Array], given: Array, tolerance: float) -> str:
    """Returns a note that says how well the given scores agree with a form of `scores`, or with one of `outputs`.

    Each array has the shape (examples, entries), and `shape` is that of one example's scores.
    """
    if not np.isfinite(given).all():
        raise NetcapError("the scores in the data hold NaN or infinite values", "Save the scores before any softmax.")
    # In a narrow type the rounding of a large score can move a probability far.
    slack = tolerance * _largest(scores) if tolerance > _TOLERANCE else 0.0
    # For each form, its largest difference, the same with the slack, and that to a saturated form.
    gaps: Array = np.zeros(3)
    for rows in batches(len(given), max(1, BLOCK_ENTRIES // given.shape[1])):
        forms = [form for form in _forms(scores[rows].astype(np.float64), shape) if form.fits(given)]
        of_scores = len(forms)
        forms += [form for y in outputs if (form := _Form("", y[rows].astype(np.float64))).fits(given)]
        if not forms:
            raise NetcapError(
                f"the graph is not this model's: it has {scores.shape[1]} outputs, "
                f"and the data {given.shape[1]} scores",
                "Check the graph, and pick the scores with --output.",
            )
        wanted = given[rows].astype(np.float64)
        gaps = np.maximum(gaps, [(f.difference(wanted), f.difference(wanted, slack), f.unsaturated()) for f in forms])
    largest, gaps = _largest(given) or 1.0, np.nan_to_num(gaps, nan=np.inf, posinf=np.inf)
    fitting = [i for i in range(len(forms)) if gaps[i, 1] <= tolerance * largest]
    # A form of the scores says more than the file's own output does.
    best = min([i for i in fitting if i < of_scores] or fitting or range(len(forms)), key=lambda i: gaps[i, 0])
    share = gaps[best, 0] / largest
    if not fitting:
        raise NetcapError(
            f"the graph is not this model's: its outputs differ from the scores in the data by "
            f"{share:.3g} of the largest score, where rounding explains {tolerance:g}",
            _REMEDY + _SATURATION if tolerance == _QUANTIZED_TOLERANCE else _REMEDY,
        )
    note = (
        f"The graph's outputs{forms[best].name} agree with the scores in the data, "
        f"to {share:.1g} of the largest, on {len(given):,} examples."
    )
    if gaps[best, 2] <= tolerance:
        return f"{note} But those are saturated, so they check only the predictions: save the scores before that step."
    return note


def _largest(values: Array) -> float:
    return max(abs(float(values.min())), abs(float(values.max())))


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
