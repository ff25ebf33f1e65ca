"""Decides which model has which budgets, and gives each its verdict."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from netcap.budgets.baseline import Baseline, update_baselines
from netcap.budgets.budget import Budget
from netcap.budgets.judge import judge, require_checkable
from netcap.budgets.reference import Reference
from netcap.budgets.verdict import Verdict
from netcap.errors import NetcapError, as_netcap_error, concerning
from netcap.files import matches, relative_path
from netcap.options import Options
from netcap.report import Report

Checks = list[tuple[Budget, Report]]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model to check: the name that reports give it, and its path or the model itself."""

    name: str
    source: Any


class Gate:
    def __init__(self, budgets: Sequence[Budget], named: Sequence[Candidate]) -> None:
        """With no model named, every model that a budget's pattern matches is checked."""
        self.updated: list[Path] = []
        self.warnings: list[str] = []
        here = Path()
        matched: dict[str, dict[int, Budget]] = defaultdict(dict)
        for number, budget in enumerate(budgets, start=1):
            for pattern in budget.patterns:
                paths = matches(pattern, budget.root)
                if named and not paths:
                    self.warnings.append(f"The pattern {pattern!r} of budget {number} matches no file.")
                # With no model named, such a pattern fails like any missing file.
                for path in paths or ([] if named else [pattern]):
                    matched[relative_path(budget.root / path, here)][number] = budget
        everywhere = [budget for budget in budgets if not budget.patterns]
        # A file that is named twice is checked once.
        candidates = {each.source if isinstance(each.source, str) else each: each for each in named}.values()
        self.models = {
            candidate: [*matched[relative_path(candidate.name, here)].values(), *everywhere]
            for candidate in candidates or [Candidate(path, path) for path in matched]
        }

    def jobs(self) -> list[tuple[Any, list[Options]]]:
        return [(candidate.source, _distinct_options(budgets)) for candidate, budgets in self.models.items()]

    def verdicts(self, outcomes: Iterator[list[Report] | NetcapError], update: bool) -> Iterator[Verdict | NetcapError]:
        """From the outcomes of `jobs`, in their order."""
        checked: Iterable[Checks | NetcapError] = map(self._checks, self.models, outcomes)
        if update:
            checked = list(checked)
            if errors := [each for each in checked if isinstance(each, NetcapError)]:
                yield from errors
                raise NetcapError("the baseline was left as it is", "It is written only if every model can be checked.")
            self.updated = _update([check for checks in checked if isinstance(checks, list) for check in checks])
        read = cache(Baseline)

        def reference(budget: Budget, report: Report) -> Reference | None:
            if budget.baseline is None:
                return None
            return read(budget.baseline, budget.root).reference_for(report, not budget.baseline_is_configured)

        for candidate, checks in zip(self.models, checked, strict=True):
            try:
                with concerning(candidate.name):
                    if isinstance(checks, NetcapError):
                        raise checks
                    verdict = judge([(*check, reference(*check)) for check in checks], self.warnings)
                yield verdict
            except NetcapError as error:
                yield error

    def _checks(self, candidate: Candidate, reports: list[Report] | NetcapError) -> Checks | NetcapError:
        path, budgets = candidate.name, self.models[candidate]
        if isinstance(reports, NetcapError):
            return reports
        if not budgets:
            missing = isinstance(candidate.source, str | os.PathLike) and not os.path.exists(path)
            cause = "no such file" if missing else "no budget's pattern matches this model"
            return NetcapError(cause, "Check the path, and the `models` of the budgets.", path)
        options = _distinct_options(budgets)
        checks = [(budget, reports[options.index(budget.analysis)]) for budget in budgets]
        try:
            for check in checks:
                require_checkable(*check)
        except NetcapError as error:
            return as_netcap_error(error, path)
        return checks


def _distinct_options(budgets: Sequence[Budget]) -> list[Options]:
    options = [budget.analysis for budget in budgets]
    return [each for i, each in enumerate(options) if each not in options[:i]]


def _update(checks: Checks) -> list[Path]:
    reports: dict[tuple[Path, Path], list[Report]] = defaultdict(list)
    spellings: dict[str, Path] = {}
    for budget, report in checks:
        if budget.baseline:
            # Two budgets may spell one file in two ways.
            file = spellings.setdefault(os.path.realpath(budget.baseline), budget.baseline)
            reports[file, budget.root].append(report)
    if not reports:
        raise NetcapError(
            "there is no baseline to update", 'Give --baseline FILE, or baseline = "baselines.jsonl" in the budget.'
        )
    update_baselines(reports)
    return [file for file, _ in reports]
