"""Feeds examples to onnxruntime, in batches of a size that changes no result."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from netcap.data.sample import Sample
from netcap.errors import NetcapError
from netcap.graph.nodes import Model
from netcap.loaders.onnx.file import element_type
from netcap.predictions.runtime import Batch, CannotRun
from netcap.runtimes.feeder import Feeder
from netcap.runtimes.onnx.library import onnxruntime
from netcap.weights.tensors import Array

# In a fixed batch, a tensor may have this many entries.
_MOST_ENTRIES = 2**26
_OUT_OF_MEMORY = re.compile(r"bad.alloc|Failed to allocate|Cannot allocate memory")


@contextmanager
def failing_to(verb: str) -> Iterator[None]:
    """Turns onnxruntime's errors, which have no common class, into CannotRun."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
            raise NetcapError(
                f"out of memory, while onnxruntime tried to {verb} the model",
                "It holds all weights in memory. Use fewer --jobs, or a machine with more memory.",
            ) from error
        reason = " ".join(str(error).split()).rpartition(" : ")[2][-200:].rstrip(".")
        raise CannotRun(f"onnxruntime {onnxruntime.__version__} cannot {verb} it: {reason}") from error


def declared_axes(value: ValueInfoProto) -> tuple[int | None, ...]:
    return tuple(axis.dim_value if axis.dim_value > 0 else None for axis in value.type.tensor_type.shape.dim)


class SessionFeeder(Feeder):
    """Calls onnxruntime's sessions, each of which computes some of the outputs."""

    def __init__(
        self,
        sessions: Sequence[Any],
        settings: Any,
        inputs: Mapping[str, ValueInfoProto],
        sample: Sample,
        model: Model | None,
    ) -> None:
        self.sessions, self.settings, self.given = sessions, settings, sample.given
        self.names = [([i.name for i in s.get_inputs()], [o.name for o in s.get_outputs()]) for s in sessions]
        self.types = {name: element_type(inputs[name].type.tensor_type.elem_type) for name in self.given}
        self.has_batch_axis = all(x.shape[1:2] == (1,) for x in self.given.values())
        firsts = {size for name in self.given for size in declared_axes(inputs[name])[:1] if size}
        super().__init__(len(sample), max(firsts, default=None) if self.has_batch_axis else 1)
        # Without a graph, it is a guess that the first free axis is the batch. Recurrent layers put time there.
        has_choice = any(None in axes[1:] or not axes for axes in (declared_axes(inputs[name]) for name in self.given))
        self.batch_axis_is_guessed = not (model or self.fixed) and sample.batch_axis_was_added and has_choice
        sizes = [node.size for node in model.graph.nodes] if model else [x[0].size for x in self.given.values()]
        if self.fixed and self.fixed > 1 and self.fixed * max(sizes) > _MOST_ENTRIES:
            raise CannotRun(f"its fixed batch of {self.fixed:,} examples is too large for onnxruntime")

    def choose_batch_size(self, scales_by_batch: bool, is_asked_for_one: bool, tolerance: float) -> None:
        """Refuses a free batch that does not work, unless the scale comes from the batch or the user gave one of 1."""
        findings = self.try_batch(tolerance, parallel=True)
        # With a scale from the whole batch, only the shapes can be expected to agree.
        has_batch = {"same", "fails", "differs"} if scales_by_batch else {"same", "fails"}
        if self.batch_axis_is_guessed and findings.isdisjoint(has_batch):
            raise NetcapError(
                "the first axis of the model's input is no batch: the entries along it affect each other's outputs",
                "Save each example with all axes of the input, and 1 for the batch. For a recurrent layer, which takes "
                "time first, that is [m, time, 1, features].",
            )
        if scales_by_batch:
            self.step = 1
        elif findings - {"same", "other axis"} and not (self.fixed or is_asked_for_one):
            fault = "fails on" if "fails" in findings else "gives other or random results for"
            flags = " ".join(
                f"--input-shape {shlex.quote(name + '=' + ','.join(map(str, x.shape[1:])))}"
                for name, x in self.given.items()
            )
            raise NetcapError(
                f"the file declares a free batch, but {fault} more than one example",
                f"Export it again with a batch axis that works. If it only ever gets one example, give {flags}.",
            )

    def call(self, positions: Array) -> Batch:
        feeds = {}
        for name, x in self.given.items():
            examples = x[positions, 0] if self.has_batch_axis else x[positions[:, 0]]
            feeds[name] = np.asarray(examples, self.types[name], order="C")
        outputs: dict[str, Array] = {}
        with failing_to("run"):
            for session, (inputs, names) in zip(self.sessions, self.names, strict=True):
                # Threads wait for each other between two calls, so as little as possible happens there.
                ready = [{name: feeds[name][call, ...] for name in inputs} for call in range(len(positions))]
                results = [session.run(names, each, self.settings) for each in ready]
                outputs |= zip(names, map(np.stack, zip(*results, strict=True)), strict=True)
        return outputs
