"""The measures of how a model does on labelled examples."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from netcap.analyzers.measures.entry import ENTRIES, Measure, Undefined, add, measure
from netcap.quantity import ln

if TYPE_CHECKING:
    from netcap.analyzers.subject import Subject

OVER_MARGIN = "_over_margin"


def has_labels(subject: Subject) -> str | None:
    return "the data has no labels y" if subject.sample.targets is None else None


measure_on_data = partial(measure, rests_on=("outputs",), needs=("data",), conditions=(has_labels,), reported="always")


@measure_on_data("the share of examples that are wrong or tied", targets="classes", slow=True)
def sample_error(subject: Subject) -> float:
    assert subject.evaluation.wrong is not None
    return ln(float(subject.evaluation.wrong.mean()))


@measure_on_data("the lead of the right class's score that 9 in 10 examples reach", targets="classes")
def margin(subject: Subject) -> float:
    if subject.evaluation.margins is None:
        raise Undefined(subject.evaluation.why_no_margins)
    ordered = subject.evaluation.margins.copy()
    ordered.sort()
    # In floats, 0.29 × 100 is just below 29.
    rank = math.floor(round(subject.options.margin_quantile * len(ordered), 6))
    return ln(max(float(ordered[max(rank, 1) - 1]), 0.0))


@measure_on_data("the root mean square error of a regression", targets="numbers", slow=True)
def rmse(subject: Subject) -> float:
    assert subject.evaluation.log_rmse is not None
    return subject.evaluation.log_rmse


def over_margin(base: Measure) -> Measure:
    def compute(subject: Subject) -> float:
        divisor = ENTRIES["margin"](subject)
        if divisor == -math.inf:
            share = f"{100 * subject.options.margin_quantile:g}%"
            raise Undefined(f"the margin is 0, since {share} or more of the examples are wrong (--margin-quantile)")
        return base(subject) - divisor

    return replace(
        base,
        key=base.key + OVER_MARGIN,
        meaning=f"{base.key}, divided by the margin",
        compute=compute,
        rests_on=(*base.rests_on, "outputs"),
        needs=base.needs if "data" in base.needs else (*base.needs, "data"),
        targets="classes",
        reported="if named",
    )


add(replace(over_margin(ENTRIES["phi_with_bias"]), reported="always"))
