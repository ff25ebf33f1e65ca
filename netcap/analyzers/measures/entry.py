"""The record of a measure, and the table of all of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from netcap.errors import Undefined as Undefined
from netcap.options import Targets

if TYPE_CHECKING:
    from netcap.analyzers.flow import Flow
    from netcap.analyzers.subject import Subject

# Gives the natural logarithm of the measure, or raises Undefined.
Compute = Callable[["Subject"], float]
# Gives the reason why the measure is not defined for this network, or None.
Condition = Callable[["Subject"], str | None]

NEEDS_GRAPH = "it needs a graph, and --arch none reads none"

# What a measure can rest on. A Subject makes each on first use, so nothing is computed that no measure asks for.
Basis = Literal["layers", "matrices", "outputs"]


@dataclass(frozen=True)
class Measure:
    """A capacity measure: its name, its formula, and what it needs."""

    key: str
    meaning: str
    compute: Compute
    rests_on: tuple[Basis, ...] = ("layers",)
    # The options without which it cannot be asked for.
    needs: tuple[Literal["data", "init", "box"], ...] = ()
    # How it reads y, if it does.
    targets: Targets | None = None
    conditions: tuple[Condition, ...] = ()
    # When a report has it, given its needs: always, with `--measure all`, or only if it is named.
    reported: Literal["always", "with all", "if named"] = "with all"
    # What it reads from the one walk over the weights.
    flow: Callable[[Subject], Flow] | None = None
    # It reports to `Subject.progress`, and gets a part of the progress bar.
    slow: bool = False

    @property
    def needs_graph(self) -> bool:
        return "layers" in self.rests_on

    def why_undefined(self, subject: Subject) -> str | None:
        if self.needs_graph and not subject.options.has_graph:
            return NEEDS_GRAPH
        return next(filter(None, (condition(subject) for condition in self.conditions)), None)

    def __call__(self, subject: Subject) -> float:
        """Its logarithm, which is computed once for a subject. Raises Undefined if it is null."""
        result = subject.shared(self._value_or_reason)
        if isinstance(result, str):
            raise Undefined(result)
        return result

    def _value_or_reason(self, subject: Subject) -> float | str:
        try:
            return self.why_undefined(subject) or float(self.compute(subject))
        except Undefined as reason:
            return str(reason)


ENTRIES: dict[str, Measure] = {}


def add(entry: Measure) -> None:
    if entry.key in ENTRIES:
        raise ValueError(f"the measure {entry.key} is defined twice")
    ENTRIES[entry.key] = entry


def measure(meaning: str, **fields: Any) -> Callable[[Compute], Compute]:
    """Makes a function the measure of its name. The keywords are the other fields of Measure."""

    def register(compute: Compute) -> Compute:
        add(Measure(compute.__name__, meaning, compute, **fields))
        return compute

    return register
