"""Puts the measures and bounds of a model together into a report."""

from __future__ import annotations

import numpy as np

from netcap.analyzers.bounds.rules import bounds, properties
from netcap.analyzers.measures import measures
from netcap.analyzers.survey import NormSurvey, survey_norms
from netcap.graph.nodes import Model
from netcap.graph.walk import Progress
from netcap.layering.layers import find_layers
from netcap.options import Options
from netcap.quantity import Quantity
from netcap.report import LayerReport, NetworkSummary, Report


def analyze_model(path: str, model: Model, options: Options, progress: Progress | None = None) -> Report:
    return make_report(path, model, survey_norms(find_layers(model.graph), options, progress))


@np.errstate(all="ignore")
def make_report(path: str, model: Model, survey: NormSurvey) -> Report:
    model.require_unchanged()
    layering, options = survey.layering, survey.options
    outputs = sum(node.size for node in layering.graph.outputs)
    return Report(
        path=path,
        format=model.format,
        options=options,
        input_shapes={port.name: port.node.shape for port in model.graph.input_ports if port.node},
        network=NetworkSummary(
            model.graph_source, layering.graph.input_units, outputs, layering.depth, layering.layered, survey.has_bias
        ),
        measures=measures(survey),
        layers=tuple(
            LayerReport(
                each.layer.node.name,
                each.layer.kind,
                each.layer.level,
                each.layer.node.size,
                Quantity(each.norm),
                Quantity(each.norm_with_bias),
            )
            for each in survey.layers
        ),
        bounds=bounds(survey),
        properties=properties(options.p, options.q, layering.depth),
        notes=(*model.all_notes, *_notes(survey, outputs)),
        assumption=model.assumption,
    )


def _notes(survey: NormSurvey, outputs: int) -> list[str]:
    shapes = " and ".join(str(list(node.shape)) for node in survey.layering.graph.inputs)
    options, notes = survey.options, [f"The numbers are for one example, with the input shape {shapes}."]
    if not survey.layering.layered:
        notes.append("Edges or outputs skip levels, so gamma counts the units that carry values across a level.")
    default = "" if options.input_bound or options.input_norm else " (the default; --input-bound changes it)"
    norm = f", and have a dual norm of at most {options.input_norm:g}" if options.input_norm else ""
    notes.append(f"The bounds assume that inputs lie in [-{options.box:g}, {options.box:g}]{default}{norm}.")
    if outputs > 1:
        notes.append("Each bound is for one output, the worst.")
    return notes
