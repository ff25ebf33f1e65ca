"""Feeds examples to onnxruntime, in batches of a size that changes no result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from onnx import ValueInfoProto

from netcap.data.sample import Sample
from netcap.errors import NetcapError
from netcap.graph.nodes import Model
from netcap.loaders.onnx.file import element_type
from netcap.options import Shape
from netcap.predictions.runtime import Batch, CannotRun
from netcap.weights.tensors import Array

# In a fixed batch, a tensor may have this many entries.
_MOST_ENTRIES = 2**26


class _NotABatch(CannotRun):
    """The model ran on several examples, but its outputs cannot be split among them."""


@contextmanager
def failing_to(verb: str) -> Iterator[None]:
    """Turns onnxruntime's errors, which have no common class, into CannotRun."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split()).rpartition(" : ")[2][-200:].rstrip(".")
        raise CannotRun(f"onnxruntime {onnxruntime.__version__} cannot {verb} it: {reason}") from error


def declared_axes(value: ValueInfoProto) -> tuple[int | None, ...]:
    return tuple(axis.dim_value if axis.dim_value > 0 else None for axis in value.type.tensor_type.shape.dim)


class Feeder:
    def __init__(
        self,
        sessions: Sequence[Any],
        settings: Any,
        inputs: Mapping[str, ValueInfoProto],
        sample: Sample,
        model: Model | None,
    ) -> None:
        self.sessions, self.settings, self.given, self.examples = sessions, settings, sample.given, len(sample)
        self.names = [([i.name for i in s.get_inputs()], [o.name for o in s.get_outputs()]) for s in sessions]
        self.types = {name: element_type(inputs[name].type.tensor_type.elem_type) for name in self.given}
        self.example_shapes: dict[str, Shape] = {}
        self.has_batch_axis = all(x.shape[1:2] == (1,) for x in self.given.values())
        firsts = {size for name in self.given for size in declared_axes(inputs[name])[:1] if size}
        # The batch size that the file takes, and the different examples that go into one batch. None is any number.
        self.fixed = self.step = max(firsts, default=None) if self.has_batch_axis else 1
        # Without a graph, it is a guess that the first free axis is the batch. Recurrent layers put time there.
        has_choice = any(None in axes[1:] or not axes for axes in (declared_axes(inputs[name]) for name in self.given))
        self.batch_axis_is_guessed = not (model or self.fixed) and sample.batch_axis_was_added and has_choice
        sizes = [node.size for node in model.graph.nodes] if model else [x[0].size for x in self.given.values()]
        if self.fixed and self.fixed > 1 and self.fixed * max(sizes) > _MOST_ENTRIES:
            raise CannotRun(f"its fixed batch of {self.fixed:,} examples is too large for onnxruntime")

    def choose_batch_size(self, may_mix: bool, tolerance: float) -> Batch:
        """Examples share a batch only if a few give the same in one as alone. Returns the outputs of the first."""
        some = np.unique(np.linspace(0, self.examples - 1, 3).astype(np.int64))
        # A fixed batch is filled with copies.
        calls = [self._calls(np.full((1, self.fixed or 1), example)) for example in some]
        alone = [{name: y[0] for name, y in outputs.items()} for outputs in calls]
        if not all(_close(rows[0], rows, tolerance) for each in alone for rows in each.values()):
            raise CannotRun("its outputs do not hold the examples of its fixed batch along their first axis")
        try:
            mixed = self.run(some)
        except CannotRun as reason:
            # onnxruntime itself fails on a batch if the export has built in a batch of 1.
            agrees = [False] if isinstance(reason, _NotABatch) else None
        else:
            # With a scale from the whole batch, only the shapes can be expected to agree.
            slack = tolerance if may_mix else None
            agrees = [
                all(_close(each[name][0], mixed[name][i : i + 1], slack) for i, each in enumerate(alone))
                for name in mixed
            ]
        if agrees and not any(agrees) and self.batch_axis_is_guessed:
            raise NetcapError(
                "the first axis of the model's input is no batch: the entries along it affect each other's outputs",
                "Save each example with all axes of the input, and 1 for the batch. For a recurrent layer, which takes "
                "time first, that is [m, time, 1, features].",
            )
        if not (may_mix and agrees and all(agrees)):
            self.step = 1
        return alone[0]

    def run(self, chosen: slice | Array) -> Batch:
        positions = np.arange(*chosen.indices(self.examples)) if isinstance(chosen, slice) else chosen
        count, step = len(positions), self.step or len(positions)
        # Copies fill up the last batch, and a fixed batch that may hold only one example.
        distinct = np.resize(positions, (-(-count // step), step))
        outputs = self._calls(distinct.repeat((self.fixed or step) // step, axis=1))
        return {name: y[:, :step].reshape(distinct.size, -1)[:count] for name, y in outputs.items()}

    def _calls(self, positions: Array) -> Batch:
        """One call for each row of positions. The outputs have the shape (calls, batch, entries)."""
        calls, size = positions.shape
        feeds = {}
        for name, x in self.given.items():
            examples = x[positions, 0] if self.has_batch_axis else x[positions[:, 0]]
            feeds[name] = np.asarray(examples, self.types[name], order="C")
        outputs: dict[str, Array] = {}
        with failing_to("run"):
            for session, (inputs, names) in zip(self.sessions, self.names, strict=True):
                # Threads wait for each other between two calls, so as little as possible happens there.
                ready = [{name: feeds[name][call, ...] for name in inputs} for call in range(calls)]
                results = [session.run(names, each, self.settings) for each in ready]
                outputs |= zip(names, map(np.stack, zip(*results, strict=True)), strict=True)
        for name, y in outputs.items():
            self.example_shapes.setdefault(name, y.shape[2:] if size > 1 else y.shape[1:])
            if y[0].size % size:
                raise _NotABatch(f"its output {name!r} does not hold a part for each example of a batch")
        return {name: y.reshape(calls, size, -1) for name, y in outputs.items()}


def _close(row: Array, rows: Array, tolerance: float | None) -> bool:
    """Without a tolerance, whether the shapes agree."""
    if row.shape != rows.shape[1:] or tolerance is None:
        return row.shape == rows.shape[1:]
    if row.dtype.kind != "f":
        return bool((rows == row).all())
    largest = np.abs(row[np.isfinite(row)]).max(initial=0)
    return np.allclose(rows, row, 0, tolerance * float(largest), equal_nan=True)
