"""Limits that models known to be good pass with room to spare, each with its reason."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from netcap.budgets.budget import TOLERANCE
from netcap.budgets.judge import masked_matrices
from netcap.comparison.drift import RUNNING_STATISTICS, drift_of, matrix_norms
from netcap.comparison.outputs import output_drift
from netcap.comparison.pairing import Pairing
from netcap.errors import NetcapError, concerning, listed, refuse_assumption
from netcap.options import is_ignored
from netcap.quantity import Quantity, ln
from netcap.report import DataSummary, Report

# What a limit adds to the worst of the good models.
ROOM = 1.5
# The band on phi is ROOM for up to so many matrices, and grows by ROOM with each so many more.
_MATRICES_PER_ROOM = 4
# Training again may raise the error by half of itself, and by at least this much.
_LEAST_ERROR_ROOM, _STANDARD_ERRORS = 0.03, 3
# Fine-tunings stayed within the first of these. Models that were trained apart lie beyond the second.
_LEAST_DRIFT, _DESCENDANTS_WITHIN = 0.3, 0.6
_LEAST_OUTPUT_DRIFT = 0.25


@dataclass(frozen=True)
class Section:
    """Some lines of a budget, after a comment."""

    comment: str
    entries: Mapping[str, Decimal | str | Sequence[str]] = field(default_factory=dict)


def limit_sections(good: Sequence[Report], reference: Report | None, is_named: bool) -> Iterator[Section]:
    """A reference that `is_named` was chosen by the user. Otherwise it is the first good model."""
    for report in good:
        with concerning(report.path):
            _require_good(report)
    has_labels = is_labelled(good[0])
    if reference and good[0].data and not has_labels and _is_converted(good, reference):
        yield Section("The good models store other tensors than the reference, so only their outputs are compared.")
    elif reference:
        yield _against_reference(good, reference, is_named)
    elif good[0].options.has_graph:
        yield _band_on_phi(good, has_labels)
    if has_labels:
        yield _rmse_limit(good) if _data(good[0]).constant_rmse is not None else _error_limit(good)
    elif reference and good[0].data:
        yield _output_drift_limit(good, reference)
    elif not reference:
        yield Section(
            "Flipped signs, permuted units and wrong labels move no norm. To stop those too, run `netcap budget` "
            "again with --data FILE.npz or, if future models descend from one, with --reference MODEL."
        )
    if not reference and any(layer.kind == "gate" for report in good for layer in report.layers):
        yield Section(
            "This network has gates, and the path norm does not see the weights that compute them. To watch those "
            "too, run `netcap budget` again with --reference MODEL."
        )


def is_labelled(report: Report) -> bool:
    return bool(report.data and report.data.has_labels)


def _data(report: Report) -> DataSummary:
    assert report.data
    return report.data


def patterns_to_ignore(good: Sequence[Report], reference: Report | None) -> list[str]:
    """What the good models need left out, so that they can be checked at all."""
    patterns = []
    for report in good:
        if is_labelled(report) and not report.options.has_graph:
            patterns += masked_matrices(report)
        if reference and not (pairing := _pairing(report, reference)).is_another_model():
            patterns += pairing.ignore_patterns() or _statistics_if_alone_far(pairing)
    return list(dict.fromkeys(patterns))


def _statistics_if_alone_far(pairing: Pairing) -> list[str]:
    far = [move.name for move in drift_of(pairing).tensors if move.drift > _DESCENDANTS_WITHIN]
    return [RUNNING_STATISTICS] if far and all(is_ignored(name, [RUNNING_STATISTICS]) for name in far) else []


def _pairing(report: Report, reference: Report) -> Pairing:
    return Pairing(report.tensors or (), reference.tensors or (), (report.format, reference.format))


def _is_converted(good: Sequence[Report], reference: Report) -> bool:
    pairings = [_pairing(report, reference) for report in good]
    return any(pairing.is_another_model() and not pairing.prefix() for pairing in pairings)


def _require_good(report: Report) -> None:
    refuse_assumption(report.assumption, "a budget")
    if report.measures["phi"] == 0:
        raise NetcapError("this is no good model: its phi is 0, so its outputs are constant", "Leave it out.")
    if not report.data:
        return
    if not (is_labelled(report) or report.options.sketches_outputs):
        raise NetcapError("the data has no labels y", "Add them, or give --reference MODEL, or leave out --data.")
    if report.data.constant_error == 0 or report.data.constant_rmse == 0:
        raise NetcapError(
            f"the data has only one {'class' if report.data.constant_error == 0 else 'value of y'}, so a model that "
            "ignores its input would pass any limit",
            "Give examples of every kind.",
        )
    for key, constant in (("sample_error", report.data.constant_error), ("rmse", report.data.constant_rmse)):
        if constant is not None and (value := _measure(report, key)) >= constant * (1 - 4 * TOLERANCE):
            raise NetcapError(
                f"this is no good model: its {key.removeprefix('sample_')} on the data is {value.text(3)}, no better "
                f"than guessing: the best constant prediction has {constant:.3g}",
                "Leave it out, or check that x is scaled as in training, and that y is what the model should give.",
            )


def _measure(report: Report, key: str) -> Quantity:
    value = report.measures[key]
    assert value
    return value


def _band_on_phi(good: Sequence[Report], has_labels: bool) -> Section:
    values, matrices = [_measure(report, "phi_with_bias") for report in good], max(each.matrices for each in good)
    low, high = min(values), max(values)
    room = math.log(ROOM) * max(1, matrices / _MATRICES_PER_ROOM)
    if has_labels:
        room = math.log(10) + 4 * room
        purpose = "is so wide that only the limit below stops an ordinary retraining. It stops a network that blew up."
    else:
        purpose = (
            f"leaves room for other seeds and longer training, at a depth of {matrices} matrices. A zeroed or "
            "untrained layer falls below that, and diverged training rises above it."
        )
    seen = " to ".join(dict.fromkeys([low.text(4), high.text(4)]))
    return Section(
        f"The path norm was {seen}. A factor of {Quantity(room).text(3)} each way {purpose}",
        {
            "min.phi_with_bias": _rounded(low.ln - room, ROUND_FLOOR),
            "max.phi_with_bias": _rounded(high.ln + room, ROUND_CEILING),
        },
    )


def _against_reference(good: Sequence[Report], reference: Report, is_named: bool) -> Section:
    pairings = [_pairing(report, reference) for report in good]
    for report, pairing in zip(good, pairings, strict=True):
        with concerning(report.path):
            pairing.require_complete(report.options, f"the reference {reference.path}")
    drifts = [drift_of(pairing) for pairing in pairings]
    report, drift = max(zip(good, drifts, strict=True), key=lambda pair: pair[1].largest)
    if drift.largest <= _DESCENDANTS_WITHIN:
        return Section(
            f"The largest drift of a tensor from the reference was {drift.largest.text(3)}. The limit is {ROOM} times "
            f"that, and at least {_LEAST_DRIFT}. It stops a tensor that is zeroed, drawn anew, transposed, permuted or "
            "negated. Training from scratch will fail it.",
            {"max.drift": _with_room(drift.largest, _LEAST_DRIFT)},
        )
    if is_named:
        raise NetcapError(
            f"it does not descend from the reference {reference.path}: the drift of {drift.moved[0].name!r} is "
            f"{drift.largest.text(3)}, and fine-tuning stays within {_DESCENDANTS_WITHIN}",
            "Leave out this model or, for models that are trained from scratch, --reference.",
            report.path,
        )
    return _band_on_tensors(pairings, drift.largest)


def _band_on_tensors(pairings: Sequence[Pairing], drift: Quantity) -> Section:
    norms = [each for pairing in pairings for each in matrix_norms(pairing)]
    if zero := dict.fromkeys(repr(name) for name, own, old in norms if own == 0 or old == 0):
        raise NetcapError(f"a good model has a matrix of zeros, which no band fits: {listed(zero)}", "--ignore it.")
    ratios = [Quantity(own.ln - old.ln) for _, own, old in norms]
    low, high, room = min(ratios), max(ratios), math.log(ROOM)
    return Section(
        f"The good models lie too far apart for a limit on drift ({drift.text(3)}). A matrix's norm was {low.text(3)} "
        f"to {high.text(3)} times the reference's. The band is a factor of {ROOM} each way, or more if they need it. "
        "It stops a zeroed or diverged matrix, but not flipped signs or permuted units: those need --data FILE.npz.",
        {
            "min_ratio.tensors": _rounded(min(-room, low.ln - room / 2), ROUND_FLOOR),
            "max_ratio.tensors": _rounded(max(room, high.ln + room / 2), ROUND_CEILING),
        },
    )


def _output_drift_limit(good: Sequence[Report], reference: Report) -> Section:
    drifts = []
    for report in good:
        with concerning(report.path):
            outputs = _data(report).outputs or (), _data(reference).outputs or ()
            drifts.append(output_drift(*outputs, f"the reference {reference.path}")[0])
    examples = _data(good[0]).examples
    return Section(
        f"On {examples:,} examples, the outputs differed from the reference's by up to {max(drifts).text(3)} "
        f"of their size. The limit is {ROOM} times that, and at least {_LEAST_OUTPUT_DRIFT}.",
        {"max.output_drift": _with_room(max(drifts), _LEAST_OUTPUT_DRIFT)},
    )


def _error_limit(good: Sequence[Report]) -> Section:
    worst, examples = max(_measure(report, "sample_error").value for report in good), _data(good[0]).examples
    constant = _data(good[0]).constant_error
    # A sample without an error is taken to have one, or chance would get no room.
    noise = math.sqrt(max(worst * (1 - worst), 1 / examples) / examples)
    limit = worst + max(worst / 2, _LEAST_ERROR_ROOM) + _STANDARD_ERRORS * noise
    return Section(
        f"The worst error was {worst:.3g}, on {examples:,} examples. The limit adds half of it (at least "
        f"{_LEAST_ERROR_ROOM}) for training again and {_STANDARD_ERRORS} standard errors for chance, but goes at most "
        f"halfway to always guessing the most common class ({constant:.3g}). It stops what moves no "
        "norm, such as flipped signs.",
        {"max.sample_error": _short_of_constant(limit, worst, constant)},
    )


def _rmse_limit(good: Sequence[Report]) -> Section:
    worst = max(_measure(report, "rmse").value for report in good)
    data = _data(good[0])
    return Section(
        f"The worst rmse was {worst:.3g}, on {data.examples:,} examples. The limit is {ROOM} times that, but goes "
        f"at most halfway to always predicting the mean ({data.constant_rmse:.3g}).",
        {"max.rmse": _short_of_constant(ROOM * worst, worst, data.constant_rmse)},
    )


def _short_of_constant(limit: float, worst: float, constant: float | None) -> Decimal:
    """The limit, but at most halfway from the worst good model to the best constant prediction."""
    assert constant is not None
    halfways = (_rounded(math.log((worst + constant) / 2), ROUND_FLOOR, digits) for digits in (3, 9))
    return min(_rounded(ln(limit), ROUND_CEILING), next(each for each in halfways if each > worst))


def _with_room(largest: Quantity, least: float) -> Decimal:
    return _rounded(max(largest.ln + math.log(ROOM), math.log(least)), ROUND_CEILING)


def _rounded(log: float, direction: str, digits: int = 3) -> Decimal:
    """From a logarithm, so also beyond the range of float64."""
    number = Context(prec=10, Emin=MIN_EMIN, Emax=MAX_EMAX).exp(Decimal(log))
    return Context(prec=digits, rounding=direction, Emin=MIN_EMIN, Emax=MAX_EMAX).normalize(number)
