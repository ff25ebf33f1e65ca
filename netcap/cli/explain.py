from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from netcap.cli import options as shared

_EXAMPLES = """\b
Examples:
  netcap explain model.onnx
  netcap explain model.onnx --p 2 --plot shares.png --save shares.npz
"""


@click.command("explain", epilog=_EXAMPLES)
@click.argument("model")
@click.option("--save", type=shared.FILE, metavar="FILE.npz", help="Write each unit's share, under its layer's name.")
@click.option("--plot", type=shared.FILE, metavar="FILE", help="Also draw the shares, as PNG, SVG or PDF.")
@shared.flags_of("explain")
@shared.format_option()
def command(model: str, plot: Path | None, output_format: str, **flags: Any) -> None:
    """Show which layers, units and inputs carry phi.

    phi with bias, to the power p, is a sum over paths. A unit's share is the part of that sum on paths through it.
    Unlike its norm, that does not change when ReLU units are rescaled.
    """
    from netcap.cli.output import Output
    from netcap.commands.explain import explain
    from netcap.reporters.explain import ExplanationView
    from netcap.reporters.plot import require_plotting
    from netcap.reporters.plot_shares import plot_shares

    if plot:
        require_plotting(plot)
    with Output(output_format, "Tracing paths") as output:
        explanation = explain(model, progress=output.progress, **flags)
        output.warn_beside_csv(explanation.report)
        output.show(ExplanationView(), explanation)
        if plot:
            plot_shares(explanation, plot)
