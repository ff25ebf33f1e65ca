"""Accumulators for what another model is later compared with: the outputs' sketches and spreads, and predictions."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence

import numpy as np

from netcap.data.sample import without_ones
from netcap.data_summary import OutputSketch
from netcap.engine.sketch import Sketcher, encoded
from netcap.errors import NetcapError
from netcap.predictions.accumulators import Accumulator, Evaluation, Setup
from netcap.predictions.predictors import Predictor, predictor_for
from netcap.predictions.runtime import Batch, CannotRun
from netcap.weights.tensors import Array

# A last axis this long holds logits or features, whose common offset means nothing.
_LONG_AXIS = 10
# Probes are more alike than real examples, so their variation may count this many times.
_PROBE_FACTOR = 10


class OutputSketches(Accumulator):
    """Sketches each float output, with the examples one after the other."""

    def __init__(self, setup: Setup) -> None:
        columns = {output.name: output.columns for output in setup.outputs("f")}
        columns |= dict.fromkeys(setup.runtime.further_outputs)
        self.outputs = [_OutputSums(setup, *each) for each in columns.items()]

    def keep(self, batch: Batch, part: slice) -> list[Array]:
        return [output.add(batch[output.name], part.start) for output in self.outputs]

    def conclude(self, kept: Sequence[Array], result: Evaluation) -> None:
        result.output_sketches = tuple(output.sketch(rows) for output, rows in zip(self.outputs, kept, strict=True))


class _OutputSums:
    """The sums over the examples from which one output's sketch and spread follow."""

    def __init__(self, setup: Setup, name: str, columns: Array | None) -> None:
        self.name, self.entries, self.sample = name, setup.entries(name), setup.sample
        # Scores under the keys of a dictionary are taken in the order of those keys.
        self.order = columns.argsort() if columns is not None and len(columns) == self.entries else slice(None)
        self.last_axis = (1, *setup.runtime.example_shapes[name])[-1]
        # Sums are taken around the first example, so that a large offset costs no digits.
        self.origin = setup.first[name][0, self.order].astype(np.float64)
        self.total = np.zeros(self.entries)
        self.sketcher, self.lock = Sketcher(len(setup.sample) * self.entries), threading.Lock()

    def add(self, outputs: Array, start: int) -> Array:
        """Adds a batch, and returns a row with its sums of squares: plain and centred, around 0 and the origin."""
        values = outputs[:, self.order].astype(np.float64, order="C")
        moves = values - self.origin
        squares = [_squares(each) for each in (values, self._centred(values), moves, self._centred(moves))]
        with self.lock:
            self.total += moves.sum(axis=0)
            self.sketcher.add(start * self.entries, values.ravel())
        return np.array([squares])

    def sketch(self, rows: Array) -> OutputSketch:
        (plain, centred, moves, centred_moves), examples = rows.sum(axis=0), len(self.sample)
        if not np.isfinite(rows).all():
            return OutputSketch(self.name, self.entries, None)
        variation = math.sqrt(max(moves - _squares(self.total) / examples, 0))
        spread = math.sqrt(max(centred_moves - _squares(self._centred(self.total)) / examples, 0))
        if self.sample.is_probes and self.last_axis >= _LONG_AXIS:
            spread = min(math.sqrt(centred), _PROBE_FACTOR * spread)
        # Threads add in any order, which changes the last digits.
        scales = (float(f"{each:.7g}") for each in (spread, variation))
        return OutputSketch(self.name, self.entries, encoded(self.sketcher.numbers(), math.sqrt(plain)), *scales)

    def _centred(self, values: Array) -> Array:
        if self.last_axis < _LONG_AXIS:
            return values
        rows = values.reshape(-1, self.last_axis)
        return np.asarray(rows - rows.mean(axis=1, keepdims=True))


def _squares(values: Array) -> float:
    return float(np.vdot(values, values))


class PredictedClasses(Accumulator):
    """Keeps each example's predicted class, or the reason why the model has none. That is no error."""

    def __init__(self, setup: Setup, is_regression: bool) -> None:
        self.predictor: Predictor | None = None
        self.why_not: str | None = None
        shapes = [setup.runtime.example_shapes[output.name] for output in setup.runtime.outputs]
        if setup.sample.is_probes:
            self.why_not = "it needs real examples, from --data"
        elif is_regression or (shapes and all(len(without_ones(shape)) > 1 for shape in shapes)):
            self.why_not = "the model does not predict one class for each example"
        else:
            try:
                self.predictor = predictor_for(setup.runtime, setup.first, setup.model)
            except (NetcapError, CannotRun) as error:
                self.why_not = str(error).rstrip(".")

    def keep(self, batch: Batch, part: slice) -> list[Array]:
        return [self.predictor.predicted(batch)] if self.predictor else []

    def conclude(self, kept: Sequence[Array], result: Evaluation) -> None:
        result.why_no_predictions = self.why_not
        if self.predictor:
            try:
                self.predictor.require_unambiguous()
                result.predictions = tuple(kept[0].tolist())
            except NetcapError as error:
                result.why_no_predictions = str(error).rstrip(".")
