"""How far a tensor lies from its partner, and what happened to it, as their sketches show."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netcap.comparison.result import TensorMove
from netcap.engine.sketch import decoded, distance, norm_of
from netcap.options import Shape
from netcap.parts import ComparableTensor
from netcap.quantity import Quantity, ln
from netcap.weights.tensors import Array

# Biases start at 0, so their drift is taken as if their entries had at least this size.
_LEAST_ENTRY = 0.01
# The drift between two machines' sketches of one tensor, and the drift of rounding it to a narrow type.
_NOISE, _ROUNDING = 1e-4, {"bfloat16": 2**-8, "float16": 2**-11}
# Within this drift, a tensor may be a fine-tuning of another.
_NEAR = 0.3


def drift_between(own: ComparableTensor, old: ComparableTensor) -> float:
    """‖W − W⁰‖ / ‖W⁰‖, with a floor under the divisor of a bias, or of a tensor of zeros."""
    assert own.sketch
    assert old.sketch
    divisor = norm_of(old.sketch)
    if not divisor or (own.is_added and not own.has_units):
        divisor = max(divisor, _LEAST_ENTRY * math.sqrt(max(old.size, 1)))
    return distance(own.sketch, old.sketch) / divisor


def is_unchanged(own: ComparableTensor, old: ComparableTensor, drift: float) -> bool:
    """Whether rounding alone explains the drift."""
    return drift <= max([_NOISE, *(_ROUNDING.get(each.dtype, 0) for each in (own, old) if own.dtype != old.dtype)])


class Causes:
    """Finds what happened to tensors. `old` has all those of the reference, which one may have been swapped with."""

    def __init__(self, old: Sequence[ComparableTensor]) -> None:
        self._of_shape: dict[Shape, list[ComparableTensor]] = defaultdict(list)
        self._sketches: dict[Shape, Array] = {}
        for tensor in old:
            if tensor.has_drift:
                self._of_shape[tensor.shape].append(tensor)

    def explained(self, own: ComparableTensor, old: ComparableTensor, drift: float) -> TensorMove:
        move = TensorMove(own.name, Quantity(ln(drift)))
        (norm, towards), (old_norm, old_towards) = decoded(own.sketch or ""), decoded(old.sketch or "")
        if is_unchanged(own, old, drift) or not old_norm:
            return move
        if not norm:
            return replace(move, cause="zeroed")
        factor = norm / old_norm
        if np.linalg.norm(towards + old_towards) < _NEAR:
            return (
                replace(move, cause="negated")
                if abs(factor - 1) < _NEAR
                else replace(move, cause="scaled", factor=-factor)
            )
        # Scaling must explain most of the drift.
        if np.linalg.norm(towards - old_towards) < min(_NEAR, abs(math.log(factor)) / 4):
            return replace(move, cause="scaled", factor=factor)
        if drift > _NEAR and (source := self._source(own, norm * towards)) and source.name != old.name:
            return replace(move, cause="swapped", source=source.name)
        # Ordinary training hardly changes a norm either, so a small drift needs a norm that is the same to all digits.
        if abs(factor - 1) < (1e-3 if drift > _NEAR else 1e-6 * min(1, 100 * drift) ** 2) and own.size > 1:
            return replace(move, cause="rearranged")
        return move

    def _source(self, own: ComparableTensor, sketch: Array) -> ComparableTensor | None:
        """The tensor of the reference that it lies near."""
        alike = self._of_shape[own.shape]
        if own.shape not in self._sketches:
            self._sketches[own.shape] = np.array([math.prod(decoded(each.sketch or "")) for each in alike])
        sketches = self._sketches[own.shape]
        squares = np.vecdot(sketches, sketches)
        nearest = int((squares - 2 * sketches @ sketch).argmin())
        is_near = np.linalg.norm(sketches[nearest] - sketch) < _NEAR * math.sqrt(squares[nearest])
        return alike[nearest] if is_near else None
