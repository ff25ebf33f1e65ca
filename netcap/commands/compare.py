"""`netcap compare`: checkpoints as ratios to the first."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from netcap.commands.models import all_or_raise, expanded, outcomes
from netcap.comparison.result import ComparedReport
from netcap.comparison.series import against_first
from netcap.errors import NetcapError, concerning
from netcap.graph.walk import Progress
from netcap.loaders import Source, label
from netcap.loaders.pytorch.sharing import require_separate
from netcap.options import InMemory, Options, parse_keywords, takes_options_of


@takes_options_of("compare")
def compare(
    models: Iterable[Source],
    p: float | str = 1,
    q: float | str = math.inf,
    *,
    jobs: int = 1,
    **keywords: Any,
) -> list[ComparedReport]:
    """Hold each of several models against the first.

    Args:
        models: Two or more, each as for `analyze`. Patterns are expanded.
        p: The norm of a unit's weights.
        q: The norm across units.
        jobs: The number of processes.

    Returns:
        Each model's report, with its `ratios` to the first and the layers that `moved` most. Its `drifts` has
        the largest drift of a tensor, `drift.tensors` that of each, `unmatched` the tensors without a partner, and
        `changes` the settings that differ.

    Raises:
        NetcapError: If any model fails.

    Example:
        >>> import netcap, numpy
        >>> before, after = {"weight": numpy.ones((2, 2))}, {"weight": numpy.zeros((2, 2))}
        >>> netcap.compare([before, after], arch="none")[1].drifts["drift"].value
        1.0
    """
    return all_or_raise(comparisons(expanded(models), parse_keywords("compare", keywords, p=p, q=q), jobs))


def comparisons(
    models: Sequence[Source], options: Options, jobs: int, progress: Progress | None = None
) -> Iterator[ComparedReport | NetcapError]:
    """Yields the compared reports one by one, with an error in the place of a model that fails."""
    if len(models) < 2:
        given = f"only {label(models[0])}" if models else "none"
        raise NetcapError(f"compare needs two or more models, not {given}", "Check the pattern, or add one.")
    for model in models[1:]:
        with concerning(label(model)):
            require_separate(model, models[0], "the first model")
    options = replace(
        options,
        compares_tensors=True,
        compares_settings=True,
        compares_outputs=options.has("data"),
        first=InMemory(models[0]),
    )
    return against_first(outcomes(models, options, jobs, progress, first_is_reference=not options.has_graph))
