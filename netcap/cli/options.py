"""The flags that several commands share, and the list of measures in their help."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from netcap.analyzers.measures import ALWAYS, ENTRIES
from netcap.analyzers.measures.margins import OVER_MARGIN
from netcap.options import options_of

Function = TypeVar("Function", bound=Callable[..., Any])
Decorator = Callable[[Function], Function]

FILE = click.Path(path_type=Path, readable=False)


def measures_help() -> str:
    usual = {key: ENTRIES[key].meaning for key in ALWAYS if not key.endswith("_with_bias")}
    usual["*_with_bias"] = "the same, with each bias as one more weight"
    further = {
        key: entry.meaning + "".join(f"; needs --{need}" for need in entry.needs)
        for key, entry in ENTRIES.items()
        if key not in ALWAYS and not key.endswith(OVER_MARGIN)
    }
    further[f"*{OVER_MARGIN}"] = "any measure, divided by the margin"
    return _listing("Measures, where a unit's norm is the p-norm of its incoming weights:", usual) + _listing(
        "Further measures, for --measure and for budgets:", further
    )


def _listing(title: str, meanings: Mapping[str, str]) -> str:
    width = max(map(len, meanings))
    entries = (
        textwrap.fill(meaning, 76, initial_indent=f"  {key:{width}}  ", subsequent_indent=" " * (width + 4))
        for key, meaning in meanings.items()
    )
    return "\n".join(["\b", title, *entries, "", ""])


def _together(*options: Decorator[Any]) -> Decorator[Any]:
    def decorate(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def format_option(*more: str) -> Decorator[Any]:
    choices = click.Choice(["table", "json", "csv", "markdown", "html", *more])
    return click.option("--format", "output_format", type=choices, default="table", help="Default: table.")


def flags_of(command: str) -> Decorator[Any]:
    """A flag for each of the command's options in the table."""
    return _together(
        *(
            click.option(
                each.flag,
                metavar=each.metavar,
                multiple=each.repeats,
                help=f"{each.help} Repeatable." if each.repeats else each.help,
            )
            for each in options_of(command).values()
        )
    )


jobs_option = click.option("--jobs", type=click.IntRange(min=1), default=1, metavar="N", help="Use N processes.")
series_options = _together(
    click.argument("models", metavar="MODEL...", nargs=-1, required=True),
    format_option(),
    jobs_option,
    click.option("--plot", type=FILE, metavar="FILE", help="Also draw a picture, as PNG, SVG or PDF."),
)
