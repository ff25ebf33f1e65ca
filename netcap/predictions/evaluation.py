"""Runs a model once over all examples, and keeps of its outputs only what the measures need."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Literal

import numpy as np

from netcap.data.passes import batches
from netcap.data.sample import Sample
from netcap.engine import threads
from netcap.errors import NetcapError
from netcap.graph.nodes import Model
from netcap.graph.walk import Progress
from netcap.predictions.accumulators import (
    Accumulator,
    Classification,
    Evaluation,
    GivenScores,
    OutputSketches,
    Regression,
    Setup,
)
from netcap.predictions.cross_check import misreading
from netcap.predictions.runtime import CannotRun, OwnRuntime, Runtime, examples_at_once
from netcap.weights.tensors import Array

# What a pass can be asked about: y as classes, the margins too, y as numbers, and sketches of the outputs.
Question = Literal["classes", "margins", "numbers", "sketches"]


def evaluate(
    runtime: Runtime | None, model: Model | None, sample: Sample, questions: Collection[Question], progress: Progress
) -> Evaluation:
    """With the runtime if it can run the model, and otherwise with netcap's own pass over the graph."""
    why = "a checkpoint has no runtime of its own"
    if runtime:
        try:
            return _evaluate(runtime, model, sample, questions, progress)
        except CannotRun as reason:
            why = str(reason)
    if model is None:
        raise NetcapError(f"the examples cannot be run: {why}", "Leave out --data, or export the model again.")
    return _evaluate(OwnRuntime(model, why), model, sample, questions, progress)


@np.errstate(all="ignore")
def _evaluate(
    runtime: Runtime, model: Model | None, sample: Sample, questions: Collection[Question], progress: Progress
) -> Evaluation:
    with runtime.started(sample) as run:
        result = Evaluation(runtime.name, [runtime.description])
        setup = Setup(runtime, model, sample, run(slice(0, 1)))
        accumulators = list(_accumulators(setup, questions))
        if model and not isinstance(runtime, OwnRuntime):
            predictor = next((each.predictor for each in accumulators if isinstance(each, Classification)), None)
            _heed(misreading(model, sample, runtime, run, predictor), sample, result)

        def keep(part: slice) -> list[list[Array]]:
            batch = run(part)
            if any(array.shape[1] != setup.entries(name) for name, array in batch.items()):
                raise CannotRun("the size of an output differs between the examples")
            return [each.keep(batch, part) for each in accumulators]

        parts, kept = batches(len(sample), examples_at_once(runtime, model, sample, setup.first)), []
        for part, each in zip(
            parts, threads.in_turn(keep, parts) if runtime.parallel else map(keep, parts), strict=True
        ):
            kept.append(each)
            progress(part.stop / len(sample))
    for accumulator, of_batches in zip(accumulators, zip(*kept, strict=True), strict=True):
        accumulator.conclude([np.concatenate(arrays) for arrays in zip(*of_batches, strict=True)], result)
    return result


def _accumulators(setup: Setup, questions: Collection[Question]) -> Iterator[Accumulator]:
    if setup.sample.scores is not None:
        yield GivenScores(setup)
    if setup.sample.targets is not None and "classes" in questions:
        yield Classification(setup, "margins" in questions)
    if setup.sample.targets is not None and "numbers" in questions:
        yield Regression(setup)
    if "sketches" in questions:
        yield OutputSketches(setup)


def _heed(how: str | None, sample: Sample, result: Evaluation) -> None:
    """A misreading is a warning, unless the data holds scores, which are there to confirm the graph."""
    if how and sample.scores is not None:
        raise NetcapError(f"the graph is not this model's: {how}", "Give --arch none to do without the graph.")
    if how:
        result.warnings.append(f"The norms describe another function than the one that ran: {how}.")
