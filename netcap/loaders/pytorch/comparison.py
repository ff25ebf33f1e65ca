"""Compares a live module with netcap's reading of its export, on seeded inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import ModelProto

from netcap.data.agreement import rounding_tolerance
from netcap.errors import ARCH_NONE, NoGraph
from netcap.graph.columns import OneHot
from netcap.graph.nodes import Graph, Node, downstream
from netcap.loaders.pytorch.export_outputs import NotComparable, comparable_outputs, export_outputs
from netcap.loaders.pytorch.inputs import first_line
from netcap.loaders.pytorch.running import ModuleFailure, as_tensor, call, largest_finite, largest_gap, tolerance_of
from netcap.loaders.pytorch.stand_ins import borrowed
from netcap.weights.tensors import Array

# Large inputs show what the biases would hide, and reach the far parts of an activation.
_SCALES = (1.0, 32.0)


@np.errstate(all="ignore")
def compare_with_export(module: Any, zeros: Mapping[str, Any], proto: ModelProto, graph: Graph) -> list[str]:
    """Refuses a borrowed module that differs from its export. Returns a warning if they cannot be compared.

    `zeros` have the shapes and types of the export's inputs.
    """
    generator = np.random.default_rng(0)
    # Two examples: each in a call of its own if the export takes one, and else both in one call.
    calls = 2 if all(like.shape[:1] == (1,) for like in zeros.values()) else 1
    try:
        for scale in _SCALES:
            drawn = [_seeded_inputs(graph, zeros, generator, scale) for _ in range(calls)]
            _ExportComparison(proto, graph, drawn, tolerance_of(module)).require_agreement(module, zeros)
    except ModuleFailure as failure:
        reason = f"it fails on random inputs: {first_line(failure.__cause__ or failure)}"
    except NotComparable as error:
        reason = str(error)
    else:
        return []
    return [f"The module was not compared with its export, because {reason}."]


class _ExportComparison:
    """Holds a module against its export on the inputs of one or two calls."""

    def __init__(self, proto: ModelProto, graph: Graph, drawn: Sequence[Mapping[str, Array]], tolerance: float) -> None:
        self.drawn = drawn
        types = [parameter.tensor.type_name for parameter in graph.parameters()]
        self.tolerance = max(tolerance, rounding_tolerance(types, graph.rounds))
        self.output_count, self.positions = len(proto.graph.output), comparable_outputs(proto, graph)
        names = [proto.graph.output[position].name for position in self.positions]
        squashed = {node.output[0] for node in proto.graph.node if node.op_type in ("Softmax", "Sigmoid")}
        self.are_probabilities = [name in squashed for name in names]
        self.exported = _joined([export_outputs(proto, graph, inputs, names) for inputs in drawn])

    def require_agreement(self, module: Any, zeros: Mapping[str, Any]) -> None:
        fault, is_finite = self._fault(module, zeros)
        if fault or not is_finite:
            # The module's own type may have overflowed, or lost its digits where terms cancel. Not every module runs
            # in float64, and not every device has it.
            with suppress(ModuleFailure, TypeError), borrowed(module) as copy:
                wide = {name: like.double() if like.is_floating_point() else like for name, like in zeros.items()}
                fault, _ = self._fault(copy.double(), wide)
        if fault:
            raise fault

    def _fault(self, module: Any, zeros: Mapping[str, Any]) -> tuple[NoGraph | None, bool]:
        """The refusal, if there is one, and whether all the module's outputs were finite."""
        alone = _joined([self._outputs(module, zeros, inputs) for inputs in self.drawn])
        is_finite = all(np.isfinite(y).all() for y in alone)
        if (share := max(map(_difference, alone, self.exported, self.are_probabilities))) > self.tolerance:
            return _differs(
                f"by {share:.3g} of the largest output, where rounding explains {self.tolerance:g}",
                "An exporter may have dropped an argument or a write in place: write that step in another way.",
            ), is_finite
        if is_finite and self._examples_interact(module, zeros, alone):
            return _differs(
                "on a batch of two, because its output for an example depends on the other examples",
                "In inference mode, use stored statistics in place of the batch's.",
            ), is_finite
        return None, is_finite

    def _examples_interact(self, module: Any, zeros: Mapping[str, Any], alone: Sequence[Array]) -> bool:
        if len(self.drawn) == 1 or any(like.ndim < 2 for like in zeros.values()):
            return False
        batch = {name: np.concatenate([inputs[name] for inputs in self.drawn]) for name in zeros}
        try:
            together = self._outputs(module, zeros, batch)
        except (ModuleFailure, NoGraph):
            return False
        # Sorted, since the batch may lie on any axis. An output that has not doubled did not take it as a batch.
        return any(
            _difference(np.sort(first), np.sort(second, axis=None), is_probability) > self.tolerance
            for first, second, is_probability in zip(alone, together, self.are_probabilities, strict=True)
            if first.size == second.size
        )

    def _outputs(self, module: Any, zeros: Mapping[str, Any], inputs: Mapping[str, Array]) -> list[Array]:
        outputs = list(call(module, [as_tensor(inputs[name], like) for name, like in zeros.items()]).values())
        if len(outputs) != self.output_count:
            raise _differs(
                f"in the number of outputs: {len(outputs)} against {self.output_count}",
                "Return tensors in a tuple or a dict.",
            )
        return [outputs[position] for position in self.positions]


def _joined(calls: Sequence[Sequence[Array]]) -> list[Array]:
    """For each output, its entries from all calls."""
    return [np.concatenate(parts, axis=None) for parts in zip(*calls, strict=True)]


def _difference(own: Array, other: Array, is_probability: bool) -> float:
    """As a share of the largest entry. Logarithms show a change of scores that saturated probabilities hide."""
    largest = max(largest_finite(own), largest_finite(other))
    if is_probability:
        own, other = (np.log(np.maximum(y, np.finfo(own.dtype).tiny, dtype=np.float64)) for y in (own, other))
        largest = max(largest_finite(own), 1.0)
    return largest_gap(own, other) / (largest or 1.0)


def _differs(how: str, remedy: str) -> NoGraph:
    return NoGraph(f"the module differs from its export {how}", f"{remedy} {ARCH_NONE}")


def _seeded_inputs(
    graph: Graph, zeros: Mapping[str, Any], generator: np.random.Generator, scale: float
) -> dict[str, Array]:
    """Values that the module's type holds exactly. A batch repeats its first two examples."""
    inputs = {}
    for name, like in zeros.items():
        port = next((port for port in graph.input_ports if port.name == name and port.node), None)
        shape = (2, *like.shape[1:]) if port and port.batch else tuple(like.shape)
        if port is None or port.node is None:
            values = np.zeros(shape)
        elif categories := _fewest_categories(graph, port.node):
            values = generator.integers(categories, size=shape)
        else:
            values = generator.normal(0, scale, shape)
        values = np.resize(values if like.is_floating_point() else np.trunc(values), tuple(like.shape))
        tensor = as_tensor(values, like).cpu()
        inputs[name] = (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    return inputs


def _fewest_categories(graph: Graph, source: Node) -> int:
    """The size of the smallest table that an input is looked up in, or 0."""
    lookups = [node.operation for node in downstream(graph.nodes, source) if isinstance(node.operation, OneHot)]
    return min((len(lookup.categories) for lookup in lookups), default=0)
