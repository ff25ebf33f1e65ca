from __future__ import annotations

from typing import Any

import click

from netcap.cli import options as shared
from netcap.cli.program import debug_option

_EXAMPLES = """\b
Examples:
  netcap lipschitz controller.onnx --input-bound 5 --witness pairs.npz
  netcap check controller.onnx --max lipschitz_2=20
"""


@click.command("lipschitz", epilog=_EXAMPLES)
@click.argument("model")
@click.option("--data", type=shared.FILE, metavar="FILE.npz", help="Examples x, from which the search also starts.")
@click.option("--witness", type=shared.FILE, metavar="FILE.npz", help="Save the inputs that show the lower bounds.")
@shared.model_options
@shared.input_options
@shared.format_option()
@debug_option
def command(model: str, output_format: str, **flags: Any) -> None:
    """Bracket how steep a network is.

    The Lipschitz constant of the scores, in the l2 and the max norm, lies between a slope that was seen in the box of
    --input-bound and a bound that is proved for all inputs. --p and --q only change the measures that JSON adds.
    """
    from netcap.cli.output import Output
    from netcap.commands.lipschitz import lipschitz
    from netcap.reporters.lipschitz import SlopeView

    with Output(output_format, "Bracketing the slope") as output:
        result = lipschitz(model, progress=output.progress, **flags)
        output.warn_beside_csv(result.report)
        output.show(SlopeView(), result)
