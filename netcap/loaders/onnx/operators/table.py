"""The table with one record for each ONNX operator.

`lower` and `fold` take a context, then the operator's inputs in order, with None for one that is left out. Attributes
come as keywords with the specification's defaults. Where an attribute became an input in a later opset, one parameter
takes both.
"""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from netcap import limits
from netcap.errors import ShapeError
from netcap.graph.builder import Builder
from netcap.graph.nodes import Node
from netcap.loaders.calls import Trait
from netcap.weights.tensors import Array, Tensor

Value = Node | Tensor
Rule = TypeVar("Rule", bound=Callable[..., Any])

# Unknown operators that hold or hide weights must be refused, rather than cut off with a head.
_WEIGHTED = re.compile(
    r"Gemm|MatMul|Conv|Einsum|Attention|Linear(Classifier|Regressor)|TreeEnsemble|^SVM|^(LSTM|GRU|RNN|If|Loop|Scan)\b"
)


@dataclass(frozen=True)
class OperatorContext:
    """The builder and the shared state that an operator's lowering works with."""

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
class FoldContext:
    # The opset in which the operator last changed.
    version: int
    # The type of each output. The caller casts the results to these.
    types: Sequence[np.dtype[Any]]


@dataclass(frozen=True)
class Operator:
    traits: Trait = Trait.NONE
    # Adds its primitives to the graph. A computed input arrives as a Node, and a constant as a Tensor.
    lower: Callable[..., Node | list[Node]] | None = None
    # The attributes that `lower` takes without naming them.
    further_attributes: Sequence[str] = ()
    # Whether the inputs at these positions may be the computed ones, and how to name the operator if not.
    accepts: Callable[[set[int]], bool] = lambda computed: computed == {0}
    otherwise: str = "with computed weights or indices"
    # Evaluates it on constant arrays. Floats of 16 bits arrive as float32.
    fold: Callable[..., Any] | None = None
    # For an entrywise operator, its value at its operands: the inputs, then these attributes with their defaults.
    function: Callable[..., Array] | None = None
    operand_attributes: Mapping[str, float] = field(default_factory=dict)
    # For one that stands for several others, writes those. It takes a Writer, and gives the name of its result.
    spell: Callable[..., str] | None = None
    # A type, or the position of the input that has it. None for that of the first computed input.
    result_type: type | int | None = None
    # The positions of the inputs that it reads as categories, if they are computed.
    categories: Sequence[int] = ()

    @property
    def folds(self) -> bool:
        return self.fold is not None or Trait.FOLDS_LAZILY in self.traits

    @cached_property
    def known_attributes(self) -> set[str]:
        return set(inspect.signature(self.lower).parameters).union(self.further_attributes) if self.lower else set()


OPERATORS: dict[str, Operator] = {}


def define(name: str, traits: Trait = Trait.NONE, **fields: Any) -> None:
    """Enters an operator into the table. One with a `function` is folded by it, unless it names another `fold`."""
    assert name not in OPERATORS, f"{name} is defined twice"
    if "function" in fields:
        fields.setdefault("fold", entrywise_fold(fields["function"]))
    OPERATORS[name] = Operator(traits, **fields)


def _defining(rule_field: str, name: str, traits: Trait = Trait.NONE, **fields: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        define(name, traits, **fields, **{rule_field: rule})
        return rule

    return register


# Decorators that define an operator, with the function as its `lower`, its `fold` or its `spell`.
operator = partial(_defining, "lower")
folds = partial(_defining, "fold")
composite = partial(_defining, "spell")


def unknown(operator_name: str) -> Operator:
    """The record of an operator that the table lacks. A namesake in another domain plays the same part in a head."""
    namesake = OPERATORS.get(operator_name, Operator()).traits & (Trait.HEAD | Trait.JOINS | Trait.TOTALS)
    return Operator(Trait.WEIGHTED if _WEIGHTED.search(operator_name) else namesake)


def named(trait: Trait) -> list[str]:
    return [name for name, record in OPERATORS.items() if trait in record.traits]


def any_inputs(computed: set[int]) -> bool:
    return True


def one_factor(computed: set[int]) -> bool:
    return not {0, 1} <= computed


def aligned_shape(shape: tuple[int, ...], axis: int, rank: int) -> tuple[int, ...]:
    """The shape that lines a second operand up with the first from a given axis, as opsets before 7 allowed."""
    if not 0 <= axis <= rank - len(shape):
        raise ShapeError(f"the shape {list(shape)} does not fit from axis {axis}")
    return shape + (1,) * (rank - axis - len(shape))


def entrywise_fold(function: Callable[..., Array]) -> Callable[..., Array]:
    def fold(context: FoldContext, x: Array, *others: Array, axis: int | None = None, broadcast: int = 0) -> Array:
        if broadcast and axis is not None and others[0].size > 1:
            others = (others[0].reshape(aligned_shape(others[0].shape, axis, x.ndim)),)
        # Old opsets infer the shape of the first input, so the size may not have been checked yet.
        size = math.prod(np.broadcast_shapes(x.shape, *(other.shape for other in others)))
        limits.CONSTANT_BYTES.check(size * context.types[0].itemsize, "the constant")
        return function(x, *others)

    return fold
