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
from netcap.loaders.pytorch.export_outputs import comparable_outputs, export_outputs, not_comparable
from netcap.loaders.pytorch.inputs import first_line
from netcap.loaders.pytorch.running import ModuleFailure, as_tensor, call, largest_finite, largest_gap, tolerance_of
from netcap.loaders.pytorch.stand_ins import borrowed
from netcap.weights.tensors import Array

# Large inputs show what the biases would hide, and reach the far parts of an activation.
_SCALES = (1.0, 32.0)
# Biases can dwarf what the input adds to an output. So the change between two inputs is compared too: it may be off by
# this share of itself, and by this share of the output, in case the module computes a step in float32.
_CHANGE_TOLERANCE, _FLOAT32_NOISE = 0.02, 3e-6


@np.errstate(all="ignore")
def compare_with_export(module: Any, zeros: Mapping[str, Any], proto: ModelProto, graph: Graph) -> None:
    """Refuses a borrowed module that differs from its export, or that cannot be compared with it.

    `zeros` have the shapes and types of the export's inputs.
    """
    generator = np.random.default_rng(0)
    try:
        for scale in _SCALES:
            drawn = [_seeded_inputs(graph, zeros, generator, scale) for _ in range(2)]
            _ExportComparison(proto, graph, drawn, tolerance_of(module)).require_agreement(module, zeros)
    except ModuleFailure as failure:
        raise not_comparable(f"it fails on random inputs: {first_line(failure.__cause__ or failure)}") from failure


class _ExportComparison:
    """Holds a module against its export on the inputs of two calls."""

    def __init__(self, proto: ModelProto, graph: Graph, drawn: Sequence[Mapping[str, Array]], tolerance: float) -> None:
        self.drawn = drawn
        # For each output, whether it has no batch axis in front.
        self.is_squeezed: list[bool] = []
        types = [parameter.tensor.type_name for parameter in graph.parameters()]
        self.tolerance = max(tolerance, rounding_tolerance(types, graph.rounds))
        self.output_count, self.positions = len(proto.graph.output), comparable_outputs(proto, graph)
        names = [proto.graph.output[position].name for position in self.positions]
        squashed = {node.output[0] for node in proto.graph.node if node.op_type in ("Softmax", "Sigmoid")}
        self.are_probabilities = [name in squashed for name in names]
        self.exported = _joined([export_outputs(proto, graph, inputs, names) for inputs in drawn])

    def require_agreement(self, module: Any, zeros: Mapping[str, Any]) -> None:
        alone = self._alone(module, zeros)
        is_finite = all(np.isfinite(y).all() for y in alone)
        if is_finite and not self._fault(module, zeros, alone, by_change=True):
            return
        fault = self._fault(module, zeros, alone, by_change=False)
        # The module's own type may have overflowed, or lost its digits where terms cancel. Not every module runs
        # in float64, and not every device has it.
        with suppress(ModuleFailure, TypeError), borrowed(module) as copy:
            wide = {name: like.double() if like.is_floating_point() else like for name, like in zeros.items()}
            fault = self._fault(copy, wide, self._alone(copy.double(), wide), by_change=True)
        if fault:
            raise fault

    def _alone(self, module: Any, zeros: Mapping[str, Any]) -> list[Array]:
        results = [self._outputs(module, zeros, inputs) for inputs in self.drawn]
        self.is_squeezed = [y.shape[:1] != (1,) for y in results[0]]
        return _joined(results)

    def _fault(self, module: Any, zeros: Mapping[str, Any], alone: Sequence[Array], by_change: bool) -> NoGraph | None:
        """The refusal, if there is one. `by_change` also compares what the input changes in the outputs."""
        write = "An exporter may have dropped an argument or a write in place: write that step in another way."
        pairs = [_comparable(*each) for each in zip(alone, self.exported, self.are_probabilities, strict=True)]
        if (share := max(largest_gap(own, other) / size for own, other, size in pairs)) > self.tolerance:
            return _differs(f"by {share:.3g} of the largest output, where rounding explains {self.tolerance:g}", write)
        allowed = [self.tolerance * size for _, _, size in pairs]
        if by_change and self.tolerance <= rounding_tolerance([], False):
            for position, (own, other, size) in enumerate(pairs):
                slack = _CHANGE_TOLERANCE * largest_finite(_change(own)) + _FLOAT32_NOISE * size
                if largest_gap(_change(own), _change(other)) > slack:
                    return _differs("in how its outputs change with the input", write)
                allowed[position] = min(allowed[position], slack)
        if all(np.isfinite(y).all() for y in alone) and self._examples_interact(module, zeros, alone, allowed):
            return _differs(
                "on a batch of two, because its output for an example depends on the other examples",
                "In inference mode, use stored statistics in place of the batch's.",
            )
        return None

    def _examples_interact(
        self, module: Any, zeros: Mapping[str, Any], alone: Sequence[Array], allowed: Sequence[float]
    ) -> bool:
        if any(like.ndim < 2 or len(like) > 1 for like in zeros.values()):
            return False
        batch = {name: np.concatenate([inputs[name] for inputs in self.drawn]) for name in zeros}
        try:
            together = self._outputs(module, zeros, batch)
        except (ModuleFailure, NoGraph):
            return False
        for position, (first, second) in enumerate(zip(alone, together, strict=True)):
            # An output that has not doubled did not take a batch, and nor does a softmax after the batch axis is gone.
            is_probability = self.are_probabilities[position]
            if first.size == second.size and not (is_probability and self.is_squeezed[position]):
                # Sorted, since the batch may lie on any axis.
                own, other, _ = _comparable(np.sort(first), np.sort(second, axis=None), is_probability)
                if largest_gap(own, other) > allowed[position]:
                    return True
        return False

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


def _comparable(own: Array, other: Array, is_probability: bool) -> tuple[Array, Array, float]:
    """The two, and the size to hold their gap against. Logarithms show what saturated probabilities hide."""
    if not is_probability:
        return own, other, max(largest_finite(own), largest_finite(other)) or 1.0
    own, other = (np.log(np.maximum(y, np.finfo(own.dtype).tiny, dtype=np.float64)) for y in (own, other))
    return own, other, max(largest_finite(own), 1.0)


def _change(outputs: Array) -> Array:
    """From the first call to the second."""
    first, second = outputs.astype(np.float64).reshape(2, -1)
    return np.asarray(second - first)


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
