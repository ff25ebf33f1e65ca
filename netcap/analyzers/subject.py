"""A model under analysis, with all that its measures share. Nothing is computed before it is asked for."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from netcap.analyzers.bounds.rules import bound_flows
from netcap.analyzers.flow import Flow
from netcap.analyzers.survey import NormSurvey, survey_norms
from netcap.errors import NetcapError
from netcap.graph.nodes import Model
from netcap.graph.walk import Progress
from netcap.layering.chains import why_not_chain
from netcap.layering.layers import Layering, find_layers
from netcap.options import Options
from netcap.weights.tensors import Array

# What only data needs is imported when there is data, which saves every other report time and memory.
if TYPE_CHECKING:
    from netcap.data.sample import Sample

Result = TypeVar("Result")


class Subject:
    def __init__(self, model: Model, options: Options, init: Model | None = None) -> None:
        self.model, self.options, self.init = model, options, init
        # What the measures will read from the survey. It must be listed before the first of them does.
        self.flows: list[Flow] = []
        # What was assumed or found on the way, for the report.
        self.notes: dict[str, None] = {}
        # The digest of --box, from whatever reads it.
        self.box_identity: str | None = None
        # Slow work tells this how far it is.
        self.progress: Progress = lambda share: None
        # Slow work may say in a few words where it stands.
        self.describe: Callable[[str], None] = lambda text: None
        self._shared: dict[Callable[[Subject], Any], Any] = {}

    def note(self, text: str) -> None:
        self.notes[text] = None

    def shared(self, work: Callable[[Subject], Result]) -> Result:
        """The result of work that several measures need, which is done once."""
        if work not in self._shared:
            self._shared[work] = work(self)
        return cast(Result, self._shared[work])

    def measure(self, entry: Callable[[Subject], float]) -> float:
        return entry(self)

    @cached_property
    def layering(self) -> Layering:
        return find_layers(self.model.graph)

    @cached_property
    def why_not_chain(self) -> str | None:
        return why_not_chain(self.layering)

    @cached_property
    def survey(self) -> NormSurvey:
        flows = [*self.flows, *bound_flows(self.options)]
        return survey_norms(self.layering, self.options, flows, self.why_not_chain, self.progress)

    @cached_property
    def sample(self) -> Sample:
        """The examples of --data, with labels or with scores."""
        from netcap.data.sample import read_sample

        if self.options.data is None:
            raise NetcapError("there are no examples", "Give --data FILE.npz.")
        return read_sample(self.options.data, self.model)

    @cached_property
    def scores(self) -> Array:
        """Of shape (examples, outputs). If the data holds scores too, they agree."""
        from netcap.data.agreement import check_agreement
        from netcap.data.passes import scores_of

        scores = scores_of(self.model.graph, self.sample.inputs, self.progress)
        if self.sample.scores is not None:
            self.note(check_agreement(scores, self.sample.scores, self.model.graph))
        return scores

    @cached_property
    def margins(self) -> Array:
        from netcap.data.passes import margins_of

        assert self.sample.labels is not None
        margins = margins_of(self.scores, self.sample.labels)
        if self.model.head is not None:
            # Rounding after the scores can turn a narrow lead into a tie.
            still_leads = margins_of(self.model.head(self.scores), self.sample.labels) > 0
            margins = np.where(still_leads, margins, np.minimum(margins, 0.0))
        if ties := np.count_nonzero(margins == 0):
            self.note(f"Ties count as errors, though a runtime may guess right: {ties:,} of {len(margins):,} examples.")
        return margins
