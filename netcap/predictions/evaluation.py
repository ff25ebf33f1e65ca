"""Runs a model once over all examples, and keeps of its outputs only what the measures need."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Literal

import numpy as np

from netcap.data.passes import batches
from netcap.data.sample import Sample
from netcap.engine import threads
from netcap.errors import ARCH_NONE, NetcapError
from netcap.graph.nodes import Model
from netcap.graph.walk import Progress
from netcap.predictions.accumulators import (
    Accumulator,
    Classification,
    Evaluation,
    GivenScores,
    Regression,
    Setup,
)
from netcap.predictions.cross_check import misreading
from netcap.predictions.for_comparison import OutputSketches, PredictedClasses
from netcap.predictions.runtime import CannotRun, OwnRuntime, Runtime, examples_at_once
from netcap.weights.tensors import Array

# What a pass can be asked about: y as classes, the margins too, y as numbers, and sketches of the outputs.
Question = Literal["classes", "margins", "numbers", "sketches"]


def evaluate(
    runtime: Runtime, model: Model | None, sample: Sample, questions: Collection[Question], progress: Progress
) -> Evaluation:
    """What the model does on the sample. A runtime that fails is an error: no other takes its place."""
    try:
        return _evaluate(runtime, model, sample, questions, progress)
    except CannotRun as reason:
        if sample.is_probes:
            remedy = "If the probes do not suit it, give --input-shape, or real examples with --data."
        else:
            remedy = "Check the examples, or export the model again."
        if model and not isinstance(runtime, OwnRuntime):
            remedy += " To run the graph as netcap read it instead, give --runtime netcap."
        raise NetcapError(f"the model cannot run the examples: {reason}", remedy) from reason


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
            result.misreading = misreading(model, sample, runtime, run, predictor)
        # Scores in the data are there to confirm the graph.
        if result.misreading and sample.scores is not None:
            raise NetcapError(f"the graph is not this model's: {result.misreading}", ARCH_NONE)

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
        yield PredictedClasses(setup, is_regression="numbers" in questions)
