"""What a budget is, and how its limits are read."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

from netcap.analyzers.measures import ALWAYS, ENTRIES, chosen, lookup
from netcap.errors import NetcapError, suggestion
from netcap.options import Options
from netcap.quantity import Quantity
from netcap.report import BOUNDS

KINDS = ("max", "min", "max_ratio", "min_ratio")
# In a ratio, this name stands for each layer's norm with bias.
LAYERS = "layers"
# Enough for a limit that was copied from the six digits of a table, and far above what machines differ by.
TOLERANCE = 5e-6
# For a ratio of a measure from data, since a runtime's kernels differ between processors.
DATA_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Limit:
    kind: str
    name: str
    value: Quantity

    @property
    def is_lower(self) -> bool:
        return self.kind.startswith("min")

    @property
    def is_ratio(self) -> bool:
        return self.kind.endswith("_ratio")

    def admits(self, value: Quantity) -> bool:
        smaller, larger = (self.value, value) if self.is_lower else (value, self.value)
        measure = lookup(self.name)
        tolerance = DATA_TOLERANCE if self.is_ratio and measure and "data" in measure.needs else TOLERANCE
        return smaller.ln <= larger.ln + math.log1p(tolerance)


@dataclass(frozen=True)
class Budget:
    # Patterns, and the paths in the baseline, are relative to this folder.
    root: Path
    patterns: Sequence[str]
    options: Options
    limits: Sequence[Limit]
    baseline: Path | None
    # A baseline from the command line that holds a single report serves every model.
    baseline_is_configured: bool = False

    def __post_init__(self) -> None:
        if not self.limits:
            raise NetcapError("the budget sets no limit", "Add one, like max = { phi_with_bias = 1e4 }.")
        if self.baseline is None and any(limit.is_ratio for limit in self.limits):
            raise NetcapError(
                "a ratio needs a baseline", 'Give --baseline FILE, or baseline = "baselines.jsonl" in the budget.'
            )
        # This refuses a measure that lacks its data or its initial model.
        chosen(self.analysis)

    @cached_property
    def analysis(self) -> Options:
        """The options, with the measures that the limits name."""
        named = {limit.name for limit in self.limits} - {*ALWAYS, *BOUNDS, LAYERS}
        return replace(self.options, measures=tuple(sorted({*self.options.measures, *named})))


def parse_limit(kind: str, name: str, value: Any) -> Limit:
    if name not in (*BOUNDS, LAYERS) and not lookup(name):
        raise NetcapError(f"{name!r} is no measure and no bound", suggestion(name, (*ENTRIES, *BOUNDS, LAYERS)))
    try:
        number = Decimal(str(value))
    except ArithmeticError:
        number = Decimal("NaN")
    if not number.is_finite() or number < 0:
        raise NetcapError(
            f"the limit {value} for {name} is not a finite number of at least 0", "Write it like 120, 1.2 or 1e726."
        )
    limit = Limit(kind, name, Quantity(float(number.ln()) if number else -math.inf))
    if name == LAYERS and not limit.is_ratio:
        raise NetcapError(f"{LAYERS} can be limited only in a ratio", f"Use {kind}_ratio, with a baseline.")
    return limit


def limits_from_tables(tables: Mapping[str, Any]) -> list[Limit]:
    """Reads the limits from a table of names and numbers under each kind."""
    limits = []
    for kind in KINDS:
        if not isinstance(table := tables.get(kind, {}), Mapping):
            raise NetcapError(f"{kind} is not a table", f"Write {kind} = {{ phi_with_bias = 1.2 }}.")
        limits += [parse_limit(kind, str(name), value) for name, value in table.items()]
    return limits


def limits_from_flags(kind: str, flags: Iterable[str]) -> list[Limit]:
    limits = []
    for flag in flags:
        name, equals, value = flag.partition("=")
        if not equals:
            raise NetcapError(f"the budget {flag!r} has no limit", "Write NAME=LIMIT, like phi_with_bias=1e4.")
        limits.append(parse_limit(kind, name.strip(), value))
    return limits
