"""Holds each of several reports against the first, for `compare`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from netcap.comparison.outputs import compare_outputs
from netcap.comparison.reports import Comparison
from netcap.comparison.result import ComparedReport
from netcap.errors import NetcapError
from netcap.quantity import Quantity
from netcap.report import Report


def against_first(outcomes: Iterable[Report | NetcapError]) -> Iterator[ComparedReport | NetcapError]:
    first = None
    for outcome in outcomes:
        first = first or outcome
        if isinstance(outcome, NetcapError):
            yield outcome
        elif isinstance(first, NetcapError):
            yield ComparedReport(**vars(outcome), ratios=dict.fromkeys(outcome.measures))
        else:
            yield _compared(Comparison(outcome, first, first.path))


def _compared(comparison: Comparison) -> ComparedReport:
    report, first = comparison.own, comparison.old
    notes, drifts = list(report.notes), comparison.tensors.drift.quantities
    if list(report.input_shapes.values()) != list(first.input_shapes.values()):
        notes.append("The input shape differs from the first model's, and the measures depend on it.")
    if (report.data_identity, report.init_identity) != (first.data_identity, first.init_identity):
        notes.append("The data or --init differs from what the first model was measured with.")
    if comparison.layer_difference:
        notes.append("The layers differ from the first model's; only those of equal level, order and size are matched.")
    if "path_distance" in report.measures and report.options.has_graph:
        drifts["path_distance"] = report.measures["path_distance"]
    if report.data and first.data:
        drifts |= {"output_drift": None, "disagreement": None}
        try:
            outputs = compare_outputs(report.data, first.data, first.path)
            drifts["disagreement"] = outputs.disagreement
            drifts["output_drift"] = outputs.drift
        except NetcapError as error:
            notes.append(f"output_drift is null: {error.cause}.")
    return ComparedReport(
        **vars(replace(report, notes=tuple(notes))),
        ratios={name: _ratio(own, first.measures.get(name)) for name, own in report.measures.items()},
        moved=comparison.moved_layers,
        drift=comparison.tensors.drift,
        unmatched=comparison.tensors.unmatched,
        changes=comparison.changes,
        drifts=drifts,
    )


def _ratio(own: Quantity | None, first: Quantity | None) -> Quantity | None:
    """A ratio to 0 is null, even that of 0."""
    return own.ratio_to(first) if own and first and first != 0 else None
