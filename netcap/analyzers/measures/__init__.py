"""The table of all measures, which help, tables, CSV, plots and budgets read.

`netcap --help` imports these modules, so they import numpy, and whatever does, only inside a function.
"""

from __future__ import annotations

from dataclasses import replace

# isort: off
# Importing a module adds its measures. This is their order in a report.
from netcap.analyzers.measures import norms, weights, margins, flatness, slopes  # noqa: F401

# isort: on
from netcap.analyzers.measures.entry import ENTRIES, Measure
from netcap.analyzers.measures.margins import OVER_MARGIN, over_margin
from netcap.errors import NetcapError, suggestion
from netcap.options import Options

__all__ = ["ALWAYS", "ENTRIES", "Measure", "chosen", "find", "lookup", "with_targets_settled"]

# The keys that every report has.
ALWAYS = tuple(key for key, entry in ENTRIES.items() if entry.reported == "always" and not entry.needs)
_ALWAYS_WITHOUT_GRAPH = ("parameters", "frobenius")

_GIVE = {"data": "--data FILE.npz", "init": "--init MODEL", "box": "--box LOW:HIGH"}


def lookup(key: str) -> Measure | None:
    base = ENTRIES.get(key.removesuffix(OVER_MARGIN))
    return ENTRIES.get(key) or (
        over_margin(base) if base and not base.key.endswith(OVER_MARGIN) and base.targets != "numbers" else None
    )


def find(key: str) -> Measure:
    if entry := lookup(key):
        return entry
    over_margins = [name + OVER_MARGIN for name in ENTRIES if not name.endswith(OVER_MARGIN)]
    known = over_margins if "over" in key.lower() else [*ENTRIES, "all"]
    raise NetcapError(f"{key!r} is no measure", suggestion(key, known))


def chosen(options: Options) -> list[Measure]:
    """The measures of a report with these options, in order."""

    def missing(entry: Measure) -> list[str]:
        return [need for need in entry.needs if not options.has(need)]

    named = {key: find(key) for key in options.measures if key != "all"}
    for entry in named.values():
        if needs := missing(entry):
            raise NetcapError(
                f"the measure {entry.key} needs {' and '.join(f'--{need}' for need in needs)}",
                f'Give {_GIVE[needs[0]]}; in a budget, {needs[0]} = "...".',
            )
    unnamed = ("always", "with all") if "all" in options.measures else ("always",)

    def is_usual(entry: Measure) -> bool:
        if not options.has_graph and (entry.needs_graph or entry.key in _ALWAYS_WITHOUT_GRAPH):
            return entry.key in (*ALWAYS, *_ALWAYS_WITHOUT_GRAPH)
        return entry.reported in unnamed and not missing(entry) and entry.targets in (None, options.targets)

    listed = {key: entry for key, entry in ENTRIES.items() if key in named or is_usual(entry)}
    return list((listed | named).values())


def with_targets_settled(options: Options) -> Options:
    """Decides whether y holds classes or numbers: by the measures that are named, or else by the data."""
    named = {find(key).targets for key in options.measures if key != "all"} - {None}
    if named or options.data is None:
        return replace(options, targets="numbers" if named == {"numbers"} else "classes")

    from netcap.data.sample import holds_real_targets

    return replace(options, targets="numbers" if holds_real_targets(options.data) else "classes")
