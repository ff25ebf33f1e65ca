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
from netcap.budgets.comparing import COMPARING
from netcap.budgets.limit import KINDS, Limit
from netcap.errors import NetcapError, suggestion
from netcap.files import is_hub_name
from netcap.options import NO_GRAPH, Options
from netcap.quantity import Quantity
from netcap.report import BOUNDS

# What `check --reference` applies by itself, and the least that a starter writes.
DEFAULT_LIMITS = {"changes": 0, "drift": 0.3, "median_drift": 0.15, "dead_units": 0}
_SHARES = ("sample_error", "unchanged", "disagreement")


@dataclass(frozen=True, eq=False)
class NamedModel:
    """The name that reports give a model, and its path or the model itself."""

    name: str
    source: Any

    @property
    def is_file(self) -> bool:
        return isinstance(self.source, str | os.PathLike)

    @property
    def exists(self) -> bool:
        return is_hub_name(self.name) or os.path.exists(self.name)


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
    # Without a q, `layers` and `tensors` take all units together.
    names_q: bool = False

    def __post_init__(self) -> None:
        if not self.limits:
            raise NetcapError("the budget sets no limit", "Add one, like max = { phi_with_bias = 1e4 }.")
        if self.comparing and not (self.baseline or self.reference):
            raise NetcapError(
                f"{'a ratio' if self.comparing[0].is_ratio else self.comparing[0].name} needs a baseline",
                'Give --baseline FILE, or baseline = "baselines.jsonl" in the budget. To hold every model against one, '
                'give --reference MODEL, or reference = "...".',
            )
        # This refuses a measure that lacks its data or its initial model.
        chosen(self.analysis)
        if self.options.data is None and (needy := [limit.name for limit in self.limits if "data" in limit.reads]):
            raise NetcapError(f"{needy[0]} needs --data", 'Give --data FILE.npz; in a budget, data = "...".')

    def reads(self, part: str) -> bool:
        """Whether a limit is computed from this part of a model. `Limit.reads` lists the parts."""
        return any(part in limit.reads for limit in self.limits)

    @property
    def comparing(self) -> list[Limit]:
        return [limit for limit in self.limits if limit.compares]

    @property
    def compares_sketches_only(self) -> bool:
        """Then it does not matter whether two models have the same graph, or any."""
        return all(limit.name in COMPARING and "graph" not in limit.reads for limit in self.comparing or self.limits)

    @cached_property
    def analysis(self) -> Options:
        """The options, with all that the limits read and no more."""
        named = {limit.name for limit in self.limits} - {*ALWAYS, *BOUNDS, *COMPARING}
        options = replace(
            self.options,
            measures=tuple(sorted({*self.options.measures, *named})),
            may_change=(),
            compares_tensors=self.reads("tensors"),
            compares_settings=self.reads("settings"),
            compares_outputs=self.reads("outputs"),
            baseline=os.path.realpath(self.baseline) if self.baseline else None,
        )
        return options if self.reads("graph") else self._with_no_limit_on_the_graph(options, self.limits)

    def _with_no_limit_on_the_graph(self, options: Options, limits: Sequence[Limit]) -> Options:
        if any(limit.name not in COMPARING for limit in limits):
            return replace(options, graph_use="if readable")
        if any("outputs" in limit.reads for limit in limits):
            return replace(options, graph_use="to run", outputs_only=not options.compares_tensors, measures=())
        return replace(options, arch=NO_GRAPH, data=None, init=None, box=None, measures=())

    @cached_property
    def reference_analysis(self) -> Options:
        """Without data unless a comparison needs it, since a model before fine-tuning may have other classes."""
        options = replace(self.analysis, is_reference=True)
        if self.comparing and self.compares_sketches_only:
            return self._with_no_limit_on_the_graph(options, self.comparing)
        if any(limit.reads & {"data", "outputs"} for limit in self.comparing):
            return options
        measures = [name for name in options.measures if name == "all" or "data" not in find(name).needs]
        return replace(options, data=None, measures=tuple(measures))


def parse_limit(kind: str, name: str, value: Any) -> Limit:
    if name not in (*BOUNDS, *COMPARING) and not lookup(name):
        raise NetcapError(f"{name!r} is no measure and no bound", suggestion(name, (*ENTRIES, *BOUNDS, *COMPARING)))
    try:
        number = Decimal(str(value))
    except ArithmeticError:
        number = Decimal("NaN")
    if not number.is_finite() or number < 0:
        raise NetcapError(
            f"the limit {value} for {name} is not a finite number of at least 0", "Write it like 120, 1.2 or 1e726."
        )
    if name in COMPARING and kind not in COMPARING[name].kinds:
        if COMPARING[name].kinds == ("max",):
            raise NetcapError(f"{name} can be limited only from above, and is a comparison already", "Use max.")
        raise NetcapError(f"{name} can be limited only in a ratio", f"Use {kind}_ratio, with a baseline.")
    limit_value = Quantity(float(number.ln()) if number else -math.inf)
    limit = Limit(kind, name, limit_value, _reads(name), name in COMPARING or kind.endswith("_ratio"))
    if name in _SHARES and kind == "max" and limit.admits(Quantity(0.0)):
        raise NetcapError(f"the limit {value} for {name} can never fail", "It is a share: write 5% as 0.05.")
    return limit


def _reads(name: str) -> frozenset[str]:
    if name in COMPARING:
        return COMPARING[name].reads
    measure = lookup(name)
    # A graph changes the matrices too, since scales are folded into them.
    parts = [] if measure and measure.rests_on == ("outputs",) else ["graph"]
    return frozenset([*parts, "data"] if measure and "data" in measure.needs else parts)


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
