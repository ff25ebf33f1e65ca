"""Gives a model its examples in batches, and tries whether a batch changes their results."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from netcap.errors import NetcapError
from netcap.options import Shape
from netcap.predictions.runtime import Batch, CannotRun
from netcap.weights.tensors import Array

# What a batch gives in one output: the same as each example alone, the same along another axis than the first, other
# values, or no part for each example. Or else the model fails on a batch.
Finding = Literal["same", "other axis", "differs", "no parts", "fails"]


class Feeder(ABC):
    """Splits the examples into the calls that a model takes, and its outputs among the examples."""

    def __init__(self, examples: int, fixed: int | None) -> None:
        self.examples = examples
        # The batch size that the model takes, and the different examples that go into one batch. None is any number.
        self.fixed = self.step = fixed
        self.example_shapes: dict[str, Shape] = {}

    @abstractmethod
    def call(self, positions: Array) -> Batch:
        """Calls the model once for each row of positions, and stacks each output over the calls."""

    def run(self, chosen: slice | Array) -> Batch:
        positions = np.arange(*chosen.indices(self.examples)) if isinstance(chosen, slice) else chosen
        count, step = len(positions), self.step or len(positions)
        # Copies fill up the last batch, and a fixed batch that may hold only one example.
        distinct = np.resize(positions, (-(-count // step), step))
        outputs = self._split(distinct.repeat((self.fixed or step) // step, axis=1))
        return {name: y[:, :step].reshape(distinct.size, -1)[:count] for name, y in outputs.items()}

    def try_batch(self, tolerance: float) -> set[Finding]:
        """Runs a few examples alone and together. From then on they share a batch only if all is the same."""
        some = np.linspace(0, self.examples - 1, 1 if self.fixed == 1 else 3).astype(np.int64)
        calls = [self._split(np.full((1, self.fixed or 1), example)) for example in some]
        if not all(_close(y[0], np.broadcast_to(y[0, 0], y[0].shape), tolerance) for c in calls for y in c.values()):
            raise CannotRun("its outputs do not hold the examples of its fixed batch along their first axis")
        if self.fixed == 1:
            return {"same"}
        findings: set[Finding]
        try:
            together = self.run(some) if self.fixed else {name: y[0] for name, y in self.call(some[None]).items()}
        except (CannotRun, NetcapError):
            findings = {"fails"}
        else:
            findings = {
                _finding([each[name][0, 0] for each in calls], self.example_shapes[name], y, tolerance)
                for name, y in together.items()
            }
        if findings != {"same"}:
            self.step = 1
        return findings

    def _split(self, positions: Array) -> Batch:
        """The outputs in the shape (calls, batch, entries)."""
        (calls, size), outputs = positions.shape, self.call(positions)
        for name, y in outputs.items():
            self.example_shapes.setdefault(name, y.shape[2:] if size > 1 else y.shape[1:])
            if y[0].size % size:
                raise CannotRun(f"its output {name!r} does not hold a part for each example of a batch")
        return {name: y.reshape(calls, size, -1) for name, y in outputs.items()}


def _finding(alone: list[Array], shape: Shape, together: Array, tolerance: float) -> Finding:
    count = len(alone)
    if any(row.size * count != together.size for row in alone):
        return "no parts"
    rows = np.stack(alone)
    if _close(rows, together.reshape(rows.shape), tolerance):
        return "same"
    sizes = enumerate(zip(shape, together.shape, strict=False))
    moved = (np.moveaxis(together, axis, 0) for axis, pair in sizes if pair == (1, count))
    return "other axis" if any(_close(rows, y.reshape(rows.shape), tolerance) for y in moved) else "differs"


def _close(first: Array, second: Array, tolerance: float) -> bool:
    if first.dtype.kind != "f":
        # Rounding may swap a few of many labels.
        return bool((first == second).mean() > 0.9)
    largest = np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(second, first, 0, tolerance * float(largest), equal_nan=True)
