"""Settles the shapes of the inputs, and whether their first axis is a batch."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from netcap.errors import NetcapError, ShapeError, listed, suggestion
from netcap.graph.nodes import Graph
from netcap.loaders.batch import ExamplesMeet, one_example
from netcap.loaders.onnx.lowering import Lowering, declared_axes
from netcap.loaders.onnx.plan import LoweringPlan
from netcap.options import Shape

# The size at which a free first axis is tried, to see whether it is a batch.
_TRIAL_BATCH = 11
_MOST_BAKED_SIZES = 4

Axes = tuple[int | str, ...]
ShapesAt = Callable[[int], Mapping[str, Shape]]


class FreeAxes(NetcapError):
    """Raised for inputs with free axes. The graph can be read once the user has given their sizes."""


def lower_one_example(lowering: Lowering, plan: LoweringPlan, given: Mapping[str, Shape]) -> tuple[Graph, list[str]]:
    given = _named(given, plan)
    axes = {name: _axes(name, plan, given.get(name)) for name in plan.read_inputs}
    fixed = {sizes[0] for sizes in axes.values() if sizes and isinstance(sizes[0], int)}
    free_indices = {name for name, sizes in axes.items() if name in plan.categorical and str in map(type, sizes)}
    may_be_batch = all(len(sizes) >= 2 or name in free_indices for name, sizes in axes.items()) and len(fixed) <= 1

    def shapes(first: int | None) -> dict[str, Shape]:
        """With this size for the free first axes, or with what the user gave."""
        sizes = {name: _with_first(own, first, given.get(name)) for name, own in axes.items()}
        if free := [name for name, own in sizes.items() if str in map(type, own)]:
            raise _free_axes({name: axes[name] for name in free}, bool(first), len(axes) > 1)
        return {name: tuple(map(int, own)) for name, own in sizes.items()}

    def unbatched(why: str) -> tuple[Graph, list[str]]:
        whole = shapes(None)
        if wrong := [name for name, shape in whole.items() if given.get(name, shape) != shape]:
            raise _conflict(wrong[0], axes[wrong[0]], given[wrong[0]])
        return lowering.graph(whole, 1), [f"The inputs are one example as a whole: {why}."]

    if not may_be_batch:
        return unbatched("they have no common batch axis")
    try:
        if fixed:
            return _at_batch(lowering, shapes(*fixed), *fixed), []
        return _with_free_batch(lowering, shapes, given), []
    except ExamplesMeet as meeting:
        return unbatched(f"their first axis is no batch, because {meeting.node.name!r} does not treat it as one")


def _at_batch(lowering: Lowering, shapes: Mapping[str, Shape], examples: int) -> Graph:
    graph = lowering.graph(shapes, examples)
    return graph if examples == 1 else one_example(graph, examples)


def _with_free_batch(lowering: Lowering, shapes: ShapesAt, given: Mapping[str, Shape]) -> Graph:
    try:
        several = _at_batch(lowering, shapes(_TRIAL_BATCH), _TRIAL_BATCH)
    except ShapeError as error:
        return _with_baked_batch(lowering, shapes, given, error)
    # Where the graph reads the batch size, only a batch of 1 is sure to give the weights of one example.
    if any(call.operator in ("Shape", "Size") for call in lowering.remaining):
        with suppress(ShapeError):
            one = lowering.graph(shapes(1), 1)
            pairs = list(zip(one.ports, several.ports, strict=True))
            if all((own.node and own.node.shape) == (other.node and other.node.shape) for own, other in pairs):
                ports, inputs = tuple(replace(own, batch=other.batch) for own, other in pairs), len(one.input_ports)
                return Graph(one.nodes, ports[:inputs], ports[inputs:])
    return several


def _with_baked_batch(lowering: Lowering, shapes: ShapesAt, given: Mapping[str, Shape], error: ShapeError) -> Graph:
    """The first axis is declared free, but the graph runs at one size only. A Reshape usually starts with it."""
    targets = [lowering.constants.get(call.inputs[-1]) for call in lowering.remaining if call.operator == "Reshape"]
    baked = [int(target.read(0, 1)[0]) for target in targets if target and target.size and target.dtype == np.int64]
    sizes = dict.fromkeys([*(shape[0] for shape in given.values()), *(size for size in baked if size > 0), 1])
    for size in [*sizes][:_MOST_BAKED_SIZES]:
        try:
            return _at_batch(lowering, shapes(size), size)
        except ShapeError as failure:
            error = failure if size == 1 else error
    raise error


def _named(given: Mapping[str, Shape], plan: LoweringPlan) -> dict[str, Shape]:
    shapes = dict(given)
    if "" in shapes:
        if len(plan.read_inputs) != 1 or len(shapes) > 1:
            raise NetcapError(
                f"--input-shape does not say which input it is for: {listed(map(repr, plan.read_inputs))}",
                "Repeat it as --input-shape NAME=1,3,224,224.",
            )
        shapes[plan.read_inputs[0]] = shapes.pop("")
    if unknown := [name for name in shapes if name not in plan.wiring.inputs]:
        raise NetcapError(
            f"--input-shape names {unknown[0]!r}, which is no input", suggestion(unknown[0], plan.wiring.inputs)
        )
    return shapes


def _axes(name: str, plan: LoweringPlan, given: Shape | None) -> Axes:
    """The declared axes, with the user's sizes for all but the first."""
    value = plan.wiring.inputs[name]
    if not value.type.tensor_type.HasField("shape"):
        if given is None:
            raise FreeAxes(f"input {name!r} has no declared shape", "Give it, like --input-shape 1,3,224,224.")
        return ("", *given[1:])
    declared = declared_axes(value)
    if given is None:
        return declared
    if len(given) != len(declared) or any(
        isinstance(own, int) and own != size for own, size in zip(declared[1:], given[1:], strict=True)
    ):
        raise _conflict(name, declared, given)
    return (declared[0], *given[1:])


def _with_first(axes: Axes, first: int | None, given: Shape | None) -> Axes:
    first = first or (given[0] if given else None)
    return (first, *axes[1:]) if first and axes and isinstance(axes[0], str) else axes


def _free_axes(inputs: Mapping[str, Axes], has_batch: bool, several: bool) -> FreeAxes:
    def flag(name: str, axes: Axes) -> str:
        sizes = [str(size) if isinstance(size, int) else "SIZE" for size in ((1, *axes[1:]) if has_batch else axes)]
        return f"--input-shape {shlex.quote((f'{name}=' if several else '') + ','.join(sizes))}"

    shapes = ", ".join(f"input {name!r} has the shape {_shown(axes)}" for name, axes in inputs.items())
    return FreeAxes(
        f"{shapes}, and the measures depend on the size of {'their' if len(inputs) > 1 else 'its'} free axes",
        f"Give the sizes: {' '.join(flag(name, axes) for name, axes in inputs.items())}",
    )


def _conflict(name: str, axes: Axes, given: Shape) -> NetcapError:
    return NetcapError(
        f"--input-shape {','.join(map(str, given))} does not fit input {name!r} of shape {_shown(axes)}",
        "Give every axis, the batch too, and change only the free ones.",
    )


def _shown(axes: Axes) -> str:
    return f"[{', '.join(str(size or '?') for size in axes)}]"
