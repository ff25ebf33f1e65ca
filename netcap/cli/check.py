from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from netcap.cli import options as shared
from netcap.cli.program import debug_option
from netcap.errors import NetcapError, as_netcap_error

if TYPE_CHECKING:
    from netcap.budgets.budget import Budget
    from netcap.cli.output import Output

_EXAMPLES = """\b
Examples:
  netcap check model.onnx --max phi_with_bias=1e4 --max path_norm=1e9
  netcap check model.onnx --baseline last.json --max-ratio phi_with_bias=1.2
  netcap check --update-baseline

\b
A netcap.toml:
  [[budget]]
  models = "models/*.onnx"
  max = { phi_with_bias = 1e4 }
  baseline = "baselines.jsonl"
  max_ratio = { phi_with_bias = 1.2 }

Exit status: 0 every budget holds, 1 one is exceeded, 2 could not evaluate.
"""


@click.command("check", epilog=_EXAMPLES)
@click.argument("models", metavar="[MODEL...]", nargs=-1)
@click.option("--max", "maxima", metavar="NAME=LIMIT", multiple=True, help="Limit a measure or a bound's coefficient.")
@click.option("--max-ratio", "ratios", metavar="NAME=LIMIT", multiple=True, help="Limit its ratio to the baseline.")
@click.option("--baseline", type=shared.FILE, metavar="FILE", help="Saved JSON reports to compare with.")
@click.option("--update-baseline", is_flag=True, help="First record the models in the baseline.")
@click.option("--config", type=shared.FILE, metavar="FILE", help="Default: the nearest netcap.toml or pyproject.toml.")
@shared.model_options
@shared.input_options
@shared.samples_option
@shared.format_option("github")
@shared.jobs_option
@debug_option
def command(models: tuple[str, ...], update_baseline: bool, output_format: str, jobs: int, **flags: Any) -> None:
    """Hold measures and bounds against budgets, for CI.

    Whatever cannot be checked is an error, never a pass. With no budget on the command line, the budgets and the
    models come from the configuration.
    """
    from netcap.cli.output import Output
    from netcap.reporters.verdicts import annotation

    with Output(output_format) as output:
        try:
            _check(_budgets(models, **flags), models, update_baseline, jobs, output)
        except (NetcapError, OSError) as error:
            if output_format == "github":
                output.lines([annotation("error", str(as_netcap_error(error)))])
            raise


def _budgets(
    models: Sequence[str],
    maxima: Sequence[str],
    ratios: Sequence[str],
    baseline: Path | None,
    config: Path | None,
    **flags: Any,
) -> list[Budget]:
    from netcap.budgets.budget import Budget, limits_from_flags
    from netcap.budgets.config import configured_budgets
    from netcap.options import Options

    options = Options.parse(**flags)
    limits = limits_from_flags("max", maxima) + limits_from_flags("max_ratio", ratios)
    if not limits:
        given: Mapping[str, Any] = {key: value for key, value in flags.items() if value not in (None, ())}
        return configured_budgets(config, given, baseline)
    if config:
        raise NetcapError("budgets are given both on the command line and by --config", "Keep one of the two.")
    if not models:
        raise NetcapError("the budgets on the command line have no model", "Name one, like `netcap check model.onnx`.")
    return [Budget(Path(), (), options, limits, baseline)]


def _check(budgets: Sequence[Budget], models: Sequence[str], update: bool, jobs: int, output: Output) -> None:
    from netcap.budgets.gate import Gate
    from netcap.cli.models import analyses, expanded
    from netcap.reporters import records, verdicts

    gate = Gate(budgets, expanded(models))
    with analyses(gate.jobs(), jobs, output) as outcomes:
        keep_errors = len(gate.models) > 1 or output.format in ("markdown", "github")
        results = output.watched(gate.verdicts(outcomes, update), keep_errors)
        if output.format in ("table", "markdown"):
            output.blocks(verdicts.blocks(results))
        else:
            output.lines(
                {"json": records.json_lines, "csv": verdicts.csv, "github": verdicts.github}[output.format](results)
            )
    for file in gate.updated:
        output.warning(f"updated the baseline {file}")
