from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from netcap.cli import options as shared

_EXAMPLES = """\b
Examples:
  netcap compare before.onnx after.onnx
  netcap compare 'run/*.onnx' --plot run.png
"""


@click.command("compare", epilog=_EXAMPLES)
@shared.series_options
def command(models: tuple[str, ...], output_format: str, jobs: int, plot: Path | None, **flags: Any) -> None:
    """Show checkpoints as ratios to the first.

    The layers whose norm moved most are named too. They are matched by level, order and size.
    """
    from netcap.analyzers.drift import against_first
    from netcap.cli.models import analyses, expanded
    from netcap.cli.output import Output
    from netcap.errors import NetcapError
    from netcap.options import Options
    from netcap.reporters import records, series
    from netcap.reporters.plot import plot_run, require_plotting

    options, paths = Options.parse(**flags), expanded(models)
    if len(paths) < 2:
        raise NetcapError(f"compare needs two or more models, not only {paths[0]}", "Check the pattern, or add one.")
    if plot:
        require_plotting(plot)
    with Output(output_format) as output, analyses([(path, options) for path in paths], jobs, output) as outcomes:
        results = output.watched(against_first(outcomes))
        if output_format == "json":
            output.lines(records.json_lines(results))
        elif output_format == "csv":
            output.lines(records.report_csv(results, records.RATIO_COLUMNS))
        else:
            output.blocks(series.comparison(paths, results, options))
        if plot and output.reports:
            plot_run(output.reports, plot)
