from __future__ import annotations

from typing import Any

import click

from netcap.cli import options as shared
from netcap.errors import NetcapError, as_netcap_error

_EXAMPLES = """\b
Comparisons with a reference or a baseline, for --max:
  changes       how many files, configuration keys or graphs differ
  drift         how far the worst tensor moved, as a share of its norm
  median_drift  the median of that over the matrices
  dead_units    how many rows and columns of matrices became 0
  unchanged     the share of the matrices that did not move
  output_drift  how far the outputs moved, on --data or on probes
  disagreement  the share of --data with another prediction

\b
Examples:
  netcap check new/ --reference old/
  netcap check model.int8.onnx --reference model.onnx --max output_drift=0.3
  netcap check model.onnx --min phi_with_bias=3e3 --max phi_with_bias=1e4
  netcap check model.onnx --data validation.npz --max sample_error=0.1
  netcap check model.onnx --baseline last.json --max-ratio layers=1.2
  netcap check --update-baseline

\b
A netcap.toml, which `netcap budget` starts for you:
  [[budget]]
  models = "models/*.onnx"
  max = { phi_with_bias = 1e4 }
  baseline = "baselines.jsonl"
  min_ratio = { phi_with_bias = 0.8 }

Exit status: 0 every budget holds, 1 one is exceeded, 2 could not evaluate.
"""


def _limit_option(name: str, text: str) -> shared.Decorator[Any]:
    return click.option(name, metavar="NAME=LIMIT", multiple=True, help=text)


@click.command("check", epilog=_EXAMPLES)
@click.argument("models", metavar="[MODEL...]", nargs=-1)
@_limit_option("--max", "An upper limit on a measure, a bound's coefficient, or a comparison below.")
@_limit_option("--min", "A lower limit.")
@_limit_option(
    "--max-ratio", "An upper limit on its ratio to the baseline. `layers` and `tensors` limit each of those."
)
@_limit_option("--min-ratio", "A lower limit on that ratio.")
@click.option("--baseline", type=shared.FILE, metavar="FILE", help="Saved JSON reports to compare with.")
@click.option("--reference", metavar="MODEL", help="The one model that all others are held against.")
@click.option("--update-baseline", is_flag=True, help="First record the models, or the reference, in the baseline.")
@click.option("--config", type=shared.FILE, metavar="FILE", help="Default: the nearest netcap.toml or pyproject.toml.")
@shared.flags_of("check")
@shared.format_option("github")
@shared.jobs_option
def command(models: tuple[str, ...], update_baseline: bool, output_format: str, jobs: int, **flags: Any) -> None:
    """Stop a broken or drifting model, for CI.

    Whatever cannot be checked is an error, never a pass. With no budget on the command line, the budgets and the
    models come from the configuration. With no configuration either, --reference checks the whole model: changes=0,
    drift=0.3, median_drift=0.15 and dead_units=0.
    """
    from netcap.budgets.budget import limits_from_flags
    from netcap.budgets.limit import KINDS
    from netcap.cli.output import Output
    from netcap.commands.check import prepare_gate, verdicts
    from netcap.reporters.check import VerdictsView, annotation

    with Output(output_format) as output:
        try:
            limits = [limit for kind in KINDS for limit in limits_from_flags(kind, flags.pop(kind))]
            gate = prepare_gate(models, limits, **{key: None if value == () else value for key, value in flags.items()})
            if output_format in ("json", "csv"):
                for text in gate.warnings:
                    output.warning(text)
            keep_errors = len(gate.models) > 1 or output_format in ("markdown", "html", "github")
            results = verdicts(gate, update_baseline, jobs, output.progress)
            output.show(VerdictsView(), output.watched(results, keep_errors))
        except (NetcapError, OSError) as error:
            if output_format == "github":
                output.lines([annotation("error", str(as_netcap_error(error)))])
            raise
        for file in gate.updated:
            output.warning(f"updated the baseline {file}")
