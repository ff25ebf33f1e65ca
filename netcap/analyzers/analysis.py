"""Puts the measures and bounds of a model together into a report."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from netcap.analyzers.bounds.rules import bounds, properties, without_bounds
from netcap.analyzers.flow import Flow
from netcap.analyzers.identity import identity_of
from netcap.analyzers.measures import ALWAYS, Measure, chosen
from netcap.analyzers.measures.entry import NEEDS_GRAPH
from netcap.analyzers.measures.slopes import unfit_for_limits
from netcap.analyzers.subject import Origin, Subject
from netcap.analyzers.survey import LayerSurvey
from netcap.data.input_range import why_inputs_exceed
from netcap.errors import Undefined
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Model
from netcap.graph.walk import Progress, no_progress, part_of
from netcap.layering.layers import Layering
from netcap.options import NO_GRAPH, Options
from netcap.quantity import Quantity
from netcap.report import BOUNDS, DRAWN_LAYERS, Bound, LayerReport, NetworkSummary, Report

if TYPE_CHECKING:
    from netcap.predictions.evaluation import Question

Measures = dict[str, Quantity | None]

_NO_PATH = "phi is 0: no path of nonzero weights joins an input to an output, so the outputs are constant."
_AS_STORED = (
    "No graph was read, so there is no mu, gamma, phi or bound. A matrix is a stored tensor of floats "
    "with two or more axes longer than 1, with its first axis as rows. Nothing is folded into it."
)


def new_subject(
    model: Model | None,
    options: Options,
    init: Model | None = None,
    origin: Origin | None = None,
    questions: Collection[Question] | None = None,
) -> Subject:
    """A subject for the measures that the options choose. `questions` replaces what those ask of the data."""
    entries = chosen(options)

    def flows(subject: Subject) -> list[Flow]:
        return [entry.flow(subject) for entry in entries if entry.flow and not entry.why_undefined(subject)]

    return Subject(model, options, init, origin, flows, questions or set(_questions(entries, options)))


def analyze_model(path: str, model: Model, options: Options) -> Report:
    return report_on(path, new_subject(model, options))


@np.errstate(all="ignore")
def report_on(path: str, subject: Subject, progress: Progress | None = None) -> Report:
    options, progress = subject.options, progress or no_progress
    entries = chosen(options)
    if options.outputs_only:
        entries = [entry for entry in entries if "matrices" not in entry.rests_on or entry.key in options.measures]
    # Faults in the graph and in the data are found before any slow work.
    layering = subject.layering if options.has_graph else None
    sample = subject.sample if options.data is not None or options.uses_probes else None
    # Reading the stored tensors is all the work of a report without a graph and without slow measures.
    reading = 1 / (1 + options.has_graph + sum(entry.slow for entry in entries)) if options.sketches_tensors else 0
    hashing = reading / 4 if options.compares_settings else 0
    subject.progress = part_of(progress, 0, reading - hashing)
    tensors = subject.tensors if options.sketches_tensors else None
    measures, undefined = _measures(subject, entries, part_of(progress, reading - hashing, 1 - hashing))
    # Without labels no measure has run the examples, but their scores must still be checked.
    data = subject.data_summary if sample else None
    report = _with_graph(path, subject, measures) if layering else _without_graph(path, subject, measures)
    nulls = [f"{key} is null: {reason}." for key, reason in undefined.items() if key not in ALWAYS]
    subject.progress = part_of(progress, 1 - hashing, 1)
    settings = tuple(subject.stored.read_settings(subject.progress)) if options.compares_settings else None
    subject.require_unchanged()
    return replace(
        report,
        notes=(*report.notes, *(note for note in subject.notes if note not in report.notes), *nulls),
        warnings=(*report.warnings, *subject.warnings),
        undefined=undefined,
        data=data,
        misreading=subject.evaluation.misreading if sample else None,
        box_identity=subject.box_identity,
        files=frozenset(os.path.realpath(file.path) for file in subject.files),
        tensors=tensors,
        settings=settings,
    )


def _questions(entries: list[Measure], options: Options) -> Iterator[Question]:
    """What the one pass over the data must find out."""
    yield from (entry.targets for entry in entries if entry.targets)
    if any(entry.key.endswith("margin") for entry in entries):
        yield "margins"
    if options.sketches_outputs:
        yield "sketches"


def _with_graph(path: str, subject: Subject, measures: Measures) -> Report:
    model, options, layering, survey = subject.model, subject.options, subject.layering, subject.survey
    outputs = sum(node.size for node in layering.graph.outputs)
    exceeded = why_inputs_exceed(model.graph, options, None if options.data is None else subject.sample.inputs)
    box_warning = exceeded and f"No bound applies, because {exceeded}."
    warnings = (_NO_PATH,) if measures["phi"] == Quantity(-math.inf) else ()
    initial = subject.init.graph.parameters() if subject.init else None
    report = Report(
        path=path,
        format=model.format,
        options=options,
        input_shapes={port.name: port.node.shape for port in model.graph.input_ports if port.node},
        network=NetworkSummary(
            model.graph_source, layering.graph.input_units, outputs, layering.depth, layering.layered, survey.has_bias
        ),
        measures=measures,
        layers=tuple(map(_layer_report, survey.layers)),
        bounds=bounds(survey),
        properties=properties(options.p, options.q, layering.depth),
        notes=(*model.all_notes, *warnings, *_notes(subject, outputs), *filter(None, [box_warning])),
        assumption=model.assumption,
        warnings=(*model.warnings, *warnings),
        input_box_warning=box_warning,
        layer_sources=_layer_sources(layering),
        unfit_for_limits=unfit_for_limits(subject),
        passed_inputs=model.passed_inputs,
        init_identity=None if initial is None else identity_of(each.tensor for each in initial),
        matrices=sum(isinstance(node.operation, Convolution) for node in model.graph.nodes),
    )
    return without_bounds(report, exceeded)


def _without_graph(path: str, subject: Subject, measures: Measures) -> Report:
    initial = subject.initial_stored.entries if subject.options.init is not None else None
    return Report(
        path=path,
        format=subject.stored.format,
        options=subject.options,
        input_shapes={},
        network=NetworkSummary(NO_GRAPH),
        measures=measures,
        layers=(),
        bounds=dict.fromkeys(BOUNDS, Bound(NEEDS_GRAPH)),
        properties={},
        notes=(_AS_STORED,) if subject.options.sketches_tensors else (),
        init_identity=None if initial is None else identity_of(each.tensor for each in initial if each.is_matrix),
        matrices=sum(tensor.is_matrix for tensor in subject.tensors) if subject.options.sketches_tensors else 0,
    )


def _measures(subject: Subject, entries: list[Measure], progress: Progress) -> tuple[Measures, dict[str, str]]:
    """Each chosen measure, and the reason for each that is null."""
    values: Measures = {}
    undefined = {}
    # The walk over the weights is the first part of the work, and each slow measure another.
    done, parts = 0, 1 + sum(entry.slow for entry in entries)
    for entry in entries:
        done += entry.slow
        subject.progress = part_of(progress, done / parts, (done + 1) / parts)
        try:
            values[entry.key] = Quantity(entry(subject))
        except Undefined as reason:
            values[entry.key], undefined[entry.key] = None, str(reason)
    return values, undefined


def _layer_report(each: LayerSurvey) -> LayerReport:
    layer = each.layer
    norms = Quantity(each.norm), Quantity(each.norm_with_bias), Quantity(each.l2_norm)
    return LayerReport(layer.node.name, layer.kind, layer.level, layer.node.size, *norms)


def _layer_sources(layering: Layering) -> tuple[tuple[int, ...], ...]:
    places = {layer.node: place for place, layer in enumerate(layering.computed[:DRAWN_LAYERS])}
    return tuple(tuple(sorted({places.get(source, -1) for source in layering.segment(node)[0]})) for node in places)


def _notes(subject: Subject, outputs: int) -> Iterator[str]:
    options = subject.options
    shapes = " and ".join(str(list(node.shape)) for node in subject.model.graph.inputs)
    yield f"The numbers are for one example, with the input shape {shapes}."
    if not subject.layering.layered:
        yield "The network has skips, so gamma counts a unit of norm 1 for each value at each depth that it skips."
    default = "" if options.input_bound or options.input_norm else " (the default; --input-bound changes it)"
    norm = f", and have a dual norm of at most {options.input_norm:g}" if options.input_norm else ""
    bound = options.largest_input
    yield f"The bounds assume that inputs lie in [-{bound:g}, {bound:g}]{default}{norm}."
    if outputs > 1:
        yield "Each bound is for one output, the worst."
