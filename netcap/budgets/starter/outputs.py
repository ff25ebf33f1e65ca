"""The starter's limits on what models do with examples: their errors, and how far their outputs move."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from netcap.budgets.limit import TOLERANCE
from netcap.budgets.starter.sections import ROOM, Section, short_of
from netcap.comparison.outputs import OutputComparison
from netcap.errors import NetcapError, concerning
from netcap.report import DataSummary, Report

# Training again may raise the error by half of itself, and by at least this much.
_LEAST_ERROR_ROOM, _STANDARD_ERRORS = 0.03, 3
LEAST_FOR_COPIES, LEAST_FOR_DESCENDANTS = 0.05, 0.25
# A good model must stay this far below the constant one, for a limit to fit between them.
_CLEARLY_BELOW = 1 - 4 * TOLERANCE


def error_limit(good: Sequence[Report]) -> Section:
    """A limit on the error or the rmse, for models that ran labelled data."""
    data = good[0].data
    assert data
    key = "sample_error" if data.constant_rmse is None else "rmse"
    constant = data.constant_error if data.constant_rmse is None else data.constant_rmse
    if not constant:
        raise NetcapError(
            f"the data has only one {'value of y' if key == 'rmse' else 'class'}, so a model that ignores its input "
            "would pass any limit",
            "Give examples of every kind.",
        )
    worst, path = max((float(report.measures[key] or 0), report.path) for report in good)
    if worst >= constant * _CLEARLY_BELOW:
        raise NetcapError(
            f"this is no good model: its {key.removeprefix('sample_')} on the data is {worst:.3g}, no better than "
            f"guessing: the best constant prediction has {constant:.3g}",
            "Leave it out, or check that x is scaled as in training, and that y is what the model should give.",
            path,
        )
    limit = short_of(constant, ROOM * worst, worst) if key == "rmse" else _share_limit(worst, constant, data.examples)
    return Section(
        f"The worst {key.removeprefix('sample_')} was {worst:.3g} on {data.examples:,} examples, where a constant "
        f"prediction has {constant:.3g}. It stops what moves no norm, such as flipped signs.",
        {f"max.{key}": limit},
    )


def _share_limit(worst: float, constant: float, examples: int) -> Decimal:
    # A sample without an error is taken to have one, or chance would get no room.
    noise = math.sqrt(max(worst * (1 - worst), 1 / examples) / examples)
    return short_of(constant, worst + max(worst / 2, _LEAST_ERROR_ROOM) + _STANDARD_ERRORS * noise, worst)


def output_drift_limit(found: Mapping[str, OutputComparison], data: DataSummary, least: float) -> Section:
    """`found` compares each good model, by its path, with the reference."""
    for path, each in found.items():
        with concerning(path):
            if each.drift >= float(each.constant_drift) * _CLEARLY_BELOW:
                raise NetcapError(
                    f"its output_drift from the reference is {each.drift.text(3)}, and that of a model which always "
                    f"gives the mean output only {each.constant_drift.text(3)}",
                    "Probes cannot tell it from a broken model: give real examples with --data."
                    if data.is_probes
                    else "Leave it out, or add labels y to the data.",
                )
    most, constant = (
        max(float(each.drift) for each in found.values()),
        min(float(each.constant_drift) for each in found.values()),
    )
    if data.is_probes:
        about = "on probes. They settle a float conversion, but catch only gross faults in int8. For more, give --data"
    else:
        about = f"on {data.examples:,} examples, where a constant model has {constant:.3g}"
    return Section(
        f"The outputs moved by up to {most:.3g} {about}.",
        {"max.output_drift": short_of(constant, max(ROOM * most, least), most)},
    )


def disagreement_limit(found: Mapping[str, OutputComparison], data: DataSummary) -> Iterator[Section]:
    """For classifiers whose predictions on the data differ less than a constant one's would."""
    shares, constant = [each.disagreement for each in found.values()], next(iter(found.values())).constant_disagreement
    worst = max(float(each or 0) for each in shares)
    if all(shares) and constant and worst < float(constant) * _CLEARLY_BELOW:
        yield Section(
            f"Up to {worst:.3g} of the predictions were not the reference's.",
            {"max.disagreement": _share_limit(worst, float(constant), data.examples)},
        )
