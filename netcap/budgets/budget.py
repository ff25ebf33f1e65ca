"""What a budget is, and how its limits are read."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any

from netcap.analyzers.measures import ALWAYS, ENTRIES, chosen, find, lookup
from netcap.errors import NetcapError, suggestion
from netcap.options import Options
from netcap.quantity import Quantity
from netcap.report import BOUNDS

KINDS = ("max", "min", "max_ratio", "min_ratio")
# In a ratio, these names stand for each layer's norm with bias, and for each stored matrix's norm.
LAYERS, TENSORS = "layers", "tensors"
DRIFT, OUTPUT_DRIFT = "drift", "output_drift"
# The names that only compare two models, with the kinds of limit that they take.
_COMPARISONS = {LAYERS: KINDS[2:], TENSORS: KINDS[2:], DRIFT: KINDS[:1], OUTPUT_DRIFT: KINDS[:1]}
# Enough for a limit that was copied from the six digits of a table, and far above what machines differ by.
TOLERANCE = 5e-6
# For a ratio of a measure from data, since a runtime's kernels differ between processors.
DATA_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Limit:
    """An upper or lower limit on one value, or on its ratio to a reference's."""

    kind: str
    name: str
    value: Quantity

    @property
    def is_lower(self) -> bool:
        return self.kind.startswith("min")

    @property
    def is_ratio(self) -> bool:
        return self.kind.endswith("_ratio")

    @property
    def compares(self) -> bool:
        """Whether it needs a baseline or a reference."""
        return self.is_ratio or self.name in _COMPARISONS

    @property
    def needs(self) -> tuple[str, ...]:
        """The options that its value depends on, besides those that choose the model."""
        measure = lookup(self.name)
        if measure:
            return measure.needs
        return ("data",) if self.name == OUTPUT_DRIFT else ()

    def admits(self, value: Quantity) -> bool:
        smaller, larger = (self.value, value) if self.is_lower else (value, self.value)
        tolerance = DATA_TOLERANCE if self.is_ratio and "data" in self.needs else TOLERANCE
        return smaller.ln <= larger.ln + math.log1p(tolerance)


@dataclass(frozen=True, eq=False)
class NamedModel:
    """The name that reports give a model, and its path or the model itself."""

    name: str
    source: Any

    @property
    def is_file(self) -> bool:
        return isinstance(self.source, str | os.PathLike)


@dataclass(frozen=True, eq=False)
class Budget:
    """Limits, with the models that they apply to and the options that those are measured with."""

    # Patterns, and the paths in the baseline, are relative to this folder.
    root: Path
    patterns: Sequence[str]
    options: Options
    limits: Sequence[Limit]
    baseline: Path | None
    # A baseline from the command line that holds a single report serves every model.
    baseline_is_configured: bool = False
    # The one model that all others are held against.
    reference: NamedModel | None = None

    def __post_init__(self) -> None:
        if not self.limits:
            raise NetcapError("the budget sets no limit", "Add one, like max = { phi_with_bias = 1e4 }.")
        if self.comparing and not (self.baseline or self.reference):
            raise NetcapError(
                f"{'a ratio' if self.comparing[0].is_ratio else self.comparing[0].name} needs a baseline",
                'Give --baseline FILE, or baseline = "baselines.jsonl" in the budget. To hold every model against one, '
                'give --reference MODEL, or reference = "...".',
            )
        if self.names(OUTPUT_DRIFT) and self.options.data is None:
            raise NetcapError(f"{OUTPUT_DRIFT} needs --data", 'Give --data FILE.npz; in a budget, data = "...".')
        # This refuses a measure that lacks its data or its initial model.
        chosen(self.analysis)

    def names(self, *names: str) -> bool:
        """Whether it has a limit on one of these."""
        return any(limit.name in names for limit in self.limits)

    @property
    def comparing(self) -> list[Limit]:
        return [limit for limit in self.limits if limit.compares]

    @property
    def compares_sketches_only(self) -> bool:
        """Then it does not matter whether two models have the same graph, or any."""
        return {limit.name for limit in self.comparing or self.limits} <= {DRIFT, TENSORS, OUTPUT_DRIFT}

    @cached_property
    def analysis(self) -> Options:
        """The options, with the measures and the sketches that the limits name."""
        named = {limit.name for limit in self.limits} - {*ALWAYS, *BOUNDS, *_COMPARISONS}
        return replace(
            self.options,
            measures=tuple(sorted({*self.options.measures, *named})),
            compares_tensors=self.names(DRIFT, TENSORS),
            compares_outputs=self.names(OUTPUT_DRIFT),
        )

    @cached_property
    def reference_analysis(self) -> Options:
        """Without data unless a comparison needs it, since a model before fine-tuning may have other classes."""
        options = replace(self.analysis, is_reference=True)
        if any("data" in limit.needs for limit in self.comparing):
            return options
        measures = [name for name in options.measures if name == "all" or "data" not in find(name).needs]
        return replace(options, data=None, measures=tuple(measures))


def parse_limit(kind: str, name: str, value: Any) -> Limit:
    if name not in (*BOUNDS, *_COMPARISONS) and not lookup(name):
        raise NetcapError(f"{name!r} is no measure and no bound", suggestion(name, (*ENTRIES, *BOUNDS, *_COMPARISONS)))
    try:
        number = Decimal(str(value))
    except ArithmeticError:
        number = Decimal("NaN")
    if not number.is_finite() or number < 0:
        raise NetcapError(
            f"the limit {value} for {name} is not a finite number of at least 0", "Write it like 120, 1.2 or 1e726."
        )
    if kind not in _COMPARISONS.get(name, KINDS):
        if name in (DRIFT, OUTPUT_DRIFT):
            raise NetcapError(f"{name} can be limited only from above, and is a ratio already", "Use max.")
        raise NetcapError(f"{name} can be limited only in a ratio", f"Use {kind}_ratio, with a baseline.")
    return Limit(kind, name, Quantity(float(number.ln()) if number else -math.inf))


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
