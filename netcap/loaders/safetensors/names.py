"""The tensors of a checkpoint under their plain names, with a record of those that were used."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from netcap.errors import NetcapError
from netcap.loaders.selection import select
from netcap.weights.tensors import Tensor


def dotted(module: str, leaf: str) -> str:
    return f"{module}.{leaf}" if module else leaf


def numbering(name: str) -> tuple[str, tuple[int, ...]]:
    """A name without its numbers and separators, and those numbers."""
    return re.sub(r"[0-9._\- ]", "", name), tuple(int(digits) for digits in re.findall(r"[0-9]{1,18}", name))


class Store:
    def __init__(self, stored: Mapping[str, Tensor], prefix: str | None, ignore: Sequence[str]) -> None:
        names, self.notes = select(stored, prefix, ignore)
        self.used: set[str] = set()
        # By module, the weights whose factors took a pass over the file to find.
        self.derived: dict[str, Tensor] = {}
        self.tensors: dict[str, Tensor] = {}
        for name, plain in names.items():
            other = self.tensors.setdefault(plain, stored[name])
            if other is not stored[name]:
                raise NetcapError(
                    f"the tensors {other.name!r} and {name!r} both stand for {plain!r}",
                    "Choose one with --prefix or --ignore.",
                )

    def ignore(self, patterns: Sequence[str]) -> None:
        kept, notes = select([each.name for each in self.tensors.values()], None, patterns, "The architecture's ignore")
        self.notes += notes
        self.tensors = {name: tensor for name, tensor in self.tensors.items() if tensor.name in kept}

    def has(self, *names: str) -> bool:
        return all(name in self.tensors for name in names)

    def take(self, name: str, any_type: bool = False) -> Tensor:
        tensor = self.tensors[name]
        if "float" not in tensor.type_name and not (any_type and tensor.dtype.kind in "biu"):
            raise NetcapError(
                f"tensor {tensor.name!r} holds {tensor.type_name}, not floats", "Save the weights unquantized."
            )
        if not tensor.size or not (tensor.shape or any_type):
            raise NetcapError(
                f"tensor {tensor.name!r} of shape {list(tensor.shape)} holds no weights", "Save it again."
            )
        self.used.add(name)
        return tensor

    def unused(self) -> list[str]:
        """The stored names of the tensors that no step has taken."""
        return [
            tensor.name
            for name, tensor in self.tensors.items()
            if name not in self.used and name.rpartition(".")[2] != "num_batches_tracked"
        ]
