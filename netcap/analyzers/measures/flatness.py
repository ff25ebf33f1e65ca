"""The measures of how much noise the weights can take."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from netcap.analyzers.measures.entry import ENTRIES, measure
from netcap.analyzers.measures.margins import has_labels
from netcap.analyzers.measures.weights import distance

if TYPE_CHECKING:
    from netcap.analyzers.subject import Subject


def _has_scores(subject: Subject) -> str | None:
    from netcap.predictions.predictors import why_scores_do_not_decide

    return why_scores_do_not_decide(subject.model)


_FIELDS: dict[str, Any] = {
    "needs": ("data",),
    "targets": "classes",
    "conditions": (has_labels, _has_scores),
    "slow": True,
}


@measure("the weight noise that adds 0.1 to the error", **_FIELDS)
def flatness(subject: Subject) -> float:
    from netcap.analyzers.flatness import log_flatness

    return log_flatness(subject)


@measure("the matrices' distance, over twice the flatness", **_FIELDS)
def pac_bayes(subject: Subject) -> float:
    divisor = math.log(2) + ENTRIES["flatness"](subject)
    return distance(subject) - divisor
