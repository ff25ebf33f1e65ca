"""Chooses among the methods, and puts the certificate into a report."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from netcap.analyzers.analysis import report_on
from netcap.analyzers.certificates import held_out, path_norm
from netcap.analyzers.certificates.cell import method as cell
from netcap.analyzers.certificates.problem import Problem
from netcap.analyzers.subject import Subject
from netcap.data.archive import label_of
from netcap.errors import NetcapError, refuse_assumption
from netcap.graph.nodes import Model
from netcap.graph.walk import Progress, part_of
from netcap.options import Options
from netcap.report import Certificate, Report


class _Method(NamedTuple):
    objection: Callable[[Problem], NetcapError | None]
    certificate: Callable[[Problem], Certificate]


_METHODS = {
    "cell": _Method(cell.objection, cell.certificate),
    "path_norm": _Method(path_norm.objection, path_norm.certificate),
    "held_out": _Method(lambda problem: None, held_out.certificate),
}
_ASSUMPTIONS = (
    "The examples are independent draws from the distribution of future inputs.",
    "The network predicts the class of the largest score, or the sign of a single score, and a tie counts as an error. "
    "The certificate is for exact arithmetic: a run in float32 may decide a near tie otherwise.",
)


def certify_model(
    path: str, model: Model, options: Options, methods: tuple[str, ...], delta: float, progress: Progress
) -> Report:
    """With the lowest certificate of these methods. One that does not apply still takes its share of delta."""
    refuse_assumption(model.assumption, "a certificate")
    on_data = Subject(model, options)
    on_data.progress = part_of(progress, 0, 0.2) if "cell" in methods else progress
    labels = on_data.sample.labels
    if labels is None:
        data = None if options.data is None else label_of(options.data)
        raise NetcapError("a certificate needs the labels y", "Save them with the examples.", data)
    bounded = Subject(model, replace(options, samples=len(labels), data=None))
    report = report_on(path, bounded)
    problem = Problem(on_data, bounded, labels, delta, len(methods), progress)

    objections = {name: _METHODS[name].objection(problem) for name in methods}
    results = {name: _METHODS[name].certificate(problem) for name in methods if not objections[name]}
    if not results:
        raise next(filter(None, objections.values()))
    best = min(results.values(), key=lambda result: result.error_bound)
    others = [_about(name, objections[name] or results[name]) for name in methods if name != best.method]
    notes = (*on_data.notes, *_ASSUMPTIONS, *best.assumptions, *others)
    certificate = replace(best, assumptions=(*model.all_notes, *notes))
    return replace(report, certificate=certificate, notes=(*report.notes, *notes))


def _about(name: str, outcome: NetcapError | Certificate) -> str:
    if isinstance(outcome, NetcapError):
        return f"Half of delta went to the method {name}, which is ruled out: {outcome.cause}."
    return f"Half of delta went to the method {name}, which gives about {outcome.error_bound:.2f}."
