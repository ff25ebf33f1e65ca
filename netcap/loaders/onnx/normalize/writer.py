"""Writes calls in place of others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from onnx import helper

from netcap.graph.builder import moved_order
from netcap.graph.nodes import Node
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.calls import MOVE_AXIS, OWN_DOMAIN, Call, constant_call
from netcap.loaders.onnx.file import OnnxFile
from netcap.loaders.onnx.known import KnownValues
from netcap.loaders.onnx.operators.table import OperatorContext, operator
from netcap.weights.tensors import ArrayTensor, Tensor

# The opset of the calls that are written.
_OPSET = 21


class Unsupported(Exception):
    """A valid use of an operator that netcap does not read. The text follows the operator's name in a refusal."""


class Names:
    """Gives tensors names that the model does not use."""

    def __init__(self, file: OnnxFile, calls: Sequence[Call]) -> None:
        self._taken = {
            *file.initializers,
            *file.inputs,
            *(name for call in calls for name in (*call.reads, *call.writes)),
        }
        self._numbers = count(1)

    def after(self, stem: str) -> str:
        candidates: Iterator[str] = (f"{stem}#{number}" for number in self._numbers)
        return next(name for name in candidates if name not in self._taken)


class Writer:
    """Collects the calls that replace one call. Each method returns the name of its result."""

    def __init__(self, stem: str, names: Names, known: KnownValues) -> None:
        self.stem, self.names, self.known = stem, names, known
        self.calls: list[Call] = []

    def add(self, operator: str, /, *inputs: str, opset: int = _OPSET, **attributes: Any) -> str:
        """Adds a call. An attribute that is None or an empty list is left out."""
        given = {name: helper.make_attribute(name, v) for name, v in attributes.items() if v is not None and v != []}
        return self._append(Call(operator, "", opset, inputs, (), given))

    def own(self, operator: str, *inputs: str, **settings: Any) -> str:
        return self._append(Call(operator, OWN_DOMAIN, 1, inputs, (), {}, settings=settings))

    def amend(self, **settings: Any) -> None:
        """Gives the last call settings for which ONNX has no attribute."""
        self.calls[-1] = replace(self.calls[-1], settings=settings)

    def constant(self, value: Tensor | float) -> str:
        tensor = value if isinstance(value, Tensor) else ArrayTensor(self.stem, np.array(value, np.float32))
        return self._append(constant_call(tensor, ""))

    def like(self, value: float, x: str) -> str:
        """A constant of x's type."""
        return self.add("CastLike", self.constant(value), x)

    def move_axis(self, x: str, source: int, destination: int) -> str:
        if value := self.known.get(x):
            return self.add("Transpose", x, perm=moved_order(len(value.shape), source, destination))
        return self.own(MOVE_AXIS, x, source=source, destination=destination)

    def value(self, name: str, otherwise: str) -> Tensor:
        if tensor := self.known.get(name):
            return tensor
        raise Unsupported(otherwise)

    def ending_in(self, result: str, output: str) -> list[Call]:
        """The calls, with the result under the name that the replaced call gave it."""
        if not self.calls or self.calls[-1].outputs != (result,):
            self.add("Identity", result)
        return [*self.calls[:-1], replace(self.calls[-1], outputs=(output,))]

    def _append(self, call: Call) -> str:
        self.calls.append(replace(call, outputs=(self.names.after(self.stem),)))
        self.known.add(self.calls[-1])
        return self.calls[-1].outputs[0]


def unsupported(call: Call, why: object) -> Call:
    """The same call under a name that no table holds. So it is refused by that name, unless it is cut off."""
    return replace(call, operator=f"{call.operator} {why}")


@operator(f"{OWN_DOMAIN}.{MOVE_AXIS}", Trait.VIEW | Trait.COMMUTES | Trait.ANY_TYPE)
def move_axis(context: OperatorContext, x: Node, *, source: int, destination: int) -> Node:
    return context.builder.move_axis(x, source, destination)
