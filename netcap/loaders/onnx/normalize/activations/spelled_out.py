"""The calls that spell out an activation, the call that replaces them, and how that is lowered."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper

from netcap.graph.activations import Sigmoid, Tanh
from netcap.graph.builder import broadcast_shape
from netcap.graph.data_operations import DataOperation
from netcap.graph.nodes import Node
from netcap.graph.primitives import Activation, Operation, Role, WithoutParameters
from netcap.loaders.onnx.calls import OWN_DOMAIN, Call
from netcap.loaders.onnx.normalize.activations.formulas import Formula, FormulaTerm
from netcap.loaders.onnx.normalize.activations.recognition import Match
from netcap.loaders.onnx.normalize.writer import Names
from netcap.loaders.onnx.operators.rounding import AwaitingShape, OnGrid
from netcap.loaders.onnx.operators.table import OperatorContext, operator
from netcap.weights.tensors import Array, Tensor

_RESHAPING = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_OPSET = 13

# An order of axes. It is empty for the order that they have.
Order = tuple[int, ...]
ACTIVATION = "Activation"
_FAR = 1e9


@dataclass(frozen=True)
class Spelling:
    """Entrywise calls, in order, that read no computed tensor but the root and each other's results."""

    root: str
    calls: tuple[Call, ...]

    def _has(self, operators: Collection[str]) -> bool:
        return any(call.name in operators for call in self.calls)

    @property
    def rearranges(self) -> bool:
        return self._has({*_RESHAPING, "Transpose"})

    @property
    def order(self) -> Order | None:
        """What its transposes amount to, or None if an entry may meet another, or another's scale."""
        roundings = [call.settings["rounding"] for call in self.calls if call.is_rounding]
        is_uniform = all(isinstance(each, AwaitingShape) and each.grid.scale.size == 1 for each in roundings)
        if (self.rearranges and not is_uniform) or (self._has(_RESHAPING) and self._has({"Transpose"})):
            return None
        orders: dict[str, Order] = {self.root: ()}
        for call in self.calls:
            order, *others = {orders[name] for name in call.inputs[: 1 if call.is_view else None] if name in orders}
            if call.name == "Transpose":
                axes = call.values().get("perm", ())
                if not axes or sorted(axes) != list(range(len(order or axes))):
                    return None
                order = tuple(order[axis] for axis in axes) if order else tuple(axes)
            if others:
                return None
            orders[call.outputs[0]] = () if list(order) == sorted(order) else order
        return orders[self.calls[-1].outputs[0]]

    def _casts(self, names: Names) -> list[Call]:
        """Takes the root through each CastLike and back. Only the lowering knows if one is to integers, and refuses."""
        casts, x = list[Call](), self.root
        for call in (call for call in self.calls if call.name == "CastLike"):
            for like in (call.inputs[1], self.root):
                casts.append(replace(call, inputs=(x, like), outputs=(names.after(call.outputs[0]),)))
                x = casts[-1].outputs[0]
        return casts

    def replacement(self, formula: Formula, match: Match, computed: Collection[str], names: Names) -> list[Call]:
        """The calls that replace the last one."""
        last = self.calls[-1]
        result, settings = (names.after(last.outputs[0]),), {"match": match, "formula": formula}
        calls = self._casts(names)
        x = calls[-1].outputs[0] if calls else self.root
        if isinstance(match.function, Sigmoid | Tanh) and match.is_exact and not formula.rounds:
            # As the operator itself, it can be a head.
            calls.append(Call(type(match.function).__name__, "", _OPSET, (x,), result, {}))
        elif self.rearranges:
            calls.append(Call(ACTIVATION, OWN_DOMAIN, 1, (x,), result, {}, settings=settings))
        else:
            # The constants may broadcast the result to a larger shape.
            constants = [n for call in self.calls if not call.is_view for n in call.reads if n not in computed]
            return [*calls, Call(ACTIVATION, OWN_DOMAIN, 1, (x, *constants), last.outputs[:1], {}, settings=settings)]
        if order := self.order:
            attributes = {"perm": helper.make_attribute("perm", order)}
            calls.append(Call("Transpose", "", _OPSET, result, (names.after(last.outputs[0]),), attributes))
        # The calls stay, but only for the shape of their result. Had they repeated an entry, the Reshape would not fit.
        spelled, shape = names.after(last.outputs[0]), names.after(last.outputs[0])
        return [
            *calls,
            replace(last, outputs=(spelled,)),
            Call("Shape", "", _OPSET, (spelled,), (shape,), {}),
            Call("Reshape", "", _OPSET, (calls[-1].outputs[0], shape), last.outputs[:1], {}),
        ]


@dataclass(frozen=True, eq=False)
class ApproximateActivation(DataOperation, WithoutParameters):
    """An activation that is quantized, or only close to a known one. On data it runs as the file spells it.

    It stands between the scales of the match.
    """

    formula: Formula
    match: Match

    @property
    def rounds(self) -> bool:
        return self.formula.rounds

    def compute(self, values: Array) -> Array:
        return self.formula.with_roundings(values / self.match.before) / self.match.after

    def measured_as(self) -> Operation:
        return Activation(self.match.function)

    def for_one_example(self, alike: Callable[[Array], Array]) -> DataOperation:
        return self


@operator(f"{OWN_DOMAIN}.{ACTIVATION}")
def activation(context: OperatorContext, x: Node, *constants: Tensor, match: Match, formula: Formula) -> Node:
    builder = context.builder
    x = builder.broadcast(x, broadcast_shape(x.shape, *(constant.shape for constant in constants)))
    if match.before != 1:
        x = builder.affine(x, np.array(match.before))
    if formula.rounds or not match.is_exact:
        units = builder.add(ApproximateActivation(formula, match), Role.ACTIVATION, [x], x.shape)
    else:
        units = builder.activation(x, match.function)
    return units if match.after == 1 else builder.affine(units, np.array(match.after))


def may_be_relu6(call: Call, source: Call | None) -> bool:
    """Whether this rounding does the work of the Clip in Clip(x + 3, 0, 6), which a quantizer then deletes."""
    rounding = call.settings.get("rounding")
    if not (source and source.name == "Add" and isinstance(rounding, AwaitingShape) and rounding.grid.scale.size == 1):
        return False
    grid = rounding.for_shape(())
    return isinstance(grid, OnGrid) and grid.starts_at_zero and grid.compute(np.array([_FAR])).item() < 6.001


def with_deleted_relu6(formula: Formula, calls: Sequence[Call]) -> Formula:
    writers = {call.outputs[0]: call for call in calls}
    return Formula(
        tuple(
            FormulaTerm("Clip", (term.operands[0], 0.0, 6.0))
            if may_be_relu6(call, writers.get(call.inputs[0]))
            else term
            for term, call in zip(formula.terms, calls, strict=True)
        )
    )
