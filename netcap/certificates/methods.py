"""Chooses among the methods, and puts the certificate into a report."""

from __future__ import annotations

from dataclasses import replace

from netcap.analyzers.analysis import new_subject, report_on
from netcap.analyzers.bounds.rules import without_bounds
from netcap.analyzers.subject import Subject
from netcap.certificates import held_out, path_norm
from netcap.certificates.cell import method as cell
from netcap.certificates.faithful import require_provable, require_same_on_sample
from netcap.certificates.problem import Problem
from netcap.certificates.result import Certificate, CertifiedReport
from netcap.data.input_range import why_inputs_exceed
from netcap.errors import NetcapError, refuse_assumption
from netcap.graph.walk import Progress, part_of
from netcap.predictions.predictors import require_scores_decide

_OBJECTIONS = {"cell": cell.objection, "path_norm": path_norm.objection}
_CERTIFICATES = {"cell": cell.certificate, "path_norm": path_norm.certificate, "held_out": held_out.certificate}
_ASSUMPTIONS = (
    "The examples are independent draws from the distribution of future inputs.",
    "The network predicts its label output, or else the class of the largest score, or the sign of a single score. "
    "A tie counts as an error.",
)
_AS_READ = (
    "The bound is proved for the network as read, in exact arithmetic. On the sample, each example that the model "
    "itself gets wrong counts against it; on other inputs, rounding or overflow may decide otherwise."
)


def certify_model(
    path: str, on_data: Subject, methods: tuple[str, ...], delta: float, progress: Progress
) -> CertifiedReport:
    """The report with the lowest certificate of these methods. Each takes its share of delta, even if ruled out."""
    model, is_proof = on_data.model_if_any, "held_out" not in methods
    refuse_assumption(model.assumption if model else None, "a certificate")
    if is_proof:
        require_provable(model)
    on_data.progress = part_of(progress, 0, 0.2) if "cell" in methods else progress
    if on_data.sample.targets is None:
        raise NetcapError("a certificate needs the labels y", "Save them with the examples.", on_data.sample.label)
    if is_proof:
        require_scores_decide(on_data.model)
    bounded = new_subject(model, replace(on_data.options, samples=len(on_data.sample), data=None), None, on_data.origin)
    report = report_on(path, bounded)
    if model:
        report = without_bounds(report, why_inputs_exceed(model.graph, on_data.options, on_data.sample.inputs))
    assert on_data.evaluation.labels is not None
    if is_proof:
        require_same_on_sample(on_data)
    problem = Problem(on_data, bounded, on_data.evaluation.labels, delta, len(methods), progress)

    objections = {name: _OBJECTIONS[name](problem) if is_proof else None for name in methods}
    results = {name: _CERTIFICATES[name](problem) for name in methods if not objections[name]}
    if not results:
        raise next(filter(None, objections.values()))
    best = min(results.values(), key=lambda result: result.error_bound)
    others = [_about(name, objections[name] or results[name]) for name in methods if name != best.method]
    notes = (*on_data.notes, *_ASSUMPTIONS, *([_AS_READ] if is_proof else []), *best.assumptions, *others)
    on_data.require_unchanged()
    warnings = (*report.warnings, *on_data.warnings)
    report = replace(report, notes=(*report.notes, *notes), warnings=warnings, data=on_data.data_summary)
    report = replace(report, misreading=on_data.evaluation.misreading)
    assumptions = (*(model.all_notes if model else ()), *notes)
    return CertifiedReport(**vars(report), certificate=replace(best, assumptions=assumptions))


def _about(name: str, outcome: NetcapError | Certificate) -> str:
    if isinstance(outcome, NetcapError):
        return f"Half of delta went to the method {name}, which is ruled out: {outcome.cause}."
    return f"Half of delta went to the method {name}, which gives about {outcome.error_bound:.2f}."
