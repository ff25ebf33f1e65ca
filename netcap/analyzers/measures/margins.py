"""The measures of how a classifier does on labelled examples."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from netcap.analyzers.measures.entry import ENTRIES, Measure, Undefined, add, measure
from netcap.quantity import ln

if TYPE_CHECKING:
    from netcap.analyzers.subject import Subject

OVER_MARGIN = "_over_margin"


def has_labels(subject: Subject) -> str | None:
    return "the data has no labels y" if subject.sample.labels is None else None


@measure(
    "the share of examples that are wrong or tied",
    rests_on=("outputs",),
    needs=("data",),
    conditions=(has_labels,),
    reported="always",
    slow=True,
)
def sample_error(subject: Subject) -> float:
    return ln(float((subject.margins <= 0).mean()))


@measure(
    "the margin that 9 in 10 examples reach",
    rests_on=("outputs",),
    needs=("data",),
    conditions=(has_labels,),
    reported="always",
)
def margin(subject: Subject) -> float:
    ordered = subject.margins.copy()
    ordered.sort()
    return ln(max(float(ordered[max(len(ordered) // 10, 1) - 1]), 0.0))


def over_margin(base: Measure) -> Measure:
    def compute(subject: Subject) -> float:
        divisor = ENTRIES["margin"](subject)
        if divisor == -math.inf:
            raise Undefined("the margin is 0, since a tenth or more of the examples are wrong")
        return base(subject) - divisor

    return replace(
        base,
        key=base.key + OVER_MARGIN,
        meaning=f"{base.key}, divided by the margin",
        compute=compute,
        rests_on=(*base.rests_on, "outputs"),
        needs=base.needs if "data" in base.needs else (*base.needs, "data"),
        reported="if named",
    )


add(replace(over_margin(ENTRIES["phi_with_bias"]), reported="always"))
