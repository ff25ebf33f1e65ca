"""Brackets a network's Lipschitz constant between a slope that was seen and a bound that is proved."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from netcap.analyzers.analysis import new_subject, report_on
from netcap.analyzers.bounds.rules import without_bounds
from netcap.analyzers.measures.slopes import input_boxes, only_input, slopes_everywhere, slopes_on_box
from netcap.analyzers.subject import Subject
from netcap.data.input_range import why_inputs_exceed
from netcap.data.sample import read_inputs
from netcap.engine import threads
from netcap.errors import NetcapError
from netcap.graph.nodes import Graph, Model, Port
from netcap.graph.paths import why_no_proof
from netcap.graph.walk import Progress, part_of
from netcap.lipschitz_bounds.lower.function import VectorFunction
from netcap.lipschitz_bounds.lower.region import Region
from netcap.lipschitz_bounds.lower.search import NORMS, steepest_points
from netcap.lipschitz_bounds.lower.witness import Witness, witness_near
from netcap.lipschitz_bounds.result import Bracket, SlopeReport
from netcap.lipschitz_bounds.upper.compose import ProvedSlope
from netcap.options import Options, Shape
from netcap.quantity import Quantity, ln
from netcap.weights.tensors import Array

# A witness's slope is computed in float64, so where the bound has no slack it can come out this much above it.
_ROUNDING = 1e-6


@np.errstate(all="ignore")
def bracket_slopes(
    path: str, model: Model, options: Options, progress: Progress, describe: Callable[[str], None]
) -> SlopeReport:
    if reason := why_no_proof(model.graph):
        raise NetcapError(reason, "`netcap analyze` gives the measures that are defined for such a network.")
    port = only_input(model.graph, "this command")
    examples = None if options.data is None else read_inputs(options.data, model.graph)[0]
    # The examples are only starts for the search, and need no labels.
    subject = new_subject(model, replace(options, data=None, measures=("lipschitz_2",)))
    subject.describe = describe
    whole = port.dtype.startswith(("int", "uint", "bool"))
    region, proofs_share = _region(subject, port, whole), 0.9 if options.has("box") else 0.5
    report = report_on(path, subject, part_of(progress, 0.0, proofs_share))
    if examples is not None:
        report = without_bounds(report, why_inputs_exceed(model.graph, options, [examples]))

    on_box = subject.shared(slopes_on_box) if options.has("box") else None
    uppers, points = (on_box.upper, on_box.points) if on_box else (slopes_everywhere(subject), {})
    function, stages = VectorFunction(subject.layering.graph), on_box.stages if on_box else ()
    # The bound on a box has searched already. If that closed the bracket, nothing much steeper is left to find.
    if not stages or stages[-1].is_wide:
        points = steepest_points(function, region, uppers, part_of(progress, proofs_share, 0.97), points, 0, examples)
    found = threads.each(lambda name: witness_near(function, NORMS[name], points[name], region, whole), list(NORMS))
    witnesses = dict(zip(NORMS, found, strict=True))
    boxes = (stages[-1].boxes if stages else 0) if on_box else None
    slopes = {name: _bracket(uppers[name], witnesses[name], function.input.shape, boxes) for name in NORMS}
    model.require_unchanged()

    cautions = tuple(_cautions(model, port, slopes, witnesses, whole))
    notes = tuple(_notes(model.graph, region, options.has("box"), examples))
    warnings = (*report.warnings, *cautions)
    report = replace(report, notes=(*report.notes, *notes, *cautions), warnings=warnings)
    assumptions = tuple(note for note in (*model.notes, *subject.notes, *notes) if note not in warnings)
    return SlopeReport(report, slopes, assumptions, stages)


def _bracket(proved: ProvedSlope, witness: Witness, shape: Shape, boxes: int | None) -> Bracket:
    lower, upper = Quantity(ln(witness.slope)), Quantity(proved.ln)
    if lower.ln > upper.ln + _ROUNDING:
        raise ArithmeticError(f"the slope {lower} was seen, above the bound {upper}")
    return Bracket(upper, min(lower, upper), proved.method, witness.pair.reshape(2, *shape), boxes)


def _region(subject: Subject, port: Port, whole: bool) -> Region:
    """--box, or else the part of [-B, B] that the input's type can reach."""
    if subject.options.has("box"):
        boxes = subject.shared(input_boxes)
        return Region(boxes.lower, boxes.upper)
    low, high = -subject.options.largest_input, subject.options.largest_input
    if whole:
        least, largest = (0, 1) if port.dtype == "bool" else (np.iinfo(port.dtype).min, np.iinfo(port.dtype).max)
        low, high = max(low, least), min(high, largest)
    return Region(*(np.full((1, subject.model.graph.input_units), float(end)) for end in (low, high)))


def _notes(graph: Graph, region: Region, has_box: bool, examples: Array | None) -> Iterator[str]:
    yield f"The slopes are for all outputs together, and the input shape {list(graph.inputs[0].shape)}."
    low, high = region.boxes
    inside = "the box" if has_box else f"[{low[0, 0]:g}, {high[0, 0]:g}]"
    if not has_box:
        yield f"The upper slopes hold for all inputs. The lower ones were seen in {inside}; --input-bound changes that."
    if len(graph.outputs) < len(graph.output_ports):
        yield "A tensor that the file gives as several outputs counts each time in the slopes."
    if examples is not None:
        rows = examples.reshape(len(examples), -1)
        if (rows.min(0) < low.min(0)).any() or (rows.max(0) > high.max(0)).any():
            yield f"Examples that the search starts from are clipped to {inside}."


def _cautions(
    model: Model, port: Port, slopes: Mapping[str, Bracket], witnesses: Mapping[str, Witness], whole: bool
) -> Iterator[str]:
    if model.cut_off:
        yield "These slopes are not for the file's own output, but for the scores before the head that was cut off."
    if port.dtype in ("float16", "bfloat16"):
        yield f"The file computes in {port.dtype}, which can be too coarse for the witnesses: check them in float64."
    for name, bracket in slopes.items():
        if bracket.ratio is None:
            yield (
                f"No l{name} slope was seen: wherever the search went, the outputs are constant or too large to "
                "show a change in float64. Try other inputs, with --input-bound, --box or --data."
            )
        elif witnesses[name].needs_float64:
            why = "holds fractions, which the model's input cannot take" if whole else "is too fine for float32"
            yield f"The l{name} witness {why}: check it on the network in float64."
