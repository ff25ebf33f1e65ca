"""The rules for operators that turn scores into labels, or labels into others."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netcap.engine.special import logistic
from netcap.loaders.heads.predictions import Labels, Meaning, Scores, Summary, require
from netcap.loaders.onnx.operators.arguments import axis_of
from netcap.loaders.onnx.tails.rules import TailCall, reduced, rule, softmax_of
from netcap.weights.tensors import Array


def largest(scores: Scores) -> Labels:
    require(scores.rises)
    return Labels(np.arange(scores.classes), lambda values: scores.compute(values).argmax(axis=1))


def above_middle(scores: Scores, table: Array, or_equal: bool = False) -> Labels:
    compare = np.greater_equal if or_equal else np.greater
    require(scores.classes == 1 and scores.rises)
    return Labels(table, lambda values: compare(scores.compute(values)[:, 0], scores.middle).astype(np.int64))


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
    return tail.same_shape(above_middle(scores, np.array([False, True]), tail.call.operator.endswith("Equal")))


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
        transformed = softmax_of(scores)
    elif transform == "LOGISTIC":
        transformed = replace(scores.then(logistic), marks=logistic(scores.marks))
    return [tail.result(labels, shape[:1], table.dtype), tail.result(transformed, shape, position=1)]
