"""A bound on a classifier's true error, from its margins on the training sample and the bound `path_norm`."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from netcap.analyzers.analysis import report_on
from netcap.analyzers.bounds.rules import log_class_count, path_norm_flow, why_not
from netcap.analyzers.subject import Subject
from netcap.engine.logs import log_abs
from netcap.errors import NetcapError, refuse_assumption
from netcap.graph.nodes import Model
from netcap.graph.walk import Progress
from netcap.options import Options
from netcap.report import Certificate, Report
from netcap.weights.tensors import Array

# Past these scales the complexity term exceeds 1, or the confidence term only grows, for any sample that fits a file.
_SCALES = range(-160, 81)
_NOTES = (
    "The certificate assumes that the examples are independent draws from the distribution of future inputs, "
    "and that neither the architecture nor the input box was chosen with them.",
    "The network is run in float64. It predicts the class of the largest score, or the sign of a single score; "
    "a tie counts as an error.",
)


def certify_model(
    path: str, model: Model, options: Options, data: Path, delta: float, progress: Progress | None = None
) -> Report:
    if not 0 < delta < 1:
        raise NetcapError(f"delta must lie between 0 and 1, not {delta}", "Give one like --delta 0.05.")
    refuse_assumption(model.assumption, "a certificate")
    subject = Subject(model, replace(options, data=str(data)))
    sample = subject.sample
    if sample.labels is None:
        raise NetcapError("a certificate needs the labels y", "Save them with the examples.", str(data))
    reach = max((float(end) for x in sample.inputs for end in (x.min(), x.max())), key=abs)
    if abs(reach) > options.box:
        raise NetcapError(
            f"x reaches {reach!r}, outside the input box [-{options.box:g}, {options.box:g}]",
            "Give --input-bound B for a box that holds every possible input. B must not be taken from the data.",
            str(data),
        )
    if model.graph.rounds:
        raise NetcapError("a certificate is for a network that does not round", "Certify the float model.")
    examples, outputs = len(sample), model.graph.outputs[0].size
    bounded = Subject(model, replace(options, samples=examples, data=None))
    if reason := why_not("path_norm", bounded.survey):
        raise NetcapError(
            f"a certificate rests on the bound path_norm, which does not apply: {reason}",
            "`netcap analyze` gives the bounds that do.",
        )
    subject.progress = progress or subject.progress
    log_functions = math.log(outputs) + log_class_count(subject.layering)
    complexity = (2 if outputs == 1 else 4) * math.sqrt(2 * log_functions / examples)
    constant_error = 1 - int(np.bincount(sample.labels).max()) / examples
    log_phi = bounded.survey.at_outputs[path_norm_flow(options)].total
    certificate = _best_scale(subject.margins, log_phi, complexity, delta, constant_error)
    report = report_on(path, bounded)
    return replace(report, certificate=certificate, notes=(*report.notes, *_NOTES))


def _best_scale(margins: Array, log_phi: float, complexity: float, delta: float, constant_error: float) -> Certificate:
    # The ramp is 1 for every margin that is not positive.
    relative = np.exp(log_abs(margins[margins > 0]) - log_phi)
    wrong = len(margins) - len(relative)

    def at(j: int) -> Certificate:
        t, weight = 2 ** (j / 4), 2 / (3 * (abs(j) + 1) * (abs(j) + 2))
        return Certificate(
            margin_loss=float(wrong + np.maximum(1 - t * relative, 0).sum()) / len(margins),
            complexity=t * complexity,
            confidence=math.sqrt(-(math.log(delta) + math.log(weight)) / (2 * len(margins))),
            sample_error=wrong / len(margins),
            constant_error=constant_error,
            samples=len(margins),
            delta=delta,
            j=j,
        )

    return min(map(at, _SCALES), key=lambda certificate: certificate.error_bound)
