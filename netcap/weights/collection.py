"""All the tensors that a model stores, whatever its graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from netcap.weights.stored import StoredFile
from netcap.weights.tensors import Tensor


def has_matrix_shape(shape: Sequence[int]) -> bool:
    """Axes of length 1 do not count."""
    return sum(size > 1 for size in shape) >= 2


@dataclass(frozen=True)
class KeyedTensor:
    tensor: Tensor
    # Its name without wrappers and without --prefix, by which the tensors of two models are matched.
    key: str
    # The keys of the weights that are tied to it.
    tied: tuple[str, ...] = ()

    @property
    def is_matrix(self) -> bool:
        """A quantized weight counts, since it is read as the floats that it stands for."""
        tensor = self.tensor
        return "float" in tensor.dtype.name and tensor.size > 0 and has_matrix_shape(tensor.shape)


@dataclass(frozen=True)
class Setting:
    """Anything but a tensor that decides what a model does, such as a key of its configuration."""

    name: str
    # Short text or a digest. It is compared exactly, and shown to users.
    value: str
    # It is a copy of the model in another format.
    is_copy: bool = False


@dataclass(frozen=True)
class StoredTensors:
    format: str
    entries: Sequence[KeyedTensor]
    notes: Sequence[str]
    files: Sequence[StoredFile]
    # What a gate must point out.
    warnings: Sequence[str] = ()

    def by_key(self) -> dict[str, Tensor]:
        return {key: entry.tensor for entry in self.entries for key in (*entry.tied, entry.key)}

    def require_unchanged(self) -> None:
        for file in self.files:
            file.require_unchanged()
