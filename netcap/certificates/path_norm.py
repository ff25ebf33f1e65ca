"""The method `path_norm`: a margin bound, from the Rademacher complexity of networks with this path norm."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from netcap.analyzers.bounds.rules import log_class_count, path_norm_flow, why_not
from netcap.certificates.problem import Problem
from netcap.certificates.result import Certificate
from netcap.data.archive import label_of
from netcap.engine.logs import log_abs
from netcap.errors import NetcapError

# Past these scales the complexity term exceeds 1, or the confidence term only grows, for any sample that fits a file.
_SCALES = range(-160, 81)
_USE_CELL = "--method cell has no such condition."


def objection(problem: Problem) -> NetcapError | None:
    """Why the method does not apply, if it does not."""
    graph, options = problem.on_data.model.graph, problem.on_data.options
    if graph.data_nodes:
        return NetcapError("the path norm does not cover values that the model fills in or looks up", _USE_CELL)
    if reason := why_not("path_norm", problem.bounded.survey):
        return NetcapError(f"the bound path_norm does not apply: {reason}", _USE_CELL)
    reach = max((float(end) for x in problem.on_data.sample.inputs for end in (x.min(), x.max())), key=abs)
    if abs(reach) > options.largest_input:
        return NetcapError(
            f"x reaches {reach!r}, outside the input box [-{options.largest_input:g}, {options.largest_input:g}]",
            "Give --input-bound B for a box that holds every possible input. B must not be taken from the data.",
            None if options.data is None else label_of(options.data),
        )
    return None


def certificate(problem: Problem) -> Certificate:
    bounded, margins, examples = problem.bounded, problem.margins, problem.examples
    outputs, box = bounded.model.graph.outputs[0].size, bounded.options.largest_input
    log_functions = math.log(outputs) + log_class_count(bounded.layering)
    complexity = (2 if outputs == 1 else 4) * math.sqrt(2 * log_functions / examples)
    log_phi = bounded.survey.at_outputs[path_norm_flow(bounded.options)].total
    # The ramp is 1 for every margin that is not positive.
    relative = np.exp(log_abs(margins[margins > 0]) - log_phi)

    def at(j: int) -> Certificate:
        t, weight = 2 ** (j / 4), 2 / (3 * (abs(j) + 1) * (abs(j) + 2))
        margin_loss = float(problem.errors + np.maximum(1 - t * relative, 0).sum()) / examples
        confidence = math.sqrt(-(problem.log_delta + math.log(weight)) / (2 * examples))
        return replace(problem.certificate("path_norm", margin_loss, t * complexity, confidence), j=j)

    candidates = [at(j) for j in _SCALES]
    best = min(candidates, key=lambda each: each.error_bound)
    assumption = (
        f"Every possible input lies in [-{box:g}, {box:g}] (--input-bound). Neither that box, nor the architecture, "
        "nor any preparation of the inputs outside the model was chosen with these examples."
    )
    needed = min(filter(None, map(_examples_needed, candidates)), default=None) if best.vacuous else None
    return replace(best, examples_needed=needed, assumptions=(assumption,))


def _examples_needed(each: Certificate) -> int | None:
    """With the same margins. The other two terms fall like 1/√m."""
    room = each.constant_error - each.margin_loss
    return math.floor(each.samples * ((each.complexity + each.confidence) / room) ** 2) + 1 if room > 0 else None
