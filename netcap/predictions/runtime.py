"""The interface of a runtime, which runs a model on examples, and the record of one of the model's outputs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import numpy as np

from netcap.data.agreement import graph_tolerance
from netcap.data.lookups import with_direct_lookups
from netcap.data.passes import batch_size, outputs_of, prepared
from netcap.data.sample import InputForm, Sample, input_forms
from netcap.engine.special import logistic
from netcap.graph.nodes import Model
from netcap.options import Shape
from netcap.weights.tensors import Array

# Arrays of shape (examples, entries), by the name of their tensor.
Batch = Mapping[str, Array]
# Runs the examples at these positions of the sample.
RunExamples = Callable[[slice | Array], Batch]

_HEADS: dict[tuple[str, ...], Callable[[Array], Array]] = {
    (): lambda scores: scores,
    ("Sigmoid",): logistic,
    ("Tanh",): np.tanh,
}


class CannotRun(Exception):
    """A runtime cannot load, be fed or run this model. The argument says why."""


@dataclass(frozen=True)
class ModelOutput:
    """One of the model's own outputs."""

    name: str
    # The labels that the model can give, in increasing order. Without a table, a label is the class's index.
    classes: Array | None = None
    # The tensor from which an ArgMax or a threshold makes the label.
    decided_by: str | None = None
    # It holds several labels, the best first.
    is_ranking: bool = False
    # It holds whole numbers, which stand for scores and not for labels.
    is_quantized: bool = False
    # For scores under the keys of a dictionary: the class of each column.
    columns: Array | None = None
    # A Softmax or Sigmoid lies between the last weights and this output.
    squashed: bool = False
    # One of those, or a Tanh or LogSoftmax.
    has_head: bool = False
    # The output is the result of a Sigmoid itself.
    is_sigmoid: bool = False
    # It is known that no activation follows the last weights.
    is_linear: bool = False
    # Something is added after a head, so that 0 need not be where the class changes.
    is_shifted: bool = False

    def holds_labels(self, batch: Batch) -> bool:
        return bool(self.decided_by) or not (batch[self.name].dtype.kind == "f" or self.is_quantized)


class Runtime(ABC):
    """Runs a model on examples: onnxruntime, PyTorch, or netcap's own pass."""

    name: str
    # The note for the report.
    description: str
    # Several threads may run examples at once.
    parallel = True
    # Once it has started: it splits what it is given into batches of a size of its own.
    splits_batches = False
    # These are known once it has started. `scores` names the tensor before the head, if batches hold it.
    outputs: Sequence[ModelOutput] = ()
    scores: str | None = None
    # What else batches hold that another model's output of the same name can be compared with.
    further_outputs: Sequence[str] = ()
    example_shapes: Mapping[str, Shape]
    # The share of the largest output by which rounding in the model's types can move it.
    tolerance: float

    @abstractmethod
    def input_forms(self) -> list[InputForm]:
        """What the examples must look like, for a model whose graph was not read."""

    @abstractmethod
    def started(self, sample: Sample) -> AbstractContextManager[RunExamples]:
        """Loads the model. This and the runs raise CannotRun if the runtime fails."""


class OwnRuntime(Runtime):
    """netcap's pass over the graph as it was read, in float64. It runs checkpoints, and what asks for it."""

    name = "netcap"

    def __init__(self, model: Model, why: str) -> None:
        self.model = model
        self.description = f"netcap ran the examples itself, in float64 and as it read the model, because {why}."
        # With several outputs, it is not known which of them the head was cut from.
        is_known = not model.tail_rounds and (len(model.graph.output_ports) == 1 or not model.cut_off)
        self.head = _HEADS.get(model.cut_off) if is_known else None
        shapes = {port.name: port.node.shape for port in model.graph.output_ports if port.node}
        self.names = list(shapes)
        self.outputs = [ModelOutput(name) for name in self.names] if self.head else []
        self.scores = f"the scores before {' and '.join(self.names)}"
        self.example_shapes = shapes | {self.scores: shapes[self.names[0]]}
        self.tolerance = graph_tolerance(model.graph)

    def input_forms(self) -> list[InputForm]:
        return input_forms(self.model.graph)

    @contextmanager
    def started(self, sample: Sample) -> Iterator[RunExamples]:
        graph = prepared(self.model.graph)

        def run(chosen: slice | Array) -> Batch:
            assert self.scores
            scores = outputs_of(graph, [x[chosen] for x in sample.inputs])
            outputs = dict(zip(self.names, map(self.head, scores), strict=True)) if self.head else {}
            return {self.scores: scores[0], **outputs}

        yield run


def examples_at_once(runtime: Runtime, model: Model | None, sample: Sample, first: Batch) -> int:
    """A batch size whose tensors stay in the processor's cache. Without a graph, their sizes are a guess."""
    if model and not runtime.splits_batches:
        return batch_size(with_direct_lookups(model.graph))
    inputs, outputs = (sum(x[0].size for x in arrays) for arrays in (sample.inputs, first.values()))
    most_inputs = 2**18 if runtime.splits_batches else 2**13
    return max(1, min(256, most_inputs // inputs, 2**20 // max(outputs, 1)))
