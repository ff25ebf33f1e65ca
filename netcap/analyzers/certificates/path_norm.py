"""A bound on a classifier's true error, from its margins on the training sample and the bound `path_norm`."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from netcap.analyzers.analysis import make_report
from netcap.analyzers.bounds.rules import log_class_count, why_not
from netcap.analyzers.samples import Sample, read_sample
from netcap.analyzers.survey import survey_norms
from netcap.engine.logs import log_abs
from netcap.errors import NetcapError, refuse_assumption
from netcap.graph.nodes import Graph, Model
from netcap.graph.walk import Progress, run
from netcap.layering.layers import find_layers
from netcap.options import Options
from netcap.report import Certificate, Report
from netcap.weights.tensors import Array

_BATCH_ENTRIES = 2**20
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
    graph = model.graph
    if len(graph.inputs) > 1 or len(graph.outputs) > 1:
        raise NetcapError(
            "a certificate needs one input and one tensor of scores", "Export the classifier without the others."
        )
    outputs = graph.outputs[0].size
    sample = read_sample(data, graph.inputs[0].shape, outputs, options.box)
    examples = len(sample.y)
    survey = survey_norms(find_layers(graph), replace(options, samples=examples))
    if reason := why_not("path_norm", survey):
        raise NetcapError(
            f"a certificate rests on the bound path_norm, which does not apply: {reason}",
            "`netcap analyze` gives the bounds that do.",
        )
    margins = _margins(graph, sample, progress)
    log_functions = math.log(outputs) + log_class_count(survey.layering)
    complexity = (2 if outputs == 1 else 4) * math.sqrt(2 * log_functions / examples)
    constant_error = 1 - int(np.bincount(sample.y).max()) / examples
    certificate = _best_scale(margins, survey.path_norm_phi.total, complexity, delta, constant_error)
    report = make_report(path, model, survey)
    return replace(report, certificate=certificate, notes=(*report.notes, *_NOTES))


def _margins(graph: Graph, sample: Sample, progress: Progress | None) -> Array:
    step = max(1, _BATCH_ENTRIES // max(node.size for node in graph.nodes))
    margins = np.empty(len(sample.y))
    for first in range(0, len(margins), step):
        labels = sample.y[first : first + step]
        scores = run(graph, [sample.x[first : first + step]])[0].reshape(len(labels), -1)
        if not np.isfinite(scores).all():
            raise NetcapError("the scores leave the range of float64", "Scale the weights down.")
        if scores.shape[1] == 1:
            margins[first : first + step] = scores[:, 0] * (2 * labels - 1)
        else:
            own = np.arange(scores.shape[1]) == labels[:, None]
            margins[first : first + step] = scores[own] - np.where(own, -np.inf, scores).max(axis=1)
        if progress:
            progress((first + len(labels)) / len(margins))
    return margins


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
