"""What a budget is, and how its limits are read."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from netcap.errors import NetcapError, suggestion
from netcap.options import Options
from netcap.quantity import Quantity
from netcap.report import BOUNDS, MEASURES

KINDS = ("max", "max_ratio")


@dataclass(frozen=True)
class Limit:
    kind: str
    name: str
    most: Quantity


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
        if self.baseline is None and any(limit.kind == "max_ratio" for limit in self.limits):
            raise NetcapError(
                "a ratio needs a baseline", 'Give --baseline FILE, or baseline = "baselines.jsonl" in the budget.'
            )


def parse_limit(kind: str, name: str, value: Any) -> Limit:
    if name not in (*MEASURES, *BOUNDS):
        raise NetcapError(f"{name!r} is no measure and no bound", suggestion(name, (*MEASURES, *BOUNDS)))
    try:
        number = Decimal(str(value))
    except ArithmeticError:
        number = Decimal("NaN")
    if not number.is_finite() or number < 0:
        raise NetcapError(
            f"the limit {value} for {name} is not a finite number of at least 0", "Write it like 120, 1.2 or 1e726."
        )
    return Limit(kind, name, Quantity(float(number.ln()) if number else -math.inf))


def limits_from_tables(tables: Mapping[str, Any]) -> list[Limit]:
    """From a table of names and numbers under each kind."""
    limits = []
    for kind in KINDS:
        if not isinstance(table := tables.get(kind, {}), Mapping):
            raise NetcapError(f"{kind} is not a table", f"Write {kind} = {{ phi_with_bias = 1.2 }}.")
        limits += [parse_limit(kind, name, value) for name, value in table.items()]
    return limits


def limits_from_flags(kind: str, flags: Iterable[str]) -> list[Limit]:
    limits = []
    for flag in flags:
        name, equals, value = flag.partition("=")
        if not equals:
            raise NetcapError(f"the budget {flag!r} has no limit", "Write NAME=LIMIT, like phi_with_bias=1e4.")
        limits.append(parse_limit(kind, name.strip(), value))
    return limits
