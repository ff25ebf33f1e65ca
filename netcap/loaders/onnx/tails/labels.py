"""The rules for operators that turn scores into labels, or labels into others."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from netcap.engine.special import logistic
from netcap.loaders.heads.predictions import Labels, Meaning, Scores, Summary, require
from netcap.loaders.onnx.operators.arguments import axis_of
from netcap.loaders.onnx.tails.rules import Step, reduced, rule, softmax_of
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


def _listed_labels(step: Step, *attributes: str) -> Array:
    """The one of these attributes that the call has."""
    lists = [step.attribute(name) for name in attributes if step.attribute(name)]
    require(len(lists) == 1)
    return np.array(lists[0])


@rule("ArgMax")
def arg_max(step: Step) -> list[Meaning]:
    scores, axis = step.operand(0, Scores), step.attribute("axis", 0)
    require(scores.lie_along(step.shape(), axis) and not step.attribute("select_last_index"))
    return [step.result(largest(scores), reduced(step.shape(), axis, step.attribute("keepdims", 1)), np.int64)]


@rule("TopK")
def top_k(step: Step) -> list[Meaning]:
    scores, shape, axis = step.operand(0, Scores), step.shape(), step.attribute("axis", -1)
    count = int(step.number(1)) if len(step.call.inputs) > 1 else step.attribute("k")
    require(scores.lie_along(shape, axis) and step.attribute("largest", 1) and 1 <= count <= scores.classes)
    require(count == 1 or step.attribute("sorted", 1))
    axis = axis_of(axis, len(shape))
    shape = (*shape[:axis], count, *shape[axis + 1 :])
    # The first of the indices is the prediction. No rule takes a part of a tensor, so it stays the first.
    return [step.result(Summary(), shape), step.result(largest(scores), shape, np.int64, 1)]


@rule("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def threshold(step: Step) -> list[Meaning]:
    position = 0 if step.call.operator.startswith("Greater") else 1
    scores = step.operand(position, Scores)
    require(step.number(1 - position) == scores.middle)
    return step.same_shape(above_middle(scores, np.array([False, True]), step.call.operator.endswith("Equal")))


@rule("Binarizer")
def binarizer(step: Step) -> list[Meaning]:
    scores = step.operand(0, Scores)
    require(step.attribute("threshold", 0.0) == scores.middle)
    return [step.result(above_middle(scores, np.array([0.0, 1.0])), step.shape())]


@rule("Round")
def round_probability(step: Step) -> list[Meaning]:
    scores = step.operand(0, Scores)
    require(list(scores.marks) == [0, 0.5, 1])
    return step.same_shape(above_middle(scores, np.array([0.0, 1.0])))


@rule("Sign")
def sign(step: Step) -> list[Meaning]:
    scores = step.operand(0, Scores)
    require(scores.middle == 0)
    return step.same_shape(above_middle(scores, np.array([-1.0, 1.0])))


@rule("Where")
def where(step: Step) -> list[Meaning]:
    labels = step.operand(0, Labels)
    return step.same_shape(labels.with_table(np.array([step.number(2), step.number(1)])))


@rule("Gather", "ArrayFeatureExtractor")
def lookup(step: Step) -> list[Meaning]:
    if step.call.operator == "ArrayFeatureExtractor" and isinstance(step[0], Scores):
        # Beside the label, scikit-learn gives the score of the second of two classes.
        require(step.constant(1).size == 1)
        return [step.result(Summary(), (*step.shape()[:-1], 1))]
    table, indices = step.constant(0), step.tensors.tensor(step.call.inputs[1])
    shape = indices.shape if step.call.operator == "Gather" else (1, indices.size)
    return [step.result(looked_up(step.operand(1, Labels), table), shape, table.dtype)]


@rule("LabelEncoder")
def label_encoder(step: Step) -> list[Meaning]:
    labels = step.operand(0, Labels)
    keys, values = _listed_labels(step, "keys_int64s"), _listed_labels(step, "values_int64s", "values_strings")
    require(np.array_equal(keys, labels.table))
    return [step.result(replace(labels.with_table(values), looked_up=True), step.shape(), values.dtype)]


@rule("ZipMap")
def zip_map(step: Step) -> list[Meaning]:
    scores, table = step.operand(0, Scores), _listed_labels(step, "classlabels_int64s", "classlabels_strings")
    require(scores.lie_along(step.shape(), -1) and len(table) == scores.classes)
    return [step.result(looked_up(largest(scores), table), step.shape())]


@rule("ClassifierHead")
def classifier_head(step: Step) -> list[Meaning]:
    scores, shape = step.operand(0, Scores), step.shape()
    table, transform = _listed_labels(step, "classlabels_ints", "classlabels_strings"), step.attribute("post_transform")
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
    return [step.result(labels, shape[:1], table.dtype), step.result(transformed, shape, position=1)]
