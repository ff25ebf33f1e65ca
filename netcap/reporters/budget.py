"""What `budget` prints: a configuration in TOML, with the reason for each limit."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from netcap.budgets.starter import BAND_FACTOR, LEAST_ERROR_ROOM, STANDARD_ERRORS, Band, ErrorLimit, Starter
from netcap.errors import listed
from netcap.reporters.pages import counted

_TOML_NUMBER = re.compile(r"(0|[1-9][0-9]*)(\.[0-9]+)?(e[+-]?[0-9]+)?")
_NUMERIC_KEYS = ("p", "q", "input_bound", "input_norm")


def configuration(starter: Starter, settings: Mapping[str, Any]) -> Iterator[str]:
    """`settings` holds the budget's other keys, as they were typed."""
    paths = [report.path for report in starter.reports]
    yield from _comment(f"From {counted(len(paths), 'good model')}: {listed(paths)}.")
    yield "[[budget]]"
    yield from (f"{key} = {_value(key, typed)}" for key, typed in settings.items() if typed not in (None, ()))
    yield ""
    yield from _band(starter.band)
    yield ""
    if starter.error:
        yield from _error_limit(starter.error)
    else:
        yield from _comment(
            "Flipped signs, permuted units and wrong labels move no norm. To stop those too, run `netcap budget` "
            "again with --data FILE.npz."
        )


def _band(band: Band) -> Iterator[str]:
    seen = " to ".join(dict.fromkeys([band.lowest.text(4), band.highest.text(4)]))
    yield from _comment(
        f"The path norm was {seen}. A factor of {BAND_FACTOR} each way leaves room for other seeds and longer "
        "training. A zeroed or untrained layer falls below that, and diverged training rises above it."
    )
    yield f"min.phi_with_bias = {_number(band.min)}"
    yield f"max.phi_with_bias = {_number(band.max)}"


def _error_limit(error: ErrorLimit) -> Iterator[str]:
    yield from _comment(
        f"The worst error was {error.worst:.3g}, on {counted(error.examples, 'example')}. The limit adds half of it "
        f"(at least {LEAST_ERROR_ROOM}) for training again and {STANDARD_ERRORS} standard errors for chance, but goes "
        "at most halfway to guessing. It stops what moves no norm, such as flipped signs."
    )
    yield f"max.sample_error = {_number(error.max)}"


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(_in_ascii(text), 78, break_long_words=False, break_on_hyphens=False)]


def _number(number: Decimal) -> str:
    return f"{number:f}" if -4 <= number.adjusted() < 6 else f"{number:e}"


def _value(key: str, typed: str | Sequence[str]) -> str:
    if not isinstance(typed, str):
        values = [_value(key, each) for each in typed]
        return values[0] if len(values) == 1 else f"[{', '.join(values)}]"
    if key in _NUMERIC_KEYS and _TOML_NUMBER.fullmatch(typed):
        return typed
    escaped = typed.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{_in_ascii(escaped)}"'


def _in_ascii(text: str) -> str:
    """With TOML's escapes, so that the file is right whatever encoding the shell gives it."""
    return re.sub(r"[^ -~]", lambda match: f"\\U{ord(match[0]):08x}".replace("\\U0000", "\\u"), text)
