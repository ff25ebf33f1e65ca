"""A model under analysis, with all that its measures share. Nothing is computed before it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

from netcap.analyzers.bounds.rules import bound_flows
from netcap.analyzers.flow import Flow
from netcap.analyzers.survey import NormSurvey, survey_norms
from netcap.graph.nodes import Model
from netcap.graph.walk import Progress, no_progress
from netcap.layering.chains import why_not_chain
from netcap.layering.layers import Layering, find_layers
from netcap.options import Options
from netcap.parts import ComparableTensor
from netcap.report import DataSummary
from netcap.weights.collection import StoredTensors
from netcap.weights.stored import StoredFile
from netcap.weights.tensors import Array

# What only data needs is imported when there is data, which saves every other report time and memory.
if TYPE_CHECKING:
    from netcap.data.sample import InputForm, Sample
    from netcap.predictions.accumulators import Evaluation
    from netcap.predictions.evaluation import Question
    from netcap.predictions.runtime import Runtime

Result = TypeVar("Result")


@dataclass(frozen=True)
class Origin:
    """Functions that open a model's runtime and its stored tensors."""

    runtime: Callable[[], Runtime]
    tensors: Callable[[], StoredTensors]
    # Those of --init.
    initial_tensors: Callable[[], StoredTensors]


class Subject:
    def __init__(
        self,
        model: Model | None,
        options: Options,
        init: Model | None,
        origin: Origin | None,
        flows: Callable[[Subject], Iterable[Flow]],
        questions: Collection[Question],
    ) -> None:
        """With --arch none, there is no `model` and no `init`.

        The weights are walked once, with all `flows`, and the examples run once, for all `questions`.
        """
        self.model_if_any, self.options, self.init, self.origin = model, options, init, origin
        self.files = [*(model.files if model else ())]
        self._other_files = [*(init.files if init else ())]
        self._flows, self.questions = flows, questions
        # What was assumed or found on the way, for the report.
        self.notes: dict[str, None] = {}
        self.warnings: dict[str, None] = {}
        # The digest of --box, from whatever reads it.
        self.box_identity: str | None = None
        # Slow work tells this how far it is.
        self.progress: Progress = no_progress
        # It may also say in a few words where it stands.
        self.describe: Callable[[str], None] = no_progress
        self._shared: dict[Callable[[Subject], Any], Any] = {}

    def note(self, text: str) -> None:
        self.notes[text] = None

    def warn(self, text: str) -> None:
        """Adds a note that a gate must point out."""
        self.notes[text] = self.warnings[text] = None

    def require_unchanged(self) -> None:
        """Refuses files that changed while they were read. Call this last."""
        for file in (*self.files, *self._other_files):
            file.require_unchanged()

    def shared(self, work: Callable[[Subject], Result]) -> Result:
        """The result of work that several measures need, which is done once."""
        if work not in self._shared:
            self._shared[work] = work(self)
        return cast(Result, self._shared[work])

    @property
    def model(self) -> Model:
        assert self.model_if_any
        return self.model_if_any

    @cached_property
    def stored(self) -> StoredTensors:
        assert self.origin
        stored = self.origin.tensors()
        self.files += stored.files
        return stored

    @cached_property
    def initial_stored(self) -> StoredTensors:
        assert self.origin
        stored = self.origin.initial_tensors()
        self._other_files += stored.files
        return stored

    @cached_property
    def tensors(self) -> tuple[ComparableTensor, ...]:
        """The stored tensors, with their norms and sketches."""
        from netcap.analyzers.tensors.describe import comparable_tensors, notes_about

        tensors = tuple(comparable_tensors(self.stored, self.options, self.progress))
        for text in (*self.stored.notes, *notes_about(tensors)):
            self.note(text)
        return tensors

    @cached_property
    def layering(self) -> Layering:
        return find_layers(self.model.graph)

    @cached_property
    def why_not_chain(self) -> str | None:
        return why_not_chain(self.layering)

    @cached_property
    def survey(self) -> NormSurvey:
        flows = [*self._flows(self), *bound_flows(self.options)]
        return survey_norms(self.layering, self.options, flows, self.why_not_chain, self.progress)

    @cached_property
    def runtime(self) -> Runtime:
        assert self.origin
        if self.model_if_any is None:
            # The runtime opens the files again. Opening them first is what shows if they change meanwhile.
            self.stored.require_unchanged()
        return self.origin.runtime()

    @cached_property
    def _input_forms(self) -> list[InputForm]:
        from netcap.data.sample import input_forms

        return input_forms(self.model.graph) if self.model_if_any else self.runtime.input_forms()

    @cached_property
    def sample(self) -> Sample:
        """The examples of --data, or else probes."""
        from netcap.data.archive import npy_files
        from netcap.data.probes import probes_for
        from netcap.data.sample import read_sample

        data, questions = self.options.data, self.questions
        if data is None:
            return probes_for(self._input_forms, self.options)
        # These are mapped, and so read until the end.
        self._other_files += map(StoredFile, npy_files(data).values())
        return read_sample(data, self._input_forms, "classes" in questions, "sketches" in questions)

    @cached_property
    def evaluation(self) -> Evaluation:
        """What the model does on the sample, in its runtime."""
        evaluation = self._evaluated(self.sample)
        for text in evaluation.notes:
            self.note(text)
        if evaluation.misreading:
            self.warn(f"The norms describe another function than the one that ran: {evaluation.misreading}.")
        return evaluation

    def _evaluated(self, sample: Sample) -> Evaluation:
        from netcap.predictions.evaluation import evaluate

        return evaluate(self.runtime, self.model_if_any, sample, self.questions, self.progress)

    @cached_property
    def data_summary(self) -> DataSummary:
        from netcap.data.probes import depends_on_order, probes_for

        sample, found, by_name = self.sample, self.evaluation, None
        # It is not known yet whether the other model's inputs will be matched by name or by order.
        if sample.is_probes and depends_on_order(self._input_forms, self.options):
            by_name = self._evaluated(probes_for(self._input_forms, self.options, by_name=True)).output_sketches
        summary = DataSummary(
            sample.identity,
            len(sample),
            found.runtime,
            constant_error=found.constant_error,
            constant_rmse=found.constant_rmse,
            outputs=found.output_sketches,
            predictions=found.predictions,
            why_no_predictions=found.why_no_predictions,
            inputs={name: x.shape[1:] for name, x in sample.given.items() if sample.is_probes},
            outputs_by_name=by_name,
            margin_histogram=found.margin_histogram,
        )
        if sample.is_probes:
            self.note(f"With no --data, the examples are {len(sample)} probes of the shape {summary.probe_shapes}.")
        return summary

    @cached_property
    def own_margins(self) -> Array:
        """Each example's margin for the network as it was read, in exact arithmetic."""
        from netcap.data.passes import own_margins

        assert self.evaluation.labels is not None
        if self.evaluation.runtime == "netcap" and self.evaluation.margins is not None:
            return self.evaluation.margins
        return own_margins(self.model.graph, self.sample.inputs, self.evaluation.labels)
