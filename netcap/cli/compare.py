from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from netcap.cli import options as shared

_EXAMPLES = """\b
Examples:
  netcap compare before.onnx after.onnx
  netcap compare 'run/*.onnx' --plot run.png
  netcap compare base/ tuned/ --arch none
"""


@click.command("compare", epilog=_EXAMPLES)
@shared.flags_of("compare")
@shared.series_options
def command(models: tuple[str, ...], output_format: str, jobs: int, plot: Path | None, **flags: Any) -> None:
    """Show how models differ from the first.

    It gives the measures as ratios, how far each layer and stored tensor moved, the tensors that are new, missing or
    reshaped, and the settings that differ. For a model whose graph netcap cannot measure, give --arch none.
    """
    from netcap.analyzers.measures import with_targets_settled
    from netcap.cli.output import Output
    from netcap.commands.compare import comparisons
    from netcap.commands.models import expanded
    from netcap.options import Options
    from netcap.reporters.compare import ComparisonView
    from netcap.reporters.plot import plot_comparison, require_plotting

    options, paths = with_targets_settled(Options.parse(**flags)), [str(path) for path in expanded(models)]
    if plot:
        require_plotting(plot)
    with Output(output_format) as output:
        output.show(ComparisonView(paths, options), output.watched(comparisons(paths, options, jobs, output.progress)))
        if plot and output.reports:
            plot_comparison(output.reports, plot)
