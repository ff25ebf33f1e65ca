"""All that a model stores, whatever its graph: its tensors and its settings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from netcap.parts import Setting, has_matrix_shape
from netcap.weights.stored import StoredFile
from netcap.weights.tensors import Tensor


@dataclass(frozen=True)
class KeyedTensor:
    tensor: Tensor
    # Its name without wrappers and without --prefix, by which the tensors of two models are matched.
    key: str
    # The keys of the weights that are tied to it.
    tied: tuple[str, ...] = ()
    # In an ONNX file, its rank in the graph.
    place: int | None = None
    # It is added to a result, as a bias is. It is a batch norm's running statistic.
    is_added: bool = False
    is_statistic: bool = False
    # Its integers are codes or indices, and not the numbers that they stand for.
    is_exact: bool = False
    # It is a buffer that a module does not save.
    is_optional: bool = False

    @property
    def is_matrix(self) -> bool:
        """A quantized weight counts, since it is read as the floats that it stands for."""
        tensor = self.tensor
        is_weight = "float" in tensor.dtype.name and not self.is_optional
        return is_weight and tensor.size > 0 and has_matrix_shape(tensor.shape)


@dataclass(frozen=True)
class StoredTensors:
    format: str
    entries: Sequence[KeyedTensor]
    notes: Sequence[str]
    files: Sequence[StoredFile]
    # Reads the model's settings, which can take long, and reports the share that is done.
    read_settings: Callable[[Callable[[float], None]], list[Setting]]
    # The weights that are stored as codes, or apart from their scales or masks.
    encoded: Sequence[str] = ()

    def by_key(self) -> dict[str, Tensor]:
        return {key: entry.tensor for entry in self.entries for key in (*entry.tied, entry.key)}

    def require_unchanged(self) -> None:
        for file in self.files:
            file.require_unchanged()
