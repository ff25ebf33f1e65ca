"""`netcap check`: measures and bounds against budgets."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from netcap.budgets.budget import DEFAULT_LIMITS, Budget, NamedModel, limits_from_tables
from netcap.budgets.config import configured_budgets, nearest_configuration
from netcap.budgets.gate import Gate
from netcap.budgets.limit import Limit
from netcap.budgets.verdict import Verdict
from netcap.commands.models import all_or_raise, expanded, only_match, report_of, run_jobs
from netcap.errors import NetcapError, concerning
from netcap.graph.walk import Progress
from netcap.loaders import Source, label
from netcap.loaders.pytorch.sharing import require_separate
from netcap.options import parse_keywords, takes_options_of
from netcap.values import path_of

__all__ = ["Verdict", "check", "prepare_gate", "verdicts"]

Limits = Mapping[str, float | str | Decimal]
PathLike = str | os.PathLike[str]


@takes_options_of("check")
def check(
    models: Iterable[Source] = (),
    p: float | str | None = None,
    q: float | str | None = None,
    *,
    max: Limits | None = None,
    min: Limits | None = None,
    max_ratio: Limits | None = None,
    min_ratio: Limits | None = None,
    baseline: PathLike | None = None,
    reference: Source | None = None,
    update_baseline: bool = False,
    config: PathLike | None = None,
    jobs: int = 1,
    **keywords: Any,
) -> list[Verdict]:
    """Hold models against budgets. With no limit given, the budgets come from the configuration.

    Where there is none either, a `reference` brings the default limits on the whole model.

    Args:
        models: Each as for `analyze`. Patterns are expanded. Without any, those of the configuration are checked.
        p: The norm of a unit's weights.
        q: The norm across units.
        max: Upper limits, by the name of a measure or a bound, or a comparison such as "drift" or "changes".
        min: Lower limits.
        max_ratio: Upper limits on the ratio to the baseline or the reference, also for "layers" and "tensors".
        min_ratio: Lower limits on that ratio.
        baseline: A file of saved reports.
        reference: The one model that all others are held against.
        update_baseline: First record the models, or the reference, in the baseline.
        config: The file of budgets. The default is the nearest netcap.toml or pyproject.toml.
        jobs: The number of processes.

    Returns:
        A verdict for each model, which is true if it passed. An exceeded budget is a verdict, and no error.

    Raises:
        NetcapError: If anything cannot be checked.

    Example:
        >>> import netcap
        >>> (verdict,) = netcap.check(["fixtures/chain.onnx"], min={"phi": 1000}, max={"mu": 10})
        >>> verdict.passed, [finding.limit.name for finding in verdict.findings if not finding.passed]
        (False, ['mu'])
    """
    tables = {"max": max, "min": min, "max_ratio": max_ratio, "min_ratio": min_ratio}
    limits = limits_from_tables({kind: table for kind, table in tables.items() if table is not None})
    gate = prepare_gate(models, limits, baseline, reference, config, p=p, q=q, **keywords)
    return all_or_raise(verdicts(gate, update_baseline, jobs))


def prepare_gate(
    models: Iterable[Source],
    limits: Sequence[Limit],
    baseline: PathLike | None,
    reference: Source | None,
    config: PathLike | None,
    p: Any,
    q: Any,
    **keywords: Any,
) -> Gate:
    options = parse_keywords("check", keywords, p=p, q=q)
    named = [NamedModel(label(model), model) for model in expanded(models)]
    baseline_file = None if baseline is None else path_of("baseline", baseline)
    against = None if reference is None else NamedModel(label(found := only_match(reference)), found)
    for model in named if against else ():
        with concerning(model.name):
            require_separate(model.source, reference, "the reference")
    if not limits and (file := nearest_configuration() if config is None else path_of("config", config)):
        given = {key: value for key, value in {"p": p, "q": q, **keywords}.items() if value is not None}
        return Gate(configured_budgets(file, given, baseline_file, against), named)
    if not (limits or against):
        raise NetcapError(
            "there is no budget: none on the command line, and no netcap.toml or [tool.netcap] here or above",
            "Give --reference MODEL for the default limits, write a budget with `netcap budget GOOD_MODEL > "
            "netcap.toml`, or give a limit like --max phi_with_bias=1e4.",
        )
    if config:
        raise NetcapError("budgets are given both on the command line and by --config", "Keep one of the two.")
    if not named:
        raise NetcapError("the budgets on the command line have no model", "Name one, like `netcap check model.onnx`.")
    limits = limits or limits_from_tables({"max": DEFAULT_LIMITS})
    return Gate([Budget(Path(), (), options, limits, baseline_file, reference=against, names_q=q is not None)], named)


def verdicts(gate: Gate, update: bool, jobs: int, progress: Progress | None = None) -> Iterator[Verdict | NetcapError]:
    """Yields the verdicts one by one, with an error in the place of a model that cannot be checked."""
    return gate.verdicts(run_jobs(gate.jobs(), jobs, progress), update, report_of)
