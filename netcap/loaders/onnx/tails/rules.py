"""The operators that are known to keep predictions. Each rule gives the meaning of a result, or declines."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from netcap.engine.special import logistic
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.file import is_float
from netcap.loaders.onnx.lowering import Tensors
from netcap.loaders.onnx.operators.arguments import axis_of, integers
from netcap.loaders.onnx.operators.rounding import OnGrid
from netcap.loaders.onnx.operators.table import OPERATORS, named
from netcap.options import Shape
from netcap.predictions.meanings import Labels, Meaning, NotKnownToKeep, Scores, Summary, require
from netcap.weights.tensors import Array

Kind = TypeVar("Kind", Scores, Labels, Summary)
# With less of their size between the least and the largest value, float32 would make ties of different scores.
_LEAST_SPREAD = 1e-2
_SMALLEST, _LARGEST = 1e-20, 1e20


@dataclass(frozen=True)
class TailCall:
    """A call after a head, with what is known of its inputs."""

    call: Call
    tensors: Tensors
    meanings: Mapping[str, Meaning]

    def __getitem__(self, position: int) -> Meaning | None:
        return self.meanings.get(self.call.inputs[position])

    def operand(self, position: int, kind: type[Kind]) -> Kind:
        meaning = self[position]
        if not isinstance(meaning, kind):
            raise NotKnownToKeep
        return meaning

    def first(self) -> Meaning:
        require(self.call.inputs[0] in self.meanings)
        return self.meanings[self.call.inputs[0]]

    def shape(self, position: int = 0) -> Shape:
        return self.tensors.tensor(self.call.inputs[position]).shape

    def constant(self, position: int) -> Array:
        require(self.call.inputs[position] in self.tensors.constants)
        return self.tensors.constants[self.call.inputs[position]].whole()

    def number(self, position: int) -> float:
        """The same for all classes."""
        values = self.constant(position)
        require(values.size and values.dtype.kind not in "OUSc" and (values == values.flat[0]).all())
        return float(values.flat[0])

    def function(self, *operands: Array | float) -> Array:
        function = OPERATORS[self.call.operator].function
        assert function is not None
        return function(*operands)

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.call.values().get(name, default)

    def same_shape(self, meaning: Meaning) -> list[Meaning]:
        """For an operator whose shape the lowering can work out."""
        sizes = {self.tensors.nodes[name].size for name in self.call.reads if name in self.meanings}
        self.tensors.add(self.call)
        require(self.tensors.nodes[self.call.outputs[0]].size == max(sizes))
        return [meaning]

    def result(self, meaning: Meaning, shape: Shape, dtype: Any = np.float32, position: int = 0) -> Meaning:
        if name := self.call.outputs[position]:
            self.tensors.add_input(name, shape, np.dtype(dtype))
        return meaning


Rule = Callable[[TailCall], list[Meaning]]
RULES: dict[str, Rule] = {}


def rule(*operators: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register


def reduced(shape: Shape, axis: int, keep: int) -> Shape:
    axis = axis_of(axis, len(shape))
    return (*shape[:axis], *((1,) if keep else ()), *shape[axis + 1 :])


@rule(*named(Trait.RESHAPE))
def reshape(tail: TailCall) -> list[Meaning]:
    return tail.same_shape(tail.first())


@rule("Transpose")
def transpose(tail: TailCall) -> list[Meaning]:
    meaning, shape = tail.first(), tail.shape()
    tail.same_shape(meaning)
    order = tail.attribute("perm") or range(len(shape))[::-1]
    long_axes = [axis for axis in order if shape[axis] > 1]
    if long_axes == sorted(long_axes):
        return [meaning]
    scores = tail.operand(0, Scores)
    require(len(long_axes) == 2 and any(scores.lie_along(shape, axis) for axis in long_axes))
    return [replace(scores, stride=shape[long_axes[1]] if scores.lie_along(shape, long_axes[0]) else 1)]


@rule("Rounding")
def rounding(tail: TailCall) -> list[Meaning]:
    require(tail.call.is_rounding)
    grid = tail.call.settings["rounding"].for_shape(tail.shape())
    # A scale for each class would favour some of them.
    require(not isinstance(grid, OnGrid) or grid.scale.size == grid.zero_point.size == 1)
    return [tail.result(tail.operand(0, Scores), tail.shape())]


@rule(*named(Trait.CAST))
def cast(tail: TailCall) -> list[Meaning]:
    meaning, dtype = tail.first(), tail.tensors.result_type(tail.call)
    if isinstance(meaning, Labels):
        is_text = meaning.table.dtype.kind in "OUS"
        require(dtype.hasobject or not is_text)
        return tail.same_shape(meaning if dtype.hasobject else meaning.with_table(meaning.table.astype(dtype)))
    require(is_float(dtype) and dtype.itemsize > 1)
    return tail.same_shape(meaning)


def through(tail: TailCall, scores: Scores, function: Callable[[Array], Array]) -> Scores:
    """The scores after a function, which must strictly rise or strictly fall wherever it is defined."""
    marks = function(scores.marks)
    spread, size = abs(marks[2] - marks[0]), max(abs(marks[0]), abs(marks[2]))
    is_open = np.isinf(scores.marks).any() or tail.call.operator == "Log"
    require((is_open and spread == math.inf) or (_SMALLEST < spread < _LARGEST and spread >= _LEAST_SPREAD * size))
    result = replace(scores, marks=marks)
    return result if result.rises == scores.rises else replace(result, turned_by=str(tail.call))


@rule(*named(Trait.MONOTONE))
def monotone(tail: TailCall) -> list[Meaning]:
    scores = tail.operand(0, Scores)
    result = through(tail, scores, tail.function)
    # Of a probability, a second Sigmoid or Tanh never reaches its own threshold.
    if tail.call.operator in ("Sigmoid", "Tanh") and scores.middle != 0:
        result = replace(result, shifted=True)
    return tail.same_shape(result)


@rule("Add", "Sub", "Mul", "Div")
def arithmetic(tail: TailCall) -> list[Meaning]:
    operator, divisor = tail.call.operator, tail[1]
    if operator == "Div" and isinstance(divisor, Summary):
        scores, shape = tail.operand(0, Scores), tail.shape()
        axes = [axis for axis in range(len(shape)) if scores.lie_along(shape, axis)]
        require(divisor.positive and scores.least >= 0 and axes and tail.shape(1) == reduced(shape, axes[0], 1))
        return tail.same_shape(_between(scores, 0.0, 1.0))
    position = 0 if tail[0] else 1
    scores, number = tail.operand(position, Scores), tail.number(1 - position)
    require(math.isfinite(number) and (position == 0 or operator != "Div"))
    result = through(tail, scores, lambda x: tail.function(number, x) if position else tail.function(x, number))
    if operator in ("Add", "Sub") and number:
        result = replace(result, shifted=True)
    return tail.same_shape(result)


def _between(scores: Scores, low: float, high: float) -> Scores:
    return replace(scores, marks=np.array([low, math.nan, high] if scores.rises else [high, math.nan, low]))


@rule("Softmax", "LogSoftmax")
def softmax(tail: TailCall) -> list[Meaning]:
    scores, shape = tail.operand(0, Scores), tail.shape()
    if tail.call.opset >= 13:
        require(scores.lie_along(shape, tail.attribute("axis", -1)))
    else:
        # The older form works on all axes from this one on.
        require(scores.lie_along((math.prod(shape[axis_of(tail.attribute("axis", 1), len(shape)) :]),), 0))
    return tail.same_shape(_between(scores, *((0.0, 1.0) if tail.call.operator == "Softmax" else (-math.inf, 0.0))))


@rule("Normalizer")
def normalizer(tail: TailCall) -> list[Meaning]:
    scores = tail.operand(0, Scores)
    require(scores.lie_along(tail.shape(), -1) and scores.least >= 0)
    require(tail.attribute("norm", "MAX") in ("L1", "L2", "MAX"))
    return [tail.result(_between(scores, 0.0, 1.0), tail.shape())]


@rule("ReduceSum", "ReduceMax")
def summary(tail: TailCall) -> list[Meaning]:
    scores, axes = tail.operand(0, Scores), tail.attribute("axes")
    if len(tail.call.reads) > 1:
        axes = integers(tail.tensors.constants.get(tail.call.inputs[1]))
    require(axes and len(axes) == 1 and scores.lie_along(tail.shape(), axes[0]))
    shape = reduced(tail.shape(), axes[0], tail.attribute("keepdims", 1))
    return [tail.result(Summary(positive=scores.least >= 0 and tail.call.operator == "ReduceSum"), shape)]


@rule("Concat")
def pair(tail: TailCall) -> list[Meaning]:
    """[1 - p, p] from a single score."""
    parts = [tail.operand(position, Scores) for position in range(len(tail.call.inputs))]
    if len(parts) == 1:
        return tail.same_shape(parts[0])
    no, yes, *others = parts
    shape, axis = tail.shape(), axis_of(tail.attribute("axis"), len(tail.shape()))
    require(not others and no.classes == yes.classes == shape[axis] == 1 and shape == tail.shape(1))
    require(yes.rises and not no.rises and no.middle == yes.middle)
    ends = [*no.marks, *yes.marks]
    both = Scores(2, math.prod(shape[axis + 1 :]), np.array([min(ends), math.nan, max(ends)]))
    return [tail.result(both, (*shape[:axis], 2, *shape[axis + 1 :]))]


def largest(scores: Scores) -> Labels:
    require(scores.rises)
    return Labels(np.arange(scores.classes))


def above_middle(scores: Scores, table: Array) -> Labels:
    require(scores.classes == 1 and scores.rises)
    return Labels(table)


def looked_up(labels: Labels, table: Array) -> Labels:
    indices = labels.table
    require(table.ndim == 1 and indices.dtype.kind in "iu" and indices[0] >= 0 and indices[-1] < len(table))
    return replace(labels.with_table(table[indices]), looked_up=True)


def _listed_labels(tail: TailCall, *attributes: str) -> Array:
    """The one of these attributes that the call has."""
    lists = [tail.attribute(name) for name in attributes if tail.attribute(name)]
    require(len(lists) == 1)
    return np.array(lists[0])


@rule("ArgMax")
def arg_max(tail: TailCall) -> list[Meaning]:
    scores, axis = tail.operand(0, Scores), tail.attribute("axis", 0)
    require(scores.lie_along(tail.shape(), axis) and not tail.attribute("select_last_index"))
    return [tail.result(largest(scores), reduced(tail.shape(), axis, tail.attribute("keepdims", 1)), np.int64)]


@rule("TopK")
def top_k(tail: TailCall) -> list[Meaning]:
    scores, shape, axis = tail.operand(0, Scores), tail.shape(), tail.attribute("axis", -1)
    count = int(tail.number(1)) if len(tail.call.inputs) > 1 else tail.attribute("k")
    require(scores.lie_along(shape, axis) and tail.attribute("largest", 1) and 1 <= count <= scores.classes)
    require(count == 1 or tail.attribute("sorted", 1))
    axis = axis_of(axis, len(shape))
    shape = (*shape[:axis], count, *shape[axis + 1 :])
    # The first of the indices is the prediction. No rule takes a part of a tensor, so it stays the first.
    return [tail.result(Summary(), shape), tail.result(largest(scores), shape, np.int64, 1)]


@rule("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def threshold(tail: TailCall) -> list[Meaning]:
    position = 0 if tail.call.operator.startswith("Greater") else 1
    scores = tail.operand(position, Scores)
    require(tail.number(1 - position) == scores.middle)
    return tail.same_shape(above_middle(scores, np.array([False, True])))


@rule("Binarizer")
def binarizer(tail: TailCall) -> list[Meaning]:
    scores = tail.operand(0, Scores)
    require(tail.attribute("threshold", 0.0) == scores.middle)
    return [tail.result(above_middle(scores, np.array([0.0, 1.0])), tail.shape())]


@rule("Round")
def round_probability(tail: TailCall) -> list[Meaning]:
    scores = tail.operand(0, Scores)
    require(list(scores.marks) == [0, 0.5, 1])
    return tail.same_shape(above_middle(scores, np.array([0.0, 1.0])))


@rule("Sign")
def sign(tail: TailCall) -> list[Meaning]:
    scores = tail.operand(0, Scores)
    require(scores.middle == 0)
    return tail.same_shape(above_middle(scores, np.array([-1.0, 1.0])))


@rule("Where")
def where(tail: TailCall) -> list[Meaning]:
    labels = tail.operand(0, Labels)
    return tail.same_shape(labels.with_table(np.array([tail.number(2), tail.number(1)])))


@rule("Gather", "ArrayFeatureExtractor")
def lookup(tail: TailCall) -> list[Meaning]:
    if tail.call.operator == "ArrayFeatureExtractor" and isinstance(tail[0], Scores):
        # Beside the label, scikit-learn gives the score of the second of two classes.
        require(tail.constant(1).size == 1)
        return [tail.result(Summary(), (*tail.shape()[:-1], 1))]
    table, indices = tail.constant(0), tail.tensors.tensor(tail.call.inputs[1])
    shape = indices.shape if tail.call.operator == "Gather" else (1, indices.size)
    return [tail.result(looked_up(tail.operand(1, Labels), table), shape, table.dtype)]


@rule("LabelEncoder")
def label_encoder(tail: TailCall) -> list[Meaning]:
    labels = tail.operand(0, Labels)
    keys, values = _listed_labels(tail, "keys_int64s"), _listed_labels(tail, "values_int64s", "values_strings")
    require(np.array_equal(keys, labels.table))
    return [tail.result(replace(labels.with_table(values), looked_up=True), tail.shape(), values.dtype)]


@rule("ZipMap")
def zip_map(tail: TailCall) -> list[Meaning]:
    scores, table = tail.operand(0, Scores), _listed_labels(tail, "classlabels_int64s", "classlabels_strings")
    require(scores.lie_along(tail.shape(), -1) and len(table) == scores.classes)
    return [tail.result(looked_up(largest(scores), table), tail.shape())]


@rule("ClassifierHead")
def classifier_head(tail: TailCall) -> list[Meaning]:
    scores, shape = tail.operand(0, Scores), tail.shape()
    table, transform = _listed_labels(tail, "classlabels_ints", "classlabels_strings"), tail.attribute("post_transform")
    require(len(table) == max(scores.classes, 2) and (scores.classes == 1 or scores.lie_along(shape, -1)))
    labels = looked_up(largest(scores) if scores.classes > 1 else above_middle(scores, np.arange(2)), table)
    transformed: Meaning = Summary()
    if scores.classes == 1:
        shape = (shape[0], 2)
    elif transform == "NONE":
        transformed = scores
    elif transform == "SOFTMAX":
        transformed = _between(scores, 0.0, 1.0)
    elif transform == "LOGISTIC":
        transformed = replace(scores, marks=logistic(scores.marks))
    return [tail.result(labels, shape[:1], table.dtype), tail.result(transformed, shape, position=1)]
