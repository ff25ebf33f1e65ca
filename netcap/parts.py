"""The parts of a model as a report records them: each stored tensor, and each setting."""

from __future__ import annotations

import base64
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from netcap.options import Shape
from netcap.quantity import Quantity, quantity_json

Json = dict[str, Any]


def has_matrix_shape(shape: Sequence[int]) -> bool:
    """Axes of length 1 do not count."""
    return sum(size > 1 for size in shape) >= 2


@dataclass(frozen=True)
class TensorReport:
    """A stored tensor and its norm."""

    name: str
    dtype: str
    shape: Shape
    norm: Quantity | None

    def to_dict(self) -> Json:
        return {"name": self.name, "dtype": self.dtype, "shape": list(self.shape), "norm": quantity_json(self.norm)}


@dataclass(frozen=True)
class ComparableTensor(TensorReport):
    """A stored tensor, with all that a later comparison needs."""

    # Its name without wrappers and without --prefix, and the same for the weights that are tied to it.
    key: str
    tied: tuple[str, ...]
    is_matrix: bool
    # None if it holds no numbers.
    sketch: str | None
    # Of what two models must share exactly: its text, or the places and signs of a mask.
    digest: str | None
    # A digest of its integers, if they are codes or indices, which must be equal.
    integers: str | None
    # In an ONNX file, its rank in the graph.
    place: int | None
    # It is a buffer that a module does not save.
    is_optional: bool
    # A bit for each row and then each column: those whose norm is small, and those that are all 0.
    weak_units: int
    # The rest is asked only of the new model, so no baseline holds it.
    zero_units: int = 0
    # It is added to a result, as a bias is. It is a batch norm's running statistic.
    is_added: bool = False
    is_statistic: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_masked(self) -> bool:
        return bool(self.sketch and self.digest)

    @property
    def has_drift(self) -> bool:
        return bool(self.sketch and self.size and not self.integers)

    @property
    def is_weight(self) -> bool:
        """Whether it multiplies: a matrix, a head with one output, a gain or a scale."""
        is_other = self.is_added or self.is_statistic or self.is_optional or self.is_masked
        return self.has_units or (self.has_drift and not is_other)

    @property
    def has_units(self) -> bool:
        """Whether it is a matrix of numbers, of floats or of int8."""
        return self.has_drift and has_matrix_shape(self.shape) and not (self.is_masked or self.is_optional)

    def to_dict(self) -> Json:
        weak = self.weak_units.to_bytes((self.weak_units.bit_length() + 7) // 8, "little")
        rare = {
            "key": self.key != self.name and self.key,
            "tied": list(self.tied),
            "digest": self.digest,
            "integers": self.integers,
            "optional": self.is_optional,
            "weak_units": weak and base64.b64encode(zlib.compress(weak)).decode(),
        }
        usual = super().to_dict() | {"matrix": self.is_matrix, "sketch": self.sketch}
        place = {} if self.place is None else {"place": self.place}
        return usual | {name: value for name, value in rare.items() if value} | place


@dataclass(frozen=True)
class Setting:
    """Anything but a tensor that decides what a model does, such as a key of its configuration."""

    name: str
    # Short text or a digest. It is compared exactly, and shown to users.
    value: str
    # It is a copy of the model in another format.
    is_copy: bool = False
    # For a graph, a line for each node: its operator, a digest of its attributes, and its floats.
    operators: tuple[str, ...] = ()

    def to_dict(self) -> Json:
        rare = {"copy": self.is_copy, "operators": list(self.operators)}
        return {"name": self.name, "value": self.value} | {name: value for name, value in rare.items() if value}
