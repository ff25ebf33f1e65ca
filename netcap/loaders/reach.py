"""Which operators an output depends on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, TypeVar


class _Connected(Protocol):
    @property
    def reads(self) -> Sequence[str]: ...

    @property
    def writes(self) -> Sequence[str]: ...


Connected = TypeVar("Connected", bound=_Connected)


def reaching(operators: Sequence[Connected], outputs: Sequence[str]) -> list[Connected]:
    """Those that reach one of the outputs. Each operator must come after the ones that it reads."""
    needed, live = set(outputs), []
    for operator in reversed(operators):
        if not needed.isdisjoint(operator.writes):
            needed.update(operator.reads)
            live.append(operator)
    return live[::-1]
