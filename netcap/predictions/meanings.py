"""Tracks whether the operators after a head keep the predictions that the scores make."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from netcap.errors import NetcapError
from netcap.graph.activations import HardSigmoid, Sigmoid
from netcap.graph.nodes import Graph
from netcap.graph.primitives import Activation
from netcap.options import Shape
from netcap.weights.tensors import Array


class NotKnownToKeep(Exception):
    """An operator may change the predictions."""


def require(condition: object) -> None:
    if not condition:
        raise NotKnownToKeep


@dataclass(frozen=True)
class Scores:
    """Each example's scores, in the order of the classes, through a function that strictly rises or strictly falls."""

    classes: int
    # In row-major order, the distance from one class to the next.
    stride: int
    # What the scores -inf, 0 and inf have become. The middle one says something only of a single score.
    marks: Array
    # A reader could take another value than the middle one for the threshold of a single score.
    shifted: bool = False
    # The operator that made them fall.
    turned_by: str = ""

    @property
    def rises(self) -> bool:
        return bool(self.marks[0] < self.marks[2])

    @property
    def middle(self) -> float:
        return float(self.marks[1])

    @property
    def has_threshold(self) -> bool:
        return self.classes == 1 and (not self.shifted or self.middle == 0 or list(self.marks) == [0, 0.5, 1])

    @property
    def least(self) -> float:
        return float(min(self.marks[0], self.marks[2]))

    def lie_along(self, shape: Shape, axis: int) -> bool:
        """This axis holds each example's classes, and nothing else."""
        if not (self.classes > 1 and -len(shape) <= axis < len(shape)):
            return False
        return shape[axis] == self.classes and math.prod(shape[axis:][1:]) == self.stride


@dataclass(frozen=True)
class Labels:
    """For each example, the entry of the table that belongs to its predicted class. The table strictly increases."""

    table: Array
    # The table was stored in the file.
    looked_up: bool = False

    def with_table(self, table: Array) -> Labels:
        require(table.shape == self.table.shape and (table[:-1] < table[1:]).all())
        return replace(self, table=table)

    @property
    def is_progression(self) -> bool:
        if self.table.dtype.kind not in "biuf":
            return False
        steps = np.diff(self.table.astype(np.float64))
        return bool((steps == steps[:1]).all())


@dataclass(frozen=True)
class Summary:
    """A value for each example that names no class, such as its largest probability."""

    # It is the sum of scores that are all positive.
    positive: bool = False


Meaning = Scores | Labels | Summary


@dataclass(frozen=True)
class Predictions:
    """The fields of a `Model` that concern its predictions."""

    fault: NetcapError | None = None
    threshold: float | None = None
    label_entries: int = 0


def without_head(graph: Graph) -> Predictions:
    """Judges a graph from which nothing was cut off. A HardSigmoid is no head, but has no sign either."""
    node, *others = graph.outputs
    operation = node.measured_operation
    is_probability = isinstance(operation, Activation) and isinstance(operation.function, HardSigmoid | Sigmoid)
    if others or node.size > 1 or not is_probability:
        return Predictions(threshold=0.0)
    fault = NetcapError(
        f"the output {node.name!r} lies between 0 and 1, so its threshold is not its sign",
        f"Name the score before that activation, as in {output_flags([node.inputs[0].name])}.",
    )
    return Predictions(fault, 0.5)


def threshold_of(outputs: Sequence[Meaning | None]) -> float | None:
    """The decision threshold of the first of these outputs that holds floats."""
    for meaning in outputs:
        if not isinstance(meaning, Labels):
            return meaning.middle if isinstance(meaning, Scores) and meaning.has_threshold else None
        if meaning.table.dtype.kind == "f":
            return float(meaning.table.mean()) if len(meaning.table) == 2 else None
    return None


def output_flags(names: Iterable[str]) -> str:
    return " ".join(f"--output {shlex.quote(name)}" for name in names)


def prediction_fault(why: str, instead: Sequence[str]) -> NetcapError:
    return NetcapError(
        f"what was cut off with the head may change the predictions: {why}",
        f"If the largest entry of {instead[0]!r}, or the sign of a single one, is the prediction that you mean, "
        f"give {output_flags(instead[:1])}.",
    )
