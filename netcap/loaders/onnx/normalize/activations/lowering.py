"""The call that stands for an activation which was spelled out, and the roundings inside a quantized one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from netcap.graph.builder import broadcast_shape
from netcap.graph.nodes import Node
from netcap.graph.on_data import DataOperation
from netcap.graph.primitives import Activation, Operation, Role, WithoutParameters
from netcap.loaders.onnx.calls import OWN_DOMAIN, Call
from netcap.loaders.onnx.normalize.activations.formulas import Formula, Term
from netcap.loaders.onnx.normalize.activations.matching import Match
from netcap.loaders.onnx.operators.rounding import AwaitingShape, OnGrid
from netcap.loaders.onnx.operators.table import OperatorContext, operator
from netcap.weights.tensors import Array, Tensor

ACTIVATION = "Activation"
_FAR = 1e9


@dataclass(frozen=True, eq=False)
class RoundedActivation(DataOperation, WithoutParameters):
    """On data, the operators of the file with their roundings. It stands between the scales of the match."""

    formula: Formula
    match: Match
    rounds = True

    def compute(self, values: Array) -> Array:
        return self.formula.with_roundings(values / self.match.before) / self.match.after

    def as_read(self) -> Operation:
        return Activation(self.match.function)

    def for_one_example(self, alike: Callable[[Array], Array]) -> DataOperation:
        return self


@operator(f"{OWN_DOMAIN}.{ACTIVATION}")
def activation(context: OperatorContext, x: Node, *constants: Tensor, match: Match, formula: Formula) -> Node:
    builder = context.builder
    x = builder.broadcast(x, broadcast_shape(x.shape, *(constant.shape for constant in constants)))
    if match.before != 1:
        x = builder.affine(x, np.array(match.before))
    if any(term.rounding for term in formula.terms):
        units = builder.add(RoundedActivation(formula, match), Role.ACTIVATION, [x], x.shape)
    else:
        units = builder.activation(x, match.function)
    return units if match.after == 1 else builder.affine(units, np.array(match.after))


def may_be_relu6(call: Call, source: Call | None) -> bool:
    """A quantizer deletes the Clip of Clip(x + 3, 0, 6), because the rounding after the Add does its work."""
    rounding = call.settings.get("rounding")
    if not (source and source.name == "Add" and isinstance(rounding, AwaitingShape) and rounding.grid.scale.size == 1):
        return False
    grid = rounding.for_shape(())
    return isinstance(grid, OnGrid) and grid.starts_at_zero and grid.compute(np.array([_FAR])).item() < 6.001


def with_deleted_relu6(formula: Formula, calls: Sequence[Call]) -> Formula:
    writers = {call.outputs[0]: call for call in calls}
    return Formula(
        tuple(
            Term("Clip", (term.operands[0], 0.0, 6.0)) if may_be_relu6(call, writers.get(call.inputs[0])) else term
            for term, call in zip(formula.terms, calls, strict=True)
        )
    )
