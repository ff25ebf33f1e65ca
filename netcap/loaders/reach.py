"""Which calls an output depends on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from netcap.loaders.traits import Trait


class AnyCall(Protocol):
    """A node of an ONNX model, or a step of an architecture."""

    @property
    def operator(self) -> str: ...

    @property
    def traits(self) -> Trait: ...

    @property
    def reads(self) -> Sequence[str]: ...

    @property
    def sources(self) -> Sequence[str]:
        """Of the tensors that it reads, the computed ones whose values matter."""

    @property
    def writes(self) -> Sequence[str]: ...


SomeCall = TypeVar("SomeCall", bound=AnyCall)


def reaching(
    calls: Sequence[SomeCall],
    outputs: Sequence[str],
    reads: Callable[[SomeCall], Sequence[str]] = lambda call: call.reads,
) -> list[SomeCall]:
    """Those that reach one of the outputs. Each call must come after the ones that it reads."""
    needed, live = set(outputs), []
    for call in reversed(calls):
        if not needed.isdisjoint(call.writes):
            needed.update(reads(call))
            live.append(call)
    return live[::-1]


def feeding(calls: Sequence[SomeCall], outputs: Sequence[str]) -> list[SomeCall]:
    """Those through which the inputs' values reach one of the outputs."""
    return reaching(calls, outputs, lambda call: call.sources)
