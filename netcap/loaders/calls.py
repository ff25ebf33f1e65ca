"""What all loaders know of a call, which is one use of an operator, and which calls reach an output."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Flag, auto
from typing import Protocol, TypeVar


class Trait(Flag):
    """A fact about an operator, which the passes ask for in place of its name."""

    NONE = 0

    # Its result stands for its first input. A reshape also keeps the order of the entries.
    VIEW = auto()
    RESHAPE = auto()
    CAST = auto()
    # Each entry of its result is an entry of an input, so a category may pass it on the way to its lookup.
    SELECTS = auto()
    # It commutes with every increasing function of the entries, so it treats quantized integers like their values.
    COMMUTES = auto()
    # Its lowering is also right for a computed tensor that holds no floats.
    ANY_TYPE = auto()
    # All its outputs may be used, not only the first.
    MANY_OUTPUTS = auto()
    # It is folded without being evaluated, so that a stored weight stays on disk.
    FOLDS_LAZILY = auto()
    # Its result is computed even where its inputs are constants.
    RANDOM = auto()

    # Its result has the shape of its first input, or that of all its inputs broadcast together.
    KEEPS_SHAPE = auto()
    BROADCASTS = auto()
    # It may be part of an activation that a file spells out. In each operand, its function must then only rise or
    # only fall on either side of 0.
    IN_FORMULAS = auto()
    # With one computed operand, it may be the last part of such an activation.
    ENDS_FORMULAS = auto()
    # Its slope jumps where an operand crosses 0 or another operand.
    KINKED = auto()
    # Its function strictly rises, or strictly falls, wherever it is defined.
    MONOTONE = auto()

    # It is a head, unless weights follow it.
    HEAD = auto()
    WEIGHTED = auto()
    # It adds or multiplies its operands.
    JOINS = auto()
    # It sums or averages entries.
    TOTALS = auto()
    # It may turn the index of a class into a label.
    LOOKS_UP = auto()
    # It scales by constants, which may have several entries.
    SCALES = auto()

    # A call gets these from its constants and its place in the graph.
    # It scales by a constant of several entries.
    SCALES_ENTRIES = auto()
    # It only presents a head's result, as a lookup of labels does.
    PRESENTS = auto()
    # It is a gated unit: it multiplies a computed tensor by a sigmoid.
    GATE = auto()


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
    """The calls that reach one of the outputs. Each call must come after the ones that it reads."""
    needed, live = set(outputs), []
    for call in reversed(calls):
        if not needed.isdisjoint(call.writes):
            needed.update(reads(call))
            live.append(call)
    return live[::-1]


def feeding(calls: Sequence[SomeCall], outputs: Sequence[str]) -> list[SomeCall]:
    """The calls through which the inputs' values reach one of the outputs."""
    return reaching(calls, outputs, lambda call: call.sources)
