"""Brackets a network's Lipschitz constant between a slope that was seen and a bound that is proved."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from netcap.analyzers.analysis import report_on
from netcap.analyzers.measures import ENTRIES
from netcap.analyzers.measures.slopes import proved_slope
from netcap.analyzers.sensitivity.lower.function import VectorFunction
from netcap.analyzers.sensitivity.lower.region import Region
from netcap.analyzers.sensitivity.lower.search import NORMS, steepest_points
from netcap.analyzers.sensitivity.lower.witness import Witness, witness_near
from netcap.analyzers.sensitivity.upper.compose import ProvedSlope, with_margin
from netcap.analyzers.subject import Subject
from netcap.data.sample import read_inputs
from netcap.engine import threads
from netcap.errors import NetcapError, listed
from netcap.graph.nodes import Graph, Model, Port
from netcap.graph.on_data import DataOperation
from netcap.graph.primitives import Input
from netcap.graph.walk import Progress, part_of
from netcap.options import Options, Shape
from netcap.quantity import Quantity, ln, quantity_json
from netcap.report import Json, Report
from netcap.weights.tensors import Array

# A witness's slope is computed in float64, so where the bound has no slack it can come out this much above it.
_ROUNDING = 1e-6
_ONLY_THE_BOUND = "`netcap analyze --measure lipschitz_2` gives the upper bound alone."


@dataclass(frozen=True)
class Bracket:
    """The Lipschitz constant in one norm lies between `lower` and `upper`."""

    upper: Quantity
    lower: Quantity
    # How `upper` was proved.
    method: str
    # The two inputs between which the slope is `lower`, of shape (2, *the input's shape).
    witness: Array = field(repr=False, compare=False)

    @property
    def ratio(self) -> Quantity | None:
        """None if no slope was seen, though there may be one."""
        return self.upper.ratio_to(self.lower)

    def to_dict(self) -> Json:
        quantities = {"upper": self.upper, "lower": self.lower, "ratio": self.ratio}
        return {name: quantity_json(each) for name, each in quantities.items()} | {"method": self.method}


@dataclass(frozen=True)
class SlopeReport:
    report: Report
    # Under "2" and "inf".
    slopes: Mapping[str, Bracket]
    # Those of the report's notes that concern the slopes, other than its warnings.
    assumptions: tuple[str, ...]

    def to_dict(self) -> Json:
        return self.report.to_dict() | {"slopes": {name: each.to_dict() for name, each in self.slopes.items()}}


@np.errstate(all="ignore")
def bracket_slopes(path: str, model: Model, options: Options, progress: Progress) -> SlopeReport:
    port = _only_input(model.graph)
    examples = None if options.data is None else read_inputs(options.data, model.graph)[0]
    # The examples are only starts for the search, and need no labels.
    subject = Subject(model, replace(options, data=None, measures=("lipschitz_2",)))
    report = report_on(path, subject, part_of(progress, 0.0, 0.5))
    function = VectorFunction(subject.layering.graph)
    # A quantized input is measured in the real values that it stands for.
    whole = port.dtype.startswith(("int", "uint", "bool")) and not model.graph.rounds
    box = _box(port.dtype, options.box) if whole else (-options.box, options.box)

    uppers = _upper_bounds(subject)
    region = Region(*(np.full((1, function.input.size), end) for end in box))
    proved = {name: ProvedSlope(upper.ln, method) for name, (upper, method) in uppers.items()}
    points = steepest_points(function, region, proved, part_of(progress, 0.5, 0.95), {}, 0, examples)
    found = threads.each(lambda name: witness_near(function, NORMS[name], points[name], region, whole), list(NORMS))
    witnesses = dict(zip(NORMS, found, strict=True))
    slopes = {name: _bracket(*uppers[name], witnesses[name], function.input.shape) for name in NORMS}
    model.require_unchanged()

    cautions = tuple(_cautions(model, slopes, witnesses, whole))
    notes = tuple(_notes(model.graph, box, examples))
    report = replace(report, notes=(*report.notes, *notes, *cautions), warnings=(*report.warnings, *cautions))
    return SlopeReport(
        report, slopes, tuple(note for note in (*model.notes, *subject.notes, *notes) if note not in report.warnings)
    )


def _bracket(upper: Quantity, method: str, witness: Witness, shape: Shape) -> Bracket:
    lower = Quantity(ln(witness.slope))
    if lower.ln > upper.ln + _ROUNDING:
        raise ArithmeticError(f"the slope {lower} was seen, above the bound {upper}")
    return Bracket(upper, min(lower, upper), method, witness.pair.reshape(2, *shape))


def _only_input(graph: Graph) -> Port:
    operations = [node.operation for node in graph.nodes]
    if any(isinstance(each, DataOperation) and isinstance(each.as_read(), Input) for each in operations):
        raise NetcapError("the model looks its input up in a table, so it has no slope to search for", _ONLY_THE_BOUND)
    ports = [port for port in graph.input_ports if port.node]
    if len(ports) > 1:
        names = listed(repr(port.name) for port in ports)
        raise NetcapError(f"this command takes a model with one input, not several: {names}", _ONLY_THE_BOUND)
    return ports[0]


def _box(dtype: str, bound: float) -> tuple[float, float]:
    """The part of the box that whole numbers of this type can reach."""
    least, largest = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return float(max(-bound, least)), float(min(bound, largest))


def _upper_bounds(subject: Subject) -> dict[str, tuple[Quantity, str]]:
    euclidean, graph = subject.shared(proved_slope), subject.layering.graph
    in_max_norm = {
        "path sums": with_margin(subject.measure(ENTRIES["lipschitz"]), len(graph.nodes)),
        f"sqrt({graph.input_units}) x the l2 bound": euclidean.ln + math.log(graph.input_units) / 2,
    }
    method = min(in_max_norm, key=in_max_norm.__getitem__)
    return {"2": (Quantity(euclidean.ln), euclidean.method), "inf": (Quantity(in_max_norm[method]), method)}


def _notes(graph: Graph, box: tuple[float, float], examples: Array | None) -> Iterator[str]:
    inside = f"[{box[0]:g}, {box[1]:g}]"
    yield f"The slopes are for all outputs together, and the input shape {list(graph.inputs[0].shape)}."
    yield f"The upper slopes hold for all inputs. The lower ones were seen in {inside}; --input-bound changes that."
    if len(graph.outputs) < len(graph.output_ports):
        yield "A tensor that the file gives as several outputs counts each time in the slopes."
    if examples is not None and (examples.min() < box[0] or examples.max() > box[1]):
        yield f"The examples were clipped to {inside} before the search."


def _cautions(
    model: Model, slopes: Mapping[str, Bracket], witnesses: Mapping[str, Witness], whole: bool
) -> Iterator[str]:
    if any(note.startswith("The final ") and " was cut off" in note for note in model.notes):
        yield "These slopes are not for the file's own output, but for the scores before the head that was cut off."
    if model.graph.rounds:
        yield "These slopes are for the network without rounding. The file itself jumps, so no slope bounds it."
    if (dtype := _only_input(model.graph).dtype) in ("float16", "bfloat16"):
        yield f"The file computes in {dtype}, which can be too coarse for the witnesses: check them in float64."
    for name, bracket in slopes.items():
        if bracket.ratio is None:
            yield (
                f"No l{name} slope was seen: wherever the search went, the outputs are constant or too large to "
                "show a change in float64. Try another --input-bound, or --data."
            )
        elif witnesses[name].needs_float64:
            why = "holds fractions, which the model's input cannot take" if whole else "is too fine for float32"
            yield f"The l{name} witness {why}: check it on the network in float64."
