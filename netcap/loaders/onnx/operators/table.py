"""The table of operators, and what their functions share.

A function takes the context, then the operator's inputs in order: a Node if computed, a Tensor if constant, None if
left out. Attributes come as keywords with the specification's defaults. Where an attribute became an input in a later
opset, one parameter takes both.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from netcap import limits
from netcap.errors import NetcapError, ShapeError, listed
from netcap.graph.builder import Builder
from netcap.graph.nodes import Node
from netcap.weights.tensors import Tensor

Value = Node | Tensor
Integers = Tensor | Sequence[int] | None
Lower = TypeVar("Lower", bound=Callable[..., Node | list[Node]])


@dataclass(frozen=True)
class OperatorContext:
    builder: Builder
    # The opset in which the operator last changed.
    version: int
    outputs: Sequence[str]
    notes: dict[str, None]
    # The position that stands for each string, and the one-hot encodings that the graph has so far.
    strings: Mapping[bytes, int]
    encodings: dict[Hashable, Node]

    def note(self, text: str) -> None:
        self.notes[text] = None


@dataclass(frozen=True)
class Operator:
    lower: Callable[..., Node | list[Node]]
    parameters: Collection[str]
    # Whether the inputs at these positions may be the computed ones, and how to name the operator if not.
    accepts: Callable[[set[int]], bool]
    otherwise: str
    # True if it only moves entries, so that integers pass through it exactly.
    any_type: bool
    many_outputs: bool


OPERATORS: dict[str, Operator] = {}


def operator(
    *names: str,
    accepts: Callable[[set[int]], bool] = lambda computed: computed == {0},
    otherwise: str = "with computed weights or indices",
    any_type: bool = False,
    many_outputs: bool = False,
) -> Callable[[Lower], Lower]:
    def register(lower: Lower) -> Lower:
        entry = Operator(lower, set(inspect.signature(lower).parameters), accepts, otherwise, any_type, many_outputs)
        OPERATORS.update(dict.fromkeys(names, entry))
        return lower

    return register


def any_inputs(computed: set[int]) -> bool:
    return True


def one_factor(computed: set[int]) -> bool:
    return not {0, 1} <= computed


def integers(value: Integers) -> list[int]:
    if not isinstance(value, Tensor):
        return list(value or ())
    if value.dtype.kind not in "iu" or len(value.shape) > 1:
        raise ShapeError(f"tensor {value.name!r} is not a list of integers")
    limits.NODES.check(value.size, f"the list {value.name!r}")
    return [int(entry) for entry in value.whole().reshape(-1)]


def number(value: Tensor | float | None, default: float) -> float:
    if not isinstance(value, Tensor):
        return default if value is None else value
    if value.size != 1:
        raise ShapeError(f"tensor {value.name!r} is not a single number")
    return float(value.whole().reshape(-1)[0])


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} does not exist in a tensor with {rank} axes")
    return axis % rank


def axes_of(axes: Integers, rank: int) -> list[int]:
    result = [axis_of(axis, rank) for axis in integers(axes)]
    if len(set(result)) < len(result):
        raise ShapeError(f"the axes {integers(axes)} name an axis twice")
    return result


def one_of(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise NetcapError(f"{name} = {value!r} is not supported", f"netcap handles: {listed(choices, 10)}.")


def flag(name: str, value: int) -> bool:
    one_of(name, value, (0, 1))
    return bool(value)


def training_refusal() -> NetcapError:
    return NetcapError("it was exported in training mode", "Export for inference: in PyTorch, call model.eval() first.")
