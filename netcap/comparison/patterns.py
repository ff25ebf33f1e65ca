"""The patterns of `may_change`: what they allow, and few of them that allow a given set of differences."""

from __future__ import annotations

import fnmatch
import glob
import json
import re
from collections.abc import Collection, Iterator, Sequence

SHAPE = "shape:"
_MOST_SHOWN = 20
_ACCEPT = "Or accept this model: make it the reference and, if you keep a baseline, add --update-baseline once."


class MayChange:
    """Says which settings and tensors a budget lets differ."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns = patterns
        self._values = _Globs([each.removeprefix(SHAPE) for each in patterns])
        self._shapes = _Globs([each.removeprefix(SHAPE) for each in patterns if each.startswith(SHAPE)])

    def values(self, *names: str) -> bool:
        """Whether a tensor with these names may be new, or hold other values."""
        return any(map(self._values.match, names))

    def shape(self, *names: str) -> bool:
        """Whether a tensor with these names may be missing, or have another shape."""
        return any(map(self._shapes.match, names))

    def setting(self, name: str) -> bool:
        """The name of a JSON file stands for all its keys."""
        return self.values(name, name.partition(":")[0])

    def remedy(self, more: Sequence[str]) -> str:
        """A sentence with the line that allows these patterns too."""
        if len(more) > _MOST_SHOWN:
            return f"If that is meant, let `netcap budget` write a may_change for it. {_ACCEPT}"
        line = json.dumps([*self.patterns, *more], ensure_ascii=False)
        return f"If that is meant, set may_change = {line} (or --may-change for each). {_ACCEPT}"


class _Globs:
    """Names and patterns. A long list of plain names costs no more than a short one."""

    def __init__(self, patterns: Collection[str]) -> None:
        self.names = set(patterns)
        wild = [fnmatch.translate(each) for each in patterns if glob.escape(each) != each]
        self.expression = re.compile("|".join(wild) or "(?!)")

    def match(self, name: str) -> bool:
        return name in self.names or bool(self.expression.match(name))


def patterns_for(names: Sequence[str], others: Collection[str]) -> list[str]:
    """Few patterns that match these tensors' names, and none of the `others`."""
    too_wide = {pattern for name in others for pattern in _patterns_of(name)}
    chosen: dict[str, None] = {}
    for name in names:
        fitting = [each for each in _patterns_of(name) if each not in too_wide] or [glob.escape(name)]
        if not any(each in chosen for each in fitting):
            chosen[fitting[0]] = None
    # A star also matches dots, so a pattern can match more than the names that give it.
    wild = _Globs(chosen)
    if any(map(wild.match, others)):
        return [glob.escape(name) for name in names]
    return list(chosen)


def _patterns_of(name: str) -> Iterator[str]:
    """From the widest to the name alone."""
    parts = glob.escape(name).split(".")
    for pattern in [".".join([*parts[:count], "*"]) for count in range(1, len(parts))] + [".".join(parts)]:
        yield re.sub(r"(?<=\.)[0-9]+(?=\.)", "*", pattern)
        yield pattern
