"""The operations that every loader lowers to. Each states its geometry once, for any arithmetic."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial, reduce

import numpy as np

from netcap.engine.arithmetic import Arithmetic, Reduce
from netcap.engine.runs import Runs, combine, concatenate, find_runs
from netcap.graph.activations import ActivationFunction
from netcap.graph.windows import PADDING, Taps
from netcap.options import Shape
from netcap.weights.tensors import Array

_GATHERED_ENTRIES = 2**21


class Role(Enum):
    """What a node means for the rule that finds the layers."""

    INPUT = auto()
    VIEW = auto()
    MOVE = auto()
    SCALE = auto()
    SUM = auto()
    MIX = auto()
    ACTIVATION = auto()
    MAX_POOL = auto()


class Operation(ABC):
    @abstractmethod
    def apply_each(
        self, arithmetics: Sequence[Arithmetic], inputs: Sequence[Sequence[Runs]], shape: Shape
    ) -> list[Runs]:
        """The result in each arithmetic, from the inputs in that arithmetic."""


class Separate(Operation):
    """An operation with no stored weights to share between arithmetics."""

    @abstractmethod
    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs: ...

    def apply_each(
        self, arithmetics: Sequence[Arithmetic], inputs: Sequence[Sequence[Runs]], shape: Shape
    ) -> list[Runs]:
        return [self.apply(arithmetic, own, shape) for arithmetic, own in zip(arithmetics, inputs, strict=True)]


@dataclass(frozen=True, eq=False)
class Input(Separate):
    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        return Runs.shared(arithmetic.zero, shape)


@dataclass(frozen=True, eq=False)
class Constant(Separate):
    """Entries that padding or a concatenation brings in."""

    values: Array

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        return arithmetic.constant(Runs.shared(self.values, shape))


@dataclass(frozen=True, eq=False)
class Reshape(Separate):
    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        return inputs[0].reshaped(shape)


@dataclass(frozen=True, eq=False)
class Transpose(Separate):
    order: tuple[int, ...]

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        return inputs[0].transposed(self.order)


@dataclass(frozen=True, eq=False)
class Take(Separate):
    axis: int
    positions: Array

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        stored = inputs[0].locate(self.axis, self.positions)
        firsts, index = find_runs(stored)
        values = inputs[0].values.take(stored[firsts], self.axis + 1)
        return inputs[0].with_axis(self.axis, values, len(stored), index)


@dataclass(frozen=True, eq=False)
class Concat(Separate):
    axis: int

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        return concatenate(inputs, self.axis)


@dataclass(frozen=True, eq=False)
class Affine(Separate):
    """x · scale + shift, with constants that broadcast against x."""

    scale: Array | None
    shift: Array | None

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        x = inputs[0]
        if self.scale is not None:
            x = combine(arithmetic.weigh, x, Runs.shared(self.scale, shape))
        return x if self.shift is None else arithmetic.shift(x, Runs.shared(self.shift, shape))


@dataclass(frozen=True, eq=False)
class Sum(Separate):
    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        return reduce(partial(combine, arithmetic.add), inputs)


@dataclass(frozen=True, eq=False)
class Activation(Separate):
    function: ActivationFunction

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        return arithmetic.activate(inputs[0], self._values)

    def _values(self, x: Runs) -> Runs:
        x = x.spelled_out_for(self.function.parameters.values())
        return x.with_values(self.function(x.values))


@dataclass(frozen=True, eq=False)
class Stencil(Separate):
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


@dataclass(frozen=True, eq=False)
class MaxPool(Stencil):
    def joining(self, arithmetic: Arithmetic) -> tuple[Reduce, float]:
        return arithmetic.pooling()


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
        part = join(np.where((positions == PADDING)[trailing], padding, gathered), axis)
        total = part if total is None else join(np.stack([total, part]), 0)
    assert total is not None
    return total
