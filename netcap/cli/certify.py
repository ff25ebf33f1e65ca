from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from netcap.cli import options as shared

_EXAMPLES = """\b
Examples:
  netcap certify model.onnx --data train.npz --delta 0.01
  netcap certify model.onnx --data test.npz --held-out
"""


@click.command("certify", epilog=_EXAMPLES)
@click.argument("model")
@click.option("--data", type=shared.FILE, metavar="FILE.npz", required=True, help="The sample: arrays x and y.")
@click.option(
    "--method",
    type=click.Choice(["best", "path_norm", "cell"]),
    default="best",
    help="cell suits networks with few parameters, and path_norm those trained for a small phi. Default: the better.",
)
@click.option("--held-out", is_flag=True, help="The data had no part in training or choosing the model. Far tighter.")
@click.option("--delta", type=float, default=0.05, help="The chance that the bound fails. Default: 0.05.")
@shared.flags_of("certify")
@shared.format_option()
def command(model: str, data: Path, delta: float, output_format: str, **flags: Any) -> None:
    """Bound a classifier's true error.

    The data is the training sample, unless --held-out is given. y holds class indices; for a network with one output,
    0 and 1, or -1 and 1. A bound that is no better than a constant prediction is labelled vacuous. --p and --q only
    change the measures that JSON and CSV add, never the certificate.
    """
    from netcap.cli.output import Output
    from netcap.commands.certify import certify
    from netcap.reporters.certify import CertificateView

    with Output(output_format, "Running the sample") as output:
        output.show(CertificateView(), certify(model, data, delta=delta, progress=output.progress, **flags))
