"""What a tensor after a head can be known to hold."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from netcap.options import Shape
from netcap.weights.tensors import Array

Function = Callable[[Array], Array]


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
    # From the network's scores, as (examples, outputs), to these.
    compute: Function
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
    def least(self) -> float:
        return float(min(self.marks[0], self.marks[2]))

    def lie_along(self, shape: Shape, axis: int) -> bool:
        """This axis holds each example's classes, and nothing else."""
        if not (self.classes > 1 and -len(shape) <= axis < len(shape)):
            return False
        return shape[axis] == self.classes and math.prod(shape[axis:][1:]) == self.stride

    def then(self, function: Function) -> Scores:
        return replace(self, compute=lambda scores: function(self.compute(scores)))


@dataclass(frozen=True)
class Labels:
    """For each example, the entry of the table that belongs to its predicted class. The table strictly increases."""

    table: Array
    # From the network's scores to the index of the class.
    compute: Function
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
    """Something of each example that names no class, such as its largest probability."""

    # It is the sum of scores that are all positive.
    positive: bool = False


Meaning = Scores | Labels | Summary
