"""Reads the predicted class from a model's own outputs, and from y the class that it should be."""

from __future__ import annotations

import shlex
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netcap.data.sample import Sample, without_signs
from netcap.errors import NetcapError, listed
from netcap.graph.nodes import Model
from netcap.predictions.runtime import Batch, CannotRun, ModelOutput, OwnRuntime, Runtime
from netcap.weights.tensors import Array

# The prediction of scores that tie or are not finite, which no label equals.
NO_CLASS = -1


class Predictor(ABC):
    """Reads each example's predicted class from a batch of outputs."""

    # The number of classes, if the model shows it.
    classes: int | None
    # The model gives one number for two classes, so y may also be -1 and 1.
    binary: bool

    @abstractmethod
    def predicted(self, batch: Batch) -> Array:
        """The index of each example's class, or NO_CLASS."""

    def require_unambiguous(self) -> None:
        """Refuses outputs that left open how they are to be read. Call this after the last batch."""
        return


def predictor_for(runtime: Runtime, first: Batch, model: Model | None) -> Predictor:
    """Chooses the output that holds the prediction, by the outputs' sizes in a first batch."""
    if isinstance(runtime, OwnRuntime):
        return _own_predictor(runtime, first)
    count = model.graph.outputs[0].size if model and not why_scores_do_not_decide(model) else None
    sizes = {name: array.shape[1] for name, array in first.items()}
    labels = [o for o in runtime.outputs if o.holds_labels(first) and (o.is_ranking or sizes[o.name] == 1)]
    values = [o for o in runtime.outputs if not o.holds_labels(first)]
    # Where one tensor of scores is known to decide all outputs, any of them that names the class will do.
    candidates = labels or [o for o in values if count is None or sizes[o.name] in (count, max(count, 2))]
    if not candidates:
        raise (model and model.prediction_fault) or NetcapError(
            "no output of the model names one class for each example", "Name its scores with --output."
        )
    if len(candidates) > 1 and not count:
        raise several_outputs([output.name for output in candidates])
    output, scores = candidates[0], runtime.scores if count else None
    if labels:
        return _FromLabel(output, values, sizes, count, scores)
    if sizes[output.name] > 1:
        return _FromScores(output.name, sizes[output.name], 0.0, scores, count == 1, output.columns)
    if first[output.name].dtype.kind != "f":
        raise CannotRun(f"its output {output.name!r} is one quantized number, whose threshold is not known")
    if model is None:
        return _FromScores(output.name, 1, 0.5) if output.is_sigmoid else _FromUnknownScore(output)
    if model.threshold is None:
        raise model.prediction_fault or several_outputs([port.name for port in model.graph.output_ports])
    return _FromScores(output.name, 1, model.threshold, scores)


def why_scores_do_not_decide(model: Model) -> str | None:
    """Why the model's prediction may not be that of one tensor of scores, or None if it is known to be."""
    if model.prediction_fault:
        return model.prediction_fault.explanation.rstrip(".")
    return "the model has several tensors of scores; --output picks one" if len(model.graph.outputs) > 1 else None


def require_scores_decide(model: Model) -> None:
    if model.prediction_fault:
        raise model.prediction_fault
    if len(model.graph.outputs) > 1:
        raise several_outputs([port.name for port in model.graph.output_ports])


def several_outputs(names: Sequence[str]) -> NetcapError:
    return NetcapError(
        f"a result on data needs one tensor of scores, and the model has several: {listed(map(repr, names))}",
        f"Pick the scores, as in --output {shlex.quote(names[0])}.",
    )


def _own_predictor(runtime: OwnRuntime, first: Batch) -> Predictor:
    require_scores_decide(runtime.model)
    if runtime.model.tail_rounds:
        raise NetcapError(
            f"the model rounds after its scores, which can change a prediction. {runtime.description}",
            f"To judge the scores before that, give --output {shlex.quote(runtime.names[0])}.",
        )
    assert runtime.scores
    return _FromScores(runtime.scores, first[runtime.scores].shape[1], 0.0)


def _largest(scores: Array, threshold: float = 0.0) -> Array:
    """The class of the largest score, or the side of the threshold on which a single one lies."""
    if scores.shape[1] == 1:
        classes, tied = (scores[:, 0] > threshold).astype(np.int64), scores[:, 0] == threshold
    else:
        classes = scores.argmax(axis=1)
        tied = (scores == np.take_along_axis(scores, classes[:, None], 1)).sum(axis=1) > 1
    return np.where(tied | ~np.isfinite(scores).all(axis=1), NO_CLASS, classes)


@dataclass
class _FromScores(Predictor):
    name: str
    entries: int
    threshold: float
    before_head: str | None = None
    binary: bool = False
    columns: Array | None = None

    def __post_init__(self) -> None:
        self.classes, self.binary = max(self.entries, 2), self.binary or self.entries == 1

    def predicted(self, batch: Batch) -> Array:
        classes = _largest(batch[self.name], self.threshold)
        if self.columns is not None and self.entries > 1:
            classes = np.where(classes == NO_CLASS, NO_CLASS, self.columns[classes])
        if self.before_head and self.before_head != self.name:
            classes[_largest(batch[self.before_head]) == NO_CLASS] = NO_CLASS
        return classes


class _FromUnknownScore(_FromScores):
    """A single number that no Sigmoid made. It is a score, unless it may as well have another threshold than 0."""

    def __init__(self, output: ModelOutput) -> None:
        super().__init__(output.name, 1, 0.0)
        self.output = output
        # The least and the largest finite value of each batch.
        self.ends: list[float] = []

    def predicted(self, batch: Batch) -> Array:
        finite = batch[self.name][np.isfinite(batch[self.name])]
        self.ends += [float(finite.min(initial=np.inf)), float(finite.max(initial=-np.inf))]
        return super().predicted(batch)

    def require_unambiguous(self) -> None:
        least, largest = min(self.ends[::2]), max(self.ends[1::2])
        if least >= 0 and largest <= 1:
            why = "stays in [0, 1] though no Sigmoid made it"
        elif not (self.output.is_linear or least < 0 < largest):
            why = "never changes its sign, like a percentage or the logarithm of a probability"
        elif self.output.is_shifted:
            why = "is a probability or a tanh to which something was added"
        else:
            return
        raise NetcapError(
            f"the output {self.name!r} {why}, so its threshold is ambiguous",
            "Name the score or the Sigmoid's result with --output, or ask for --measure rmse.",
        )


class _FromLabel(Predictor):
    def __init__(
        self,
        output: ModelOutput,
        values: Sequence[ModelOutput],
        sizes: dict[str, int],
        score_count: int | None,
        before_head: str | None,
    ) -> None:
        self.output = output
        decisive = sizes[output.decided_by] if output.decided_by else score_count
        self.classes = len(output.classes) if output.classes is not None else decisive and max(decisive, 2)
        self.binary = 1 in (decisive, score_count) or decisive is None
        # A label comes out even of scores that tie or are not finite. A head that saturates inside makes no tie.
        decided_by = [output.decided_by] if output.decided_by else []
        scores = [o.name for o in values] + ([] if output.has_head else decided_by)
        self.may_tie = [name for name in scores if sizes[name] == self.classes] + ([before_head] if before_head else [])
        self.numbers = [o.name for o in values] + decided_by

    def predicted(self, batch: Batch) -> Array:
        labels, table = batch[self.output.name][:, 0], self.output.classes
        if table is None:
            classes = np.where(labels == labels.astype(np.int64), labels.astype(np.int64), NO_CLASS)
        else:
            labels = labels.astype(str) if table.dtype.kind == "U" else labels.astype(np.float64)
            classes = np.searchsorted(table, labels).clip(max=len(table) - 1)
            classes[table[classes] != labels] = NO_CLASS
        for name in self.may_tie:
            classes[_largest(batch[name]) == NO_CLASS] = NO_CLASS
        for name in self.numbers:
            classes[~np.isfinite(batch[name]).all(axis=1)] = NO_CLASS
        return classes


def class_labels(sample: Sample, classes: int | None, binary: bool) -> Array:
    """y as the index of each example's class."""
    y = sample.targets
    assert y is not None
    if y.ndim > 1:
        raise NetcapError(
            f"y has the shape {list(y.shape)}, which does not fit the {len(y)} examples in x",
            "Give one class index for each example; for one-hot labels, save y.argmax(axis=1). For a regression, "
            "give --measure rmse.",
            sample.label,
        )
    labels = (without_signs(y) if binary else y).astype(np.float64)
    wrong = labels[(labels != np.round(labels)) | (labels < 0) | (labels >= (classes or 2**53))]
    if len(wrong):
        last = f" to {classes - 1}" if classes else ""
        allowed = "either 0 and 1, or -1 and 1" if binary and classes == 2 else f"class indices from 0{last}"
        raise NetcapError(
            f"the label {wrong[0]:g} in y is out of range",
            f"This network's labels are {allowed}. For a regression, give --measure rmse.",
            sample.label,
        )
    return labels.astype(np.int64)
