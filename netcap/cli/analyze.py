from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from netcap.cli import options as shared

_EXAMPLES = """
\b
Examples:
  netcap analyze model.onnx
  netcap analyze model.onnx --p 2 --q 2 --samples 50000 --format json
  netcap analyze model.safetensors --arch resnet18
  netcap analyze transformer/ --arch none
  netcap analyze model.onnx --data validation.npz --measure all
  netcap analyze 'run/*.onnx' --format csv --jobs 4
"""


@click.command("analyze", epilog=shared.measures_help() + _EXAMPLES)
@shared.flags_of("analyze")
@shared.series_options
def command(models: tuple[str, ...], output_format: str, jobs: int, plot: Path | None, **flags: Any) -> None:
    """Print a model's measures, bounds and layers.

    MODEL is an .onnx, .onnx.gz, .safetensors or .safetensors.index.json file, a folder that holds one model, or a
    quoted pattern. Several models give one row each.
    """
    from netcap.analyzers.measures import with_targets_settled
    from netcap.cli.output import Output
    from netcap.commands.models import expanded, outcomes
    from netcap.options import Options
    from netcap.reporters.analyze import AnalysisView
    from netcap.reporters.plot import plot_norms, require_plotting

    options, paths = with_targets_settled(Options.parse(**flags)), [str(path) for path in expanded(models)]
    if plot:
        require_plotting(plot)
    with Output(output_format) as output:
        results = outcomes(paths, options, jobs, output.progress)
        output.show(AnalysisView(paths, options), output.watched(results, keep_errors=len(paths) > 1))
        if plot and output.reports:
            plot_norms(output.reports, plot)
