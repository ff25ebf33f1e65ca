"""The input of every method of certifying."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netcap.analyzers.subject import Subject
from netcap.certificates.result import Certificate
from netcap.graph.walk import Progress
from netcap.weights.tensors import Array


@dataclass(frozen=True)
class Problem:
    """A classifier, its labelled sample, and the chance that a certificate may fail."""

    # The model with its sample, and the model with the bounds for a sample of that size.
    on_data: Subject
    bounded: Subject
    labels: Array
    delta: float
    # Each of this many methods gets an equal share of delta.
    methods: int
    progress: Progress

    @property
    def examples(self) -> int:
        return len(self.labels)

    @property
    def log_delta(self) -> float:
        """The logarithm of one method's share of delta."""
        return math.log(self.delta) - math.log(self.methods)

    @property
    def wrong(self) -> Array:
        """For each example, whether the model itself misses its class."""
        assert self.on_data.evaluation.wrong is not None
        return self.on_data.evaluation.wrong

    @cached_property
    def margins(self) -> Array:
        """The margins of the network as read, on which the proofs rest. None is positive where the model errs."""
        margins = self.on_data.own_margins
        if count := np.count_nonzero(self.wrong & (margins > 0)):
            self.on_data.warn(
                f"The model gets {count:,} of the {self.examples:,} examples wrong that netcap's reading of it gets "
                "right. They count as errors, which raised the bound."
            )
        return np.where(self.wrong, np.minimum(margins, 0.0), margins)

    @cached_property
    def errors(self) -> int:
        """How many examples the model, or the network as read, gets wrong."""
        return int(np.count_nonzero(self.margins <= 0))

    @property
    def constant_error(self) -> float:
        assert self.on_data.evaluation.constant_error is not None
        return self.on_data.evaluation.constant_error

    def certificate(self, method: str, margin_loss: float, complexity: float, confidence: float) -> Certificate:
        shares = float(self.wrong.mean()), self.constant_error
        return Certificate(margin_loss, complexity, confidence, *shares, self.examples, self.delta, method=method)
