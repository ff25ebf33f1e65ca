"""The options that several commands share. netcap.options checks their values."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from netcap.analyzers.measures import ALWAYS, ENTRIES
from netcap.analyzers.measures.margins import OVER_MARGIN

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
    choices = click.Choice(["table", "json", "csv", "markdown", *more])
    return click.option("--format", "output_format", type=choices, default="table", help="Default: table.")


exponent_options = _together(
    click.option("--p", metavar="P", help="The norm of a unit's weights: 1 or more, or inf. Default: 1."),
    click.option("--q", metavar="Q", help="The norm across units: 1 or more, or inf. Default: inf."),
)
selection_options = _together(
    click.option("--prefix", metavar="P", help="Use only the tensors under this prefix."),
    click.option("--ignore", metavar="GLOB", multiple=True, help="Leave out the tensors that match. Repeatable."),
)
model_options = _together(
    exponent_options,
    click.option(
        "--input-shape", metavar="SHAPE", multiple=True, help="Like 1,3,224,224. For several inputs, repeat NAME=SHAPE."
    ),
    click.option(
        "--arch",
        metavar="ARCH",
        help="A checkpoint's graph: an ONNX or TOML file, chain, or a name like resnet18. none reads no graph, and "
        "works for any model.",
    ),
    selection_options,
    click.option("--output", metavar="NAME", multiple=True, help="Measure up to this tensor or step. Repeatable."),
)
data_option = click.option(
    "--data", metavar="FILE.npz", help="Examples x and labels y, for the error and the margin, or the rmse."
)
box_options = _together(
    click.option(
        "--box", metavar="BOX", help="The inputs' range, for slopes: -1:1, or -1:1,0:2,... or an .npz or VNN-LIB file."
    ),
    click.option("--max-boxes", metavar="N", help="Bound at most N parts of that box. Default: up to 20,000."),
)
measure_options = _together(
    click.option("--measure", metavar="NAME", multiple=True, help="Also compute this measure, or all. Repeatable."),
    data_option,
    click.option("--init", metavar="MODEL", help="The model before training, for distances from it."),
    box_options,
)
input_options = _together(
    click.option("--input-bound", metavar="B", help="Inputs lie in [-B, B]. Default: 1, or R."),
    click.option("--input-norm", metavar="R", help="Inputs have an r-norm of at most R, where 1/p + 1/r = 1."),
)
samples_option = click.option("--samples", metavar="M", help="Give each bound's value for M examples.")
jobs_option = click.option("--jobs", type=click.IntRange(min=1), default=1, metavar="N", help="Use N processes.")
series_options = _together(
    click.argument("models", metavar="MODEL...", nargs=-1, required=True),
    model_options,
    input_options,
    samples_option,
    measure_options,
    format_option(),
    jobs_option,
    click.option("--plot", type=FILE, metavar="FILE", help="Also draw a picture, as PNG or SVG."),
)
