"""The refusal of a valid model whose graph netcap cannot read or measure."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from netcap.errors import ARCH_NONE, NoGraph


class Unreadable(NoGraph):
    """Refuses a valid model's graph, and offers --arch none. A damaged file or a wrong option is never Unreadable."""

    # The tensors at fault, if they are known. The network may be readable up to them.
    tensors: Sequence[str] = ()

    def __init__(self, cause: str, remedy: str = "", file: str | None = None) -> None:
        self.own_remedy = remedy.removesuffix(ARCH_NONE).rstrip()
        # A remedy that is no sentence ends in something to copy.
        gap = " " if self.own_remedy.endswith(".") else "\n"
        super().__init__(cause, f"{self.own_remedy}{gap}{ARCH_NONE}".lstrip(), file)

    def at(self, tensors: Iterable[str]) -> Unreadable:
        self.tensors = list(tensors)
        return self
