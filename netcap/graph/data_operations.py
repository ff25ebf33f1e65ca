"""Steps that a file takes on data, but that the measures read as something simpler."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence

from netcap.engine.arithmetic import Arithmetic, Values
from netcap.engine.runs import Runs
from netcap.graph.primitives import InMemoryOperation, Operation
from netcap.options import Shape
from netcap.weights.tensors import Array


class DataOperation(InMemoryOperation):
    """A step that acts only on data, such as a rounding, which the measures read as a view.

    It has one input, and its node has the role of what it is read as. It only computes values: for any other walk,
    `Graph.without_data_operations` replaces it first.
    """

    @abstractmethod
    def compute(self, values: Array) -> Array:
        """Its result on data, as a new array. Both are float64, with the examples on one more axis in front."""

    @abstractmethod
    def measured_as(self) -> Operation:
        """What the measures read: a Reshape for a view, an Activation, or an Input for an encoding."""

    @abstractmethod
    def for_one_example(self, alike: Callable[[Array], Array]) -> DataOperation:
        """The same step without the batch. `alike` gives one example's part of a constant that broadcasts."""

    @property
    @abstractmethod
    def rounds(self) -> bool:
        """Whether it makes the file a quantized model, whose function is not that of the network as read."""

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        if not isinstance(arithmetic, Values):
            raise TypeError(f"{type(self).__name__} only computes values")
        return Runs.of(self.compute(inputs[0].full()), shape)

    def transposed(self, shapes: Sequence[Shape]) -> list[Operation]:
        raise TypeError(f"{type(self).__name__} only computes values")
