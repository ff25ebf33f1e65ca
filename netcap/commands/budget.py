"""`netcap budget`: a starter configuration for `check`, from models that are known to be good."""

from __future__ import annotations

from collections.abc import Iterable

from netcap.budgets.starter import Starter, starter
from netcap.commands.models import all_or_raise, expanded, outcomes
from netcap.graph.walk import Progress
from netcap.loaders import Source
from netcap.options import Options


def budget(good_models: Iterable[Source], options: Options, jobs: int, progress: Progress | None = None) -> Starter:
    return starter(all_or_raise(outcomes(expanded(good_models), options, jobs, progress)))
