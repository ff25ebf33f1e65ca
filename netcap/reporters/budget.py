"""What `budget` prints: a configuration in TOML, with the reason for each limit."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from netcap.commands.budget import Starter
from netcap.errors import listed
from netcap.reporters.pages import counted

_TOML_NUMBER = re.compile(r"(0|[1-9][0-9]*)(\.[0-9]+)?(e[+-]?[0-9]+)?")
_NUMERIC_KEYS = ("p", "q", "input_bound", "input_norm")


def configuration(starter: Starter, settings: Mapping[str, Any]) -> Iterator[str]:
    """`settings` holds each budget's other keys, as they were typed."""
    paths = [report.path for report in starter.reports]
    yield from _comment(f"From {counted(len(paths), 'good model')}: {listed(paths)}.")
    given = {key: typed for key, typed in settings.items() if typed not in (None, ())}
    for number, sections in enumerate(starter.budgets):
        yield from ["", "[[budget]]"] if number else ["[[budget]]"]
        yield from _lines(given)
        for section in sections:
            yield ""
            yield from _comment(section.comment)
            yield from _lines(section.entries)


def _lines(entries: Mapping[str, Any]) -> Iterator[str]:
    return (f"{key} = {_value(key, value)}" for key, value in entries.items())


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(_in_ascii(text), 78, break_long_words=False, break_on_hyphens=False)]


def _number(number: Decimal) -> str:
    return f"{number:f}" if -4 <= number.adjusted() < 6 else f"{number:e}"


def _value(key: str, typed: Decimal | str | Sequence[str]) -> str:
    if isinstance(typed, Decimal):
        return _number(typed)
    if not isinstance(typed, str):
        values = [_value(key, each) for each in typed]
        if sum(map(len, values)) > 60:
            return "\n    ".join(["[", *(f"{each}," for each in values)]) + "\n]"
        return values[0] if len(values) == 1 and key != "may_change" else f"[{', '.join(values)}]"
    if key in _NUMERIC_KEYS and _TOML_NUMBER.fullmatch(typed):
        return typed
    escaped = typed.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{_in_ascii(escaped)}"'


def _in_ascii(text: str) -> str:
    """With TOML's escapes, so that the file is right whatever encoding the shell gives it."""
    return re.sub(r"[^ -~]", lambda match: f"\\U{ord(match[0]):08x}".replace("\\U0000", "\\u"), text)
