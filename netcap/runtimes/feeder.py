"""Gives a model its examples in batches, and tries whether a batch changes their results."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from typing import Literal

import numpy as np

from netcap.engine import threads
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
        # The outputs of the examples that the trial ran.
        self._alone: dict[int, Batch] = {}

    @abstractmethod
    def call(self, positions: Array) -> Batch:
        """Calls the model once for each row of positions, and stacks each output over the calls."""

    def run(self, chosen: slice | Array) -> Batch:
        positions = np.arange(*chosen.indices(self.examples)) if isinstance(chosen, slice) else chosen
        count, step = len(positions), self.step or len(positions)
        if count == 1 and positions[0] in self._alone:
            return self._alone[positions[0]]
        # Copies fill up the last batch, and a fixed batch that may hold only one example.
        distinct = np.resize(positions, (-(-count // step), step))
        outputs = self._split(distinct.repeat((self.fixed or step) // step, axis=1))
        return {name: y[:, :step].reshape(distinct.size, -1)[:count] for name, y in outputs.items()}

    def try_batch(self, tolerance: float, parallel: bool = False) -> set[Finding]:
        """Runs a few examples alone and together. From then on they share a batch only if all is the same."""
        some = np.linspace(0, self.examples - 1, 1 if self.fixed == 1 else 3).astype(np.int64)
        trials = [partial(self._together, some), *(partial(self._one, example, tolerance) for example in some)]
        together, *alone = (threads.in_turn if parallel else map)(operator.call, trials)
        self._alone = dict(zip(some.tolist(), alone, strict=True))
        findings: set[Finding] = {
            _finding([each[name][0] for each in alone], self.example_shapes[name], y, tolerance)
            for name, y in together.items()
        } or {"same" if self.fixed == 1 else "fails"}
        if findings != {"same"}:
            self.step = 1
        return findings

    def _one(self, example: int, tolerance: float) -> Batch:
        copies = {name: y[0] for name, y in self._split(np.full((1, self.fixed or 1), example)).items()}
        if not all(_close(y, np.broadcast_to(y[0], y.shape), tolerance) for y in copies.values()):
            raise CannotRun("its outputs do not hold the examples of its fixed batch along their first axis")
        return {name: y[:1] for name, y in copies.items()}

    def _together(self, some: Array) -> Batch:
        """Nothing, if the model takes no batch or fails on it."""
        with suppress(CannotRun, NetcapError):
            if self.fixed != 1:
                return self.run(some) if self.fixed else {name: y[0] for name, y in self.call(some[None]).items()}
        return {}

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
