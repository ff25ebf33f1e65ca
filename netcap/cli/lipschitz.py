from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from netcap.cli import options as shared

_EXAMPLES = """\b
Examples:
  netcap lipschitz controller.onnx --input-bound 5 --witness pairs.npz
  netcap lipschitz controller.onnx --box property.vnnlib --plot bracket.png
  netcap check controller.onnx --box -1:1,0:0.5 --max lipschitz_2_on_box=20
"""


@click.command("lipschitz", epilog=_EXAMPLES)
@click.argument("model")
@click.option("--data", type=shared.FILE, metavar="FILE.npz", help="Examples x, from which the search also starts.")
@click.option("--witness", type=shared.FILE, metavar="FILE.npz", help="Save the inputs that show the lower bounds.")
@click.option("--plot", type=shared.FILE, metavar="FILE", help="With --box, draw the bounds, as PNG, SVG or PDF.")
@shared.flags_of("lipschitz")
@shared.format_option()
def command(model: str, plot: Path | None, output_format: str, **flags: Any) -> None:
    """Bracket how steep a network is.

    The Lipschitz constant of the scores, in the l2 and the max norm, lies between a slope that was seen in the box of
    --input-bound and a bound that is proved for all inputs. With --box, both are for the inputs in that box, where
    the bound is often far lower. --p and --q only change the measures that JSON adds.
    """
    from netcap.cli.output import Output
    from netcap.commands.lipschitz import lipschitz
    from netcap.errors import NetcapError
    from netcap.reporters.lipschitz import SlopeView, plot_brackets
    from netcap.reporters.plot import require_plotting

    if plot:
        if flags["box"] is None:
            raise NetcapError("--plot draws how the bracket closes on a box, but there is none", "Give --box too.")
        require_plotting(plot)
    with Output(output_format, "Bracketing the slope") as output:
        result = lipschitz(model, progress=output.progress, describe=output.describe, **flags)
        output.warn_beside_csv(result.report)
        output.show(SlopeView(), result)
        if plot:
            plot_brackets(result, plot)
