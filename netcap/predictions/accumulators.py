"""Accumulators for the error, the margins, the rmse, and the check of given scores."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netcap.data.agreement import check_agreement, graph_tolerance, rounding_tolerance
from netcap.data.passes import margins_of, own_margins, scores_of
from netcap.data.sample import Sample, without_ones
from netcap.data_summary import MarginHistogram, OutputSketch
from netcap.engine.logs import log_abs, log_norm
from netcap.errors import NetcapError
from netcap.graph.nodes import Model
from netcap.predictions.predictors import (
    NO_CLASS,
    class_labels,
    predictor_for,
    several_outputs,
    why_scores_do_not_decide,
)
from netcap.predictions.runtime import Batch, ModelOutput, Runtime
from netcap.weights.tensors import Array

_MOST_BINS = 40


@dataclass
class Evaluation:
    """What a model did on a sample. A field is None unless it was asked for, and the data allows it."""

    runtime: str
    notes: list[str]
    # How the graph that was read differs from the model that ran, if it does.
    misreading: str | None = None
    # For each example: its class, whether the model misses that, and its margin.
    labels: Array | None = None
    wrong: Array | None = None
    margins: Array | None = None
    why_no_margins: str | None = None
    log_rmse: float | None = None
    # The sample error and the rmse of the best constant prediction.
    constant_error: float | None = None
    constant_rmse: float | None = None
    output_sketches: tuple[OutputSketch, ...] | None = None
    predictions: tuple[int, ...] | None = None
    why_no_predictions: str | None = None

    @property
    def margin_histogram(self) -> MarginHistogram | None:
        if self.margins is None or not len(finite := self.margins[np.isfinite(self.margins)]):
            return None
        width = float(np.ptp(np.append(finite, 0.0))) / (_MOST_BINS - 2) or 1.0
        bins = np.ceil(finite / width).astype(np.int64)
        first, last = min(int(bins.min()), 1), max(int(bins.max()), 0)
        counts = np.bincount(bins - first, minlength=last - first + 1)
        return MarginHistogram(tuple(width * edge for edge in range(first - 1, last + 1)), tuple(counts.tolist()))


@dataclass(frozen=True)
class Setup:
    """A runtime that has started, and its outputs for the first example."""

    runtime: Runtime
    model: Model | None
    sample: Sample
    first: Batch

    def entries(self, name: str) -> int:
        return int(self.first[name].shape[1])

    def outputs(self, kinds: str) -> list[ModelOutput]:
        """The model's own outputs whose type has one of these of numpy's kinds."""
        return [output for output in self.runtime.outputs if self.first[output.name].dtype.kind in kinds]

    @property
    def scores(self) -> str | None:
        """The tensor before the head, if the runtime gives it. Without a graph, that is the first float output."""
        return self.runtime.scores if self.model else next((output.name for output in self.outputs("f")), None)


class Accumulator(ABC):
    """Collects one result over all batches. Its constructor finds the faults of the data before the slow work."""

    @abstractmethod
    def keep(self, batch: Batch, part: slice) -> list[Array]:
        """Small arrays for this part of the sample. Several threads may call it at once."""

    @abstractmethod
    def conclude(self, kept: Sequence[Array], result: Evaluation) -> None:
        """Gets the same arrays, each joined over all batches."""


class Classification(Accumulator):
    def __init__(self, setup: Setup, with_margins: bool) -> None:
        self.setup, self.with_margins = setup, with_margins
        self.predictor = predictor_for(setup.runtime, setup.first, setup.model)
        self.labels = class_labels(setup.sample, self.predictor.classes, self.predictor.binary)
        self.why_no_margins = self._why_no_margins()
        self.scores = setup.scores if with_margins and not self.why_no_margins else None

    def _why_no_margins(self) -> str | None:
        if self.setup.model:
            return why_scores_do_not_decide(self.setup.model)
        floats = self.setup.outputs("f")
        if len(floats) != 1 or floats[0].squashed or floats[0].decided_by:
            return "without a graph it needs one float output that no Softmax or Sigmoid made; --output picks one"
        if max(self.setup.entries(floats[0].name), 2) != self.predictor.classes:
            return "the float output does not hold one score for each class"
        return None

    def keep(self, batch: Batch, part: slice) -> list[Array]:
        margins = [margins_of(batch[self.scores], self.labels[part])] if self.scores else []
        return [self.predictor.predicted(batch), *margins]

    def conclude(self, kept: Sequence[Array], result: Evaluation) -> None:
        self.predictor.require_unambiguous()
        (predicted, *margins), model, examples = kept, self.setup.model, len(self.labels)
        result.labels, result.wrong, result.why_no_margins = self.labels, predicted != self.labels, self.why_no_margins
        result.constant_error = 1 - int(np.unique(self.labels, return_counts=True)[1].max()) / examples
        if ties := np.count_nonzero(predicted == NO_CLASS):
            result.notes.append(
                "Ties count as errors, though a runtime may guess right, and so do scores that are not finite: "
                f"{ties:,} of {examples:,} examples."
            )
        if model and self.with_margins and not (margins or self.why_no_margins):
            result.notes.append("The margins are from netcap's own pass, since the model does not name its scores.")
            margins = [own_margins(model.graph, self.setup.sample.inputs, self.labels)]
        if margins:
            result.margins = np.where(result.wrong, np.fmin(margins[0], 0.0), margins[0])


class Regression(Accumulator):
    def __init__(self, setup: Setup) -> None:
        assert setup.sample.targets is not None
        self.targets, outputs = setup.sample.targets, setup.outputs("f") or setup.outputs("iub")
        if not outputs:
            raise NetcapError(
                f"rmse needs the model's own output of numbers, and there is none. {setup.runtime.description}",
                "Name the tensor to compare y with by --output.",
            )
        if len(outputs) > 1:
            raise several_outputs([output.name for output in outputs])
        self.name = outputs[0].name
        if list(self.targets.shape[1:]) != without_ones(shape := setup.runtime.example_shapes[self.name]):
            raise NetcapError(
                f"y has the shape {list(self.targets.shape)}, and the model's output for one example {list(shape)}",
                "For rmse, y holds what the output should be. Labels of classes are whole numbers.",
                setup.sample.label,
            )

    def keep(self, batch: Batch, part: slice) -> list[Array]:
        outputs = batch[self.name].astype(np.float64)
        if not np.isfinite(outputs).all():
            raise NetcapError(
                f"the output {self.name!r} is not finite on some examples, so there is no rmse",
                "The model overflows or has diverged. Check that x is scaled as in training.",
            )
        return [log_norm(log_abs(outputs - self.targets[part].reshape(outputs.shape)), 2.0, axis=1)]

    def conclude(self, kept: Sequence[Array], result: Evaluation) -> None:
        result.log_rmse = float(log_norm(kept[0], 2.0)) - math.log(self.targets.size) / 2
        result.constant_rmse = math.sqrt(self.targets.var(axis=0, dtype=np.float64).mean())


class GivenScores(Accumulator):
    """Compares the model's outputs with the scores in the data. What it keeps is as large as those are."""

    def __init__(self, setup: Setup) -> None:
        assert setup.sample.scores is not None
        self.setup, self.given = setup, setup.sample.scores
        if setup.model and len(setup.model.graph.outputs) > 1:
            raise several_outputs([port.name for port in setup.model.graph.output_ports])
        if not (setup.model or setup.scores):
            raise NetcapError("the model has no float output to compare with the data's scores", "Leave those out.")
        alike = [output.name for output in setup.outputs("fiu") if setup.entries(output.name) == self.given.shape[1]]
        self.names = list(dict.fromkeys(filter(None, [setup.scores, *alike])))

    def keep(self, batch: Batch, part: slice) -> list[Array]:
        return [batch[name] for name in self.names]

    def conclude(self, kept: Sequence[Array], result: Evaluation) -> None:
        setup, graph = self.setup, self.setup.model.graph if self.setup.model else None
        if setup.scores:
            scores, shape, outputs = kept[0], setup.runtime.example_shapes[setup.scores], kept[1:]
        else:
            assert graph
            scores, shape, outputs = scores_of(graph, setup.sample.inputs), graph.outputs[0].shape, kept
        if graph:
            tolerance = graph_tolerance(graph, self.given, scores)
        else:
            tolerance = max(setup.runtime.tolerance, rounding_tolerance([self.given.dtype.name], False))
        result.notes.append(check_agreement(scores, shape, outputs, self.given, tolerance))
