from __future__ import annotations

from typing import Any

import click

from netcap.cli import options as shared

_EXAMPLES = """\b
Examples:
  netcap budget 'good/*.onnx' --models 'models/*.onnx' \\
    --data validation.npz > netcap.toml
  netcap check

\b
  netcap budget tuned/ --reference base/ > netcap.toml
  netcap check --update-baseline
"""


@click.command("budget", epilog=_EXAMPLES)
@click.argument("good_models", metavar="GOOD_MODEL...", nargs=-1, required=True)
@click.option(
    "--models", metavar="PATTERN", multiple=True, help="The models to check, in quotes. Default: the first good one."
)
@click.option("--reference", metavar="MODEL", help="Future models descend from this one, as fine-tunings do.")
@shared.flags_of("budget")
@shared.jobs_option
def command(
    good_models: tuple[str, ...], models: tuple[str, ...], reference: str | None, jobs: int, **flags: Any
) -> None:
    """Print a starter netcap.toml from good models.

    It writes every limit that they pass, with some room: on the whole model against --reference or the first of them,
    on the outputs of a converted copy, and with --data on the error. A graph that netcap reads whole gets a band on its
    path norm, unless there is a --reference. Paths stand as typed, so save the file in the current folder.
    """
    from netcap.cli.output import Output
    from netcap.commands.budget import budget
    from netcap.files import matches
    from netcap.options import Options
    from netcap.reporters.budget import configuration

    with Output("toml") as output:
        starter = budget(good_models, reference, Options.parse(**flags), jobs, output.progress)
        output.lines(configuration(starter, {"models": models or starter.reports[0].path, **flags}))
        for report in starter.reports:
            for text in report.warnings:
                output.warning(f"{report.path}: {text}")
        if starter.has_reference:
            output.warning("save this as netcap.toml, then record the reference: netcap check --update-baseline")
        for pattern in models:
            if not matches(pattern):
                output.warning(f"{pattern} matches no file yet, and `netcap check` fails until it does")
