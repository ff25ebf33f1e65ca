"""Finds the changes between two models in all that is compared exactly: files, keys, graphs, names and types."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from netcap.comparison.result import Change
from netcap.comparison.tensors import TensorComparison
from netcap.errors import listed
from netcap.options import plain_prefix
from netcap.parts import Setting

# Two exports of one model may round a graph's constants differently.
_FLOAT_TOLERANCE = 0.01


def changed_settings(own: Sequence[Setting], old: Sequence[Setting], tensors: TensorComparison) -> Iterator[Change]:
    ours, theirs = ({each.name: each for each in settings} for settings in (own, old))
    is_stale = any(each.is_copy for each in own) and tensors.has_moved
    for name in sorted(ours.keys() | theirs.keys()):
        now, before = ours.get(name), theirs.get(name)
        if now and before and now.operators:
            if detail := _graph_difference(now, before, tensors):
                yield Change(name, before.value, now.value, detail)
        elif not (now and before and now.value == before.value):
            yield Change(name, _parsed(before), _parsed(now))
        elif now.is_copy and is_stale:
            yield Change(name, before.value, now.value, "stale: the weights moved, and this copy did not")


def changed_types(tensors: TensorComparison) -> Iterator[Change]:
    """The tensors that hold integers in one model and floats in the other."""
    for own, old in tensors.pairs:
        if ("float" in own.dtype) != ("float" in old.dtype) and not tensors.is_free(own, old):
            yield Change(own.name, old.dtype, own.dtype)


def changed_names(tensors: TensorComparison, prefix: str | None) -> Iterator[Change]:
    """netcap reads past a prefix such as `_orig_mod.`, but a loader does not. One that --prefix names is no change."""

    def module(name: str) -> str:
        return plain_prefix(name).replace(f"{plain_prefix(prefix)}.", "", 1 if prefix else 0).rpartition(".")[0]

    for own, old in tensors.named_pairs:
        if (
            own.place is None
            and old.place is None
            and not (own.tied or old.tied)
            and module(own.name) != module(old.name)
        ):
            yield Change("names", old.name, own.name)
            return


def _parsed(setting: Setting | None) -> Any:
    """A key's value as JSON has it, a digest as text, and None for what is absent."""
    try:
        return setting and json.loads(setting.value, parse_constant=str)
    except ValueError:
        return setting and setting.value


def _graph_difference(own: Setting, old: Setting, tensors: TensorComparison) -> str | None:
    ours, theirs = ([line.split(" ") for line in each.operators] for each in (own, old))
    if own.value == old.value:
        numbers = [
            f"{a[0]} ({before} to {now})"
            for a, b in zip(ours, theirs, strict=False)
            for now, before in zip(a[2:], b[2:], strict=False)
            if now != before and not math.isclose(float(now), float(before), rel_tol=_FLOAT_TOLERANCE)
        ]
        if numbers:
            return f"changed: {listed(numbers)}"
        folder = own.name.removesuffix("graph")
        moved = [a.name for a, b in tensors.named_pairs if a.name.startswith(folder) and a.place != b.place]
        return f"other nodes read {listed(moved)}" if moved else None
    now, before = (Counter(line[0] for line in lines) for lines in (ours, theirs))
    # Of the nodes that have no equal in the old graph, those that did not come have changed.
    unequal = Counter(tuple(line[:2]) for line in ours) - Counter(tuple(line[:2]) for line in theirs)
    changed = Counter(line[0] for line in unequal.elements()) - (now - before)
    groups = {"came": now - before, "went": before - now, "changed": changed}
    return "; ".join(f"{verb}: {_counted(each)}" for verb, each in groups.items() if each) or "the wiring changed"


def _counted(operators: Counter[str]) -> str:
    return listed(name if count == 1 else f"{count:,} {name}" for name, count in operators.most_common())
