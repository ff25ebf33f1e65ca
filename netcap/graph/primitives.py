"""The operations that every loader lowers to. Each states its geometry once, for any arithmetic."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial, reduce
from itertools import accumulate, pairwise

import numpy as np

from netcap.engine.arithmetic import Arithmetic, Reduce
from netcap.engine.runs import Runs, aligned, combine, concatenate, find_runs
from netcap.graph.activations import ActivationFunction
from netcap.graph.windows import PADDING, Taps
from netcap.options import Shape
from netcap.weights.tensors import Array, ArrayTensor, Tensor

_GATHERED_ENTRIES = 2**21


class Role(Enum):
    """The kind of a node, from which the layering finds the layers."""

    INPUT = auto()
    VIEW = auto()
    MOVE = auto()
    SCALE = auto()
    SUM = auto()
    MIX = auto()
    ACTIVATION = auto()
    MAX_POOL = auto()
    GATED_UNIT = auto()


class Operation(ABC):
    """A primitive: how a node is computed from its inputs, in any arithmetic."""

    @abstractmethod
    def apply_each(
        self, arithmetics: Sequence[Arithmetic], inputs: Sequence[Sequence[Runs]], shape: Shape
    ) -> list[Runs]:
        """The result in each arithmetic, from the inputs in that arithmetic."""

    @abstractmethod
    def transposed(self, shapes: Sequence[Shape]) -> list[Operation]:
        """For each input, of these shapes, the operation that follows the same edges from the result back to it."""

    @property
    @abstractmethod
    def parameters(self) -> Mapping[str, Tensor]:
        """The real numbers that it holds, other than those that follow from shapes."""

    @abstractmethod
    def with_parameters(self, parameters: Mapping[str, Tensor]) -> Operation:
        """The same operation with other values for all its parameters."""

    @property
    def weights_per_entry(self) -> int:
        """How many stored weights go into one entry of the result."""
        return 0


class InMemoryOperation(Operation):
    """A primitive without stored weights, which is applied in one arithmetic after the other."""

    @abstractmethod
    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs: ...

    def apply_each(
        self, arithmetics: Sequence[Arithmetic], inputs: Sequence[Sequence[Runs]], shape: Shape
    ) -> list[Runs]:
        return [self.apply(arithmetic, own, shape) for arithmetic, own in zip(arithmetics, inputs, strict=True)]


class WithoutParameters(InMemoryOperation):
    @property
    def parameters(self) -> Mapping[str, Tensor]:
        return {}

    def with_parameters(self, parameters: Mapping[str, Tensor]) -> Operation:
        return self


class Rearrangement(WithoutParameters):
    """A primitive that only copies entries of its inputs."""


class EntryByEntry(InMemoryOperation):
    """A primitive whose result depends, entry by entry in row-major order, only on the same entry of each input.

    Its parameters broadcast against the result. Its edges have the weight 1 unless it says otherwise: an activation is
    no edge, and for a gradient `Linearization` first replaces it by its slopes.
    """

    def transposed(self, shapes: Sequence[Shape]) -> list[Operation]:
        return [Reshape() for _ in shapes]


def as_tensors(arrays: Mapping[str, Array | None]) -> dict[str, Tensor]:
    return {name: ArrayTensor(name, values) for name, values in arrays.items() if values is not None}


def as_arrays(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.whole() for name, tensor in tensors.items()}


@dataclass(frozen=True, eq=False)
class Input(WithoutParameters, EntryByEntry):
    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        return Runs.shared(arithmetic.zero, shape)


@dataclass(frozen=True, eq=False)
class Constant(EntryByEntry):
    """Entries that padding or a concatenation brings in."""

    values: Array

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        return arithmetic.constant(Runs.shared(self.values, shape))

    @property
    def parameters(self) -> Mapping[str, Tensor]:
        return as_tensors({"values": self.values})

    def with_parameters(self, parameters: Mapping[str, Tensor]) -> Operation:
        return Constant(**as_arrays(parameters))


@dataclass(frozen=True, eq=False)
class Reshape(Rearrangement, EntryByEntry):
    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        return inputs[0].reshaped(shape)


@dataclass(frozen=True, eq=False)
class Transpose(Rearrangement):
    order: tuple[int, ...]

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        return inputs[0].transposed(self.order)

    def transposed(self, shapes: Sequence[Shape]) -> list[Operation]:
        return [Transpose(tuple(self.order.index(axis) for axis in range(len(self.order))))]


@dataclass(frozen=True, eq=False)
class Take(Rearrangement):
    """The entries at these positions of one axis."""

    axis: int
    positions: Array
    # The model has no tensor of its own for it. It is a part of its consumer, as the broadcasting of an operand is.
    implicit: bool = False

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        stored = inputs[0].locate(self.axis, self.positions)
        firsts, index = find_runs(stored)
        values = inputs[0].values.take(stored[firsts], self.axis + 1)
        return inputs[0].with_axis(self.axis, values, len(stored), index)

    def transposed(self, shapes: Sequence[Shape]) -> list[Operation]:
        return Stencil({self.axis: Taps(self.positions[:, None])}).transposed(shapes)


@dataclass(frozen=True, eq=False)
class Concat(Rearrangement):
    axis: int

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        return concatenate(inputs, self.axis)

    def transposed(self, shapes: Sequence[Shape]) -> list[Operation]:
        ends = accumulate((shape[self.axis] for shape in shapes), initial=0)
        return [Take(self.axis, np.arange(start, stop)) for start, stop in pairwise(ends)]


@dataclass(frozen=True, eq=False)
class Affine(EntryByEntry):
    """x · scale + shift, with constants that broadcast against x."""

    scale: Array | None = None
    shift: Array | None = None

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        x = inputs[0]
        if self.scale is not None:
            x = combine(arithmetic.weigh, x, Runs.shared(self.scale, shape))
        return x if self.shift is None else arithmetic.shift(x, Runs.shared(self.shift, shape))

    def transposed(self, shapes: Sequence[Shape]) -> list[Operation]:
        return [Affine(self.scale)]

    @property
    def parameters(self) -> Mapping[str, Tensor]:
        return as_tensors({"scale": self.scale, "shift": self.shift})

    def with_parameters(self, parameters: Mapping[str, Tensor]) -> Operation:
        return Affine(**as_arrays(parameters))


@dataclass(frozen=True, eq=False)
class Sum(WithoutParameters, EntryByEntry):
    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        return reduce(partial(combine, arithmetic.add), inputs)


@dataclass(frozen=True, eq=False)
class Activation(EntryByEntry):
    function: ActivationFunction

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        return arithmetic.activate(inputs[0], self._values)

    def _values(self, x: Runs) -> Runs:
        x = x.spelled_out_for(self.function.parameters.values())
        return x.with_values(self.function(x.values))

    @property
    def parameters(self) -> Mapping[str, Tensor]:
        return as_tensors(self.function.parameters)

    def with_parameters(self, parameters: Mapping[str, Tensor]) -> Operation:
        return Activation(replace(self.function, **as_arrays(parameters)))


@dataclass(frozen=True, eq=False)
class Stencil(WithoutParameters):
    """Fixed mixing, one axis after the other: an average pool, a reduction, a resize or a repetition."""

    axes: Mapping[int, Taps]

    def joining(self, arithmetic: Arithmetic) -> tuple[Reduce, float]:
        return arithmetic.total, arithmetic.zero

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        x = inputs[0]
        # Shrinking axes go first, so that no step is larger than both the input and the result.
        for axis in sorted(self.axes, key=lambda axis: shape[axis] / inputs[0].shape[axis]):
            taps, index = self.axes[axis].on(x, axis)
            values = _join_taps(x.values, axis + 1, taps, arithmetic.weigh, *self.joining(arithmetic))
            x = x.with_axis(axis, values, shape[axis], index)
        return x

    def transposed(self, shapes: Sequence[Shape]) -> list[Operation]:
        return [Stencil({axis: taps.transposed(shapes[0][axis]) for axis, taps in self.axes.items()})]


@dataclass(frozen=True, eq=False)
class MaxPool(Stencil):
    """The largest entry of each window. As an edge, each entry has the weight 1."""

    def joining(self, arithmetic: Arithmetic) -> tuple[Reduce, float]:
        return arithmetic.pooling()


@dataclass(frozen=True, eq=False)
class Maximum(WithoutParameters, EntryByEntry):
    """The largest, or the least, of tensors of one shape: max-pool units with an edge from each."""

    least: bool = False

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        def mirrored(x: Runs) -> Runs:
            # min(a, b) is -max(-a, -b). The signs belong to the unit's function, and not to its edges.
            return arithmetic.activate(x, lambda own: own.with_values(-own.values)) if self.least else x

        join, _ = arithmetic.pooling()
        terms = aligned([mirrored(x) for x in inputs])
        return mirrored(terms[0].with_values(join(np.stack(np.broadcast_arrays(*(x.values for x in terms))), 0)))


@dataclass(frozen=True, eq=False)
class GatedProduct(WithoutParameters, EntryByEntry):
    """Gated units: u · g for the inputs (u, g), with g between low and high. Each has an edge from u, none from g."""

    low: float
    high: float

    @property
    def weight(self) -> float:
        """The weight of each edge: the most that |g| can be."""
        return max(-self.low, self.high)

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        u, g = inputs
        wide_open = u if self.weight == 1 else Affine(np.array(self.weight)).apply(arithmetic, [u], shape)
        # The value of g belongs to the unit's function, as whether a ReLU is on does.
        return arithmetic.activate(wide_open, lambda _: combine(np.multiply, u, g))

    def transposed(self, shapes: Sequence[Shape]) -> list[Operation]:
        return [Affine(np.array(self.weight)), Affine(np.zeros(()))]


def _join_taps(
    values: Array, axis: int, taps: Taps, weigh: Callable[[Array, Array], Array], join: Reduce, padding: float
) -> Array:
    step = max(1, _GATHERED_ENTRIES // (values.size // values.shape[axis] * len(taps)))
    trailing = (..., *(None,) * (values.ndim - axis - 1))
    total = None
    for first in range(0, taps.positions.shape[1], step):
        positions = taps.positions[:, first : first + step].T
        gathered = values.take(positions, axis)
        if taps.weights is not None:
            gathered = weigh(gathered, taps.weights[:, first : first + step].T[trailing])
        if (positions == PADDING).any():
            np.copyto(gathered, padding, where=(positions == PADDING)[trailing])
        part = join(gathered, axis)
        total = part if total is None else join(np.stack([total, part]), 0)
    assert total is not None
    return total
