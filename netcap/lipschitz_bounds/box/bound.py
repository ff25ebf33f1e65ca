"""The best bound that the splitting, the multipliers and the bound for all inputs give on a box."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from netcap.data.boxes import InputBoxes
from netcap.graph.nodes import Graph
from netcap.graph.primitives import Role
from netcap.graph.walk import Progress, part_of
from netcap.layering.layers import Layering
from netcap.lipschitz_bounds.box.splitting import Splitting
from netcap.lipschitz_bounds.lower.function import VectorFunction
from netcap.lipschitz_bounds.lower.region import Region
from netcap.lipschitz_bounds.lower.search import NORMS, Points, steepest_points
from netcap.lipschitz_bounds.outputs import with_one_output
from netcap.lipschitz_bounds.upper.compose import ProvedSlope, tightened, upper_bound, with_margin
from netcap.quantity import Quantity, ln
from netcap.relaxation.boxes import COST_OF_A_CALL, BoxNetwork, cost_of
from netcap.relaxation.intervals import Ends
from netcap.relaxation.lowering import entries_per_example

# Without --max-boxes, the splitting stops at so many boxes, operations, or numbers in all boxes together.
_DEFAULT_BOXES, _DEFAULT_WORK, _DEFAULT_ENTRIES = 20_000, 3e11, 2**25
# A network is too large if the given boxes could take more operations than this, or one could hold more numbers.
_MOST_WORK_AT_FIRST, _MOST_ENTRIES = 6e11, 2**25
# A bracket with a higher ratio is wide.
_WIDE = 1.05


@dataclass(frozen=True)
class Stage:
    """The bracket in each norm, once so many boxes were bounded."""

    boxes: int
    lower: Mapping[str, Quantity]
    upper: Mapping[str, Quantity]
    # What the splitting alone proves. It may fall for a long time before it is the best bound.
    by_splitting: tuple[float, ...]

    def __str__(self) -> str:
        return ", ".join(f"l{name} {self.lower[name].text(4)} to {self.upper[name].text(4)}" for name in self.upper)

    @property
    def is_wide(self) -> bool:
        return any(self.upper[name].ln > self.lower[name].ln + math.log(_WIDE) for name in self.upper)


@dataclass(frozen=True)
class BoxBound:
    """The proved bounds on a box, and the steepest points that were seen, each under "2" and "inf"."""

    upper: Mapping[str, ProvedSlope]
    # The steepest points that were found on the way.
    points: Mapping[str, Points]
    # Empty if the network is not one whose boxes can be bounded.
    stages: tuple[Stage, ...]
    # Why the bound may be far too high.
    warning: str | None


@np.errstate(all="ignore")
def bound_on_boxes(
    layering: Layering,
    boxes: InputBoxes,
    everywhere: Mapping[str, ProvedSlope],
    max_boxes: int | None,
    progress: Progress,
    describe: Callable[[str], None],
) -> BoxBound:
    """The bounds for two inputs in any one of the boxes. None is above that of `everywhere`, for all inputs."""
    graph = with_one_output(layering.graph)
    free_inputs = int((boxes.lower < boxes.upper).sum(axis=1).max())
    if not free_inputs:
        constant = dict.fromkeys(NORMS, ProvedSlope(-math.inf, "no input varies"))
        return BoxBound(constant, {}, (), "The box fixes every input, so its slopes are 0 for any network.")
    if reason := _why_not_split(graph, len(boxes.lower)):
        return BoxBound(everywhere, {}, (), f"The upper slopes on the box are those for all inputs, since {reason}.")
    network = BoxNetwork(graph)
    splitting = Splitting(network, Ends(boxes.lower.T, boxes.upper.T))

    def with_splitting(proved: Mapping[str, ProvedSlope]) -> dict[str, ProvedSlope]:
        own = [ProvedSlope(with_margin(ln(each), 1), "splitting the box") for each in splitting.upper]
        best = {
            name: min(proved[name], each, key=lambda bound: bound.ln) for name, each in zip(NORMS, own, strict=True)
        }
        return tightened(best, free_inputs)

    on_box = upper_bound(layering, part_of(progress, 0.0, 0.1), splitting.slopes)
    proved = dict(everywhere)
    if on_box.ln < proved["2"].ln:
        proved["2"] = ProvedSlope(on_box.ln, f"{on_box.method} on the box")
    upper = with_splitting(proved)
    region, function = Region(boxes.lower, boxes.upper), VectorFunction(graph)
    splitting.offer(steepest_points(function, region, upper, part_of(progress, 0.1, 0.25), splitting.steepest, seed=1))

    units = graph.input_units + sum(node.size for node in network.activations)
    most_boxes = max_boxes or min(_DEFAULT_BOXES, _DEFAULT_ENTRIES // units)
    most_work = math.inf if max_boxes else _DEFAULT_WORK
    stages: list[Stage] = []
    while True:
        upper = with_splitting(proved)
        seen = {name: Quantity(ln(each)) for name, each in zip(NORMS, splitting.seen, strict=True)}
        best = {name: Quantity(each.ln) for name, each in upper.items()}
        stages.append(Stage(splitting.bounded, seen, best, tuple(splitting.upper)))
        done = max(splitting.bounded / most_boxes, network.work / most_work)
        describe(str(stages[-1]))
        progress(0.25 + 0.75 * min(done, 1.0))
        # Each split bounds two boxes, which take about as much work as those before.
        affordable = int(min(most_boxes, splitting.bounded * most_work / max(network.work, 1)) - splitting.bounded) // 2
        if affordable < 1 or not splitting.split(affordable, np.array([best[name].value for name in NORMS])):
            return BoxBound(upper, splitting.steepest, tuple(stages), _advice(stages, affordable < 1))


def _why_not_split(graph: Graph, boxes: int) -> str | None:
    if pools := [node.name for node in graph.nodes if node.role is Role.MAX_POOL]:
        return f"netcap does not split a box through a max-pool, such as {pools[0]!r}"
    (output,) = graph.outputs
    # At worst, each unit and each output takes three weighted sums back through all nodes before it.
    work = before = units = 0
    for position, node in enumerate(graph.nodes):
        before += cost_of(node)
        if node.role is Role.ACTIVATION or node is output:
            work += 3 * (boxes * before * node.size + position * COST_OF_A_CALL)
        units += node.size * (node.role is Role.ACTIVATION)
    # The gradients of all units and outputs, and the weight of each in each output.
    entries = (units + output.size) * (graph.input_units + 4 * output.size) + 4 * entries_per_example(graph.nodes)
    if work + 40 * boxes * output.size**3 > _MOST_WORK_AT_FIRST or entries > _MOST_ENTRIES:
        return "the network is too large for its units to be bounded one by one"
    return None


def _advice(stages: list[Stage], at_limit: bool) -> str | None:
    last = stages[-1]
    if not last.is_wide:
        return None
    narrower = "Narrow the box, or fix the inputs that do not vary."
    if not at_limit:
        return f"The bracket on the box is wider than 5%, and splitting cannot close it further. {narrower}"
    halfway = next(stage for stage in stages if 2 * stage.boxes >= last.boxes - 1)
    falls = halfway is last or np.greater(halfway.by_splitting, np.multiply(1.01, last.by_splitting)).any()
    remedy = (
        "A higher --max-boxes or a smaller box may narrow it."
        if falls
        else f"The later half of them gained less than 1%, so a higher --max-boxes may not help. {narrower}"
    )
    return f"The bracket on the box is still wider than 5% at --max-boxes, with {last.boxes:,} bounded. {remedy}"
