from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from netcap.cli import options as shared
from netcap.cli.program import debug_option

_EXAMPLES = """\b
Example:
  netcap certify model.onnx --data train.npz --delta 0.01
"""


@click.command("certify", epilog=_EXAMPLES)
@click.argument("model")
@click.option(
    "--data", type=shared.FILE, metavar="FILE.npz", required=True, help="The training sample: arrays x and y."
)
@click.option("--delta", type=float, default=0.05, help="The chance that the bound fails. Default: 0.05.")
@shared.model_options
@shared.input_options
@shared.format_option()
@debug_option
def command(model: str, data: Path, delta: float, output_format: str, **flags: Any) -> None:
    """Bound a classifier's true error.

    y holds class indices; for a network with one output, 0 and 1, or -1 and 1. A bound that is no better than a
    constant prediction is labelled vacuous.
    """
    from netcap.analyzers.certificates.path_norm import certify_model
    from netcap.cli.models import only_match
    from netcap.cli.output import Output
    from netcap.errors import concerning
    from netcap.loaders import load
    from netcap.options import Options
    from netcap.reporters import pages, records

    options, path = Options.parse(**flags), only_match(model)
    with Output(output_format, "Running the sample") as output:
        with concerning(path):
            report = certify_model(path, load(path, options), options, data, delta, output.progress)
        assert report.certificate
        if output_format == "json":
            output.lines(records.json_lines([report]))
        elif output_format == "csv":
            output.lines(records.report_csv([report], list(report.certificate.to_dict())))
        else:
            output.blocks(pages.certificate(report, report.certificate))
