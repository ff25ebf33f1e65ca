"""Upper bounds on the Lipschitz constant, as measures that a budget can limit."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from netcap.analyzers.measures.entry import ENTRIES, measure
from netcap.errors import NetcapError, Undefined, listed

if TYPE_CHECKING:
    from netcap.analyzers.subject import Subject
    from netcap.data.boxes import InputBoxes
    from netcap.graph.nodes import Graph, Port
    from netcap.lipschitz_bounds.box.bound import BoxBound
    from netcap.lipschitz_bounds.upper.compose import ProvedSlope, UpperBound

_ON_BOX: tuple[str, ...] = ("lipschitz_2_on_box", "lipschitz_on_box")
_AS_READ = (
    "Bounds on the slope are proved for the network as netcap reads it, in exact arithmetic. They leave out the "
    "rounding of a runtime, and of the constants in an activation that the file spells out."
)


def proved_slope(subject: Subject) -> UpperBound:
    """The ℓ2 bound for all inputs. The bounds on a box start from it, so they are undefined where it is."""
    from netcap.graph.paths import why_no_proof
    from netcap.lipschitz_bounds.upper.compose import upper_bound

    if reason := why_no_proof(subject.model.graph):
        raise Undefined(reason)
    subject.note(_AS_READ)
    return upper_bound(subject.layering, subject.progress)


def slopes_everywhere(subject: Subject) -> dict[str, ProvedSlope]:
    """The bounds for all inputs, under "2" and "inf"."""
    from netcap.lipschitz_bounds.upper.compose import ProvedSlope, tightened, with_margin

    euclidean, graph = subject.shared(proved_slope), subject.layering.graph
    path_sums = ProvedSlope(with_margin(ENTRIES["lipschitz"](subject), len(graph.nodes)), "path sums")
    return tightened({"2": ProvedSlope(euclidean.ln, euclidean.method), "inf": path_sums}, graph.input_units)


def unfit_for_limits(subject: Subject) -> dict[str, NetcapError]:
    """The slopes that a report may show, but that must not pass a check, each with its refusal."""
    model, keys, error = subject.model, ("lipschitz", "lipschitz_2", *_ON_BOX), None
    if model.graph.rounds:
        error = NetcapError("no slope bounds a quantized model, which jumps", "Put that limit on the float model.")
    elif model.tail_computes:
        scores = " ".join(f"--output {shlex.quote(port.name)}" for port in model.graph.output_ports)
        error = NetcapError(
            f"the slopes are those of the scores, and what follows them may be steeper: {listed(model.cut_off)}",
            f"To limit the scores, give {scores}, and divide the limit by the slope of what follows.",
        )
    elif subject.box_identity and ((boxes := subject.shared(input_boxes)).lower == boxes.upper).all():
        keys, error = _ON_BOX, NetcapError("the box fixes every input, so its slopes are always 0", "Widen it.")
    return dict.fromkeys(keys, error) if error else {}


def only_input(graph: Graph, purpose: str) -> Port:
    remedy = "`netcap analyze --measure lipschitz_2` gives the upper bound for all inputs."
    if graph.encodings:
        raise NetcapError("the model looks its input up in a table, so it has no slope to search for", remedy)
    ports = [port for port in graph.input_ports if port.node]
    if len(ports) > 1:
        names = listed(repr(port.name) for port in ports)
        raise NetcapError(f"{purpose} takes a model with one input, not several: {names}", remedy)
    return ports[0]


def input_boxes(subject: Subject) -> InputBoxes:
    from netcap.data.boxes import read_boxes

    port = only_input(subject.model.graph, "--box")
    assert port.node is not None
    assert subject.options.box is not None
    boxes = read_boxes(subject.options.box, port.node.shape)
    subject.box_identity = boxes.identity
    if len(boxes.lower) > 1:
        subject.note(f"The property has {len(boxes.lower)} boxes. The slopes are the worst for two inputs in one box.")
    if boxes.ignores_outputs:
        subject.note("What the VNN-LIB property says of the outputs is ignored.")
    return boxes


def slopes_on_box(subject: Subject) -> BoxBound:
    from netcap.graph.walk import part_of
    from netcap.lipschitz_bounds.box.bound import bound_on_boxes

    boxes, progress = subject.shared(input_boxes), subject.progress
    subject.progress = part_of(progress, 0.0, 0.1)
    everywhere, rest = slopes_everywhere(subject), part_of(progress, 0.1, 1.0)
    bound = bound_on_boxes(subject.layering, boxes, everywhere, subject.options.max_boxes, rest, subject.describe)
    subject.note("The slopes on the box hold for any two inputs in it, and say nothing of inputs outside it.")
    if bound.warning:
        subject.warn(bound.warning)
    return bound


@measure("Lipschitz bound, in the Euclidean norm", reported="if named", slow=True)
def lipschitz_2(subject: Subject) -> float:
    bound, graph = subject.shared(proved_slope), subject.layering.graph
    if len(graph.inputs) > 1 or sum(node.size for node in graph.presented_outputs) > 1:
        subject.note("lipschitz_2 takes all inputs as one vector, and all outputs as another.")
    return bound.ln


@measure("Lipschitz bound on a box, in the Euclidean norm", needs=("box",), reported="always", slow=True)
def lipschitz_2_on_box(subject: Subject) -> float:
    return subject.shared(slopes_on_box).upper["2"].ln


@measure("Lipschitz bound on a box, in the max norm", needs=("box",), reported="always")
def lipschitz_on_box(subject: Subject) -> float:
    return subject.shared(slopes_on_box).upper["inf"].ln
