"""Decides which model has which budgets, and gives each its verdict."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from netcap.budgets.budget import Budget, NamedModel
from netcap.budgets.judge import judge, require_checkable
from netcap.budgets.records import Measurer, Records
from netcap.budgets.verdict import Verdict
from netcap.errors import NetcapError, as_netcap_error, concerning
from netcap.files import joined, matches, relative_path
from netcap.options import Options
from netcap.report import Report

Checks = list[tuple[Budget, Report]]


class Gate:
    """The budgets of one check, and the models that they apply to."""

    def __init__(self, budgets: Sequence[Budget], named: Sequence[NamedModel]) -> None:
        """With no model named, every model that a budget's pattern matches is checked."""
        self.budgets = budgets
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
                    matched[relative_path(joined(budget.root, path), here)][number] = budget
        # --reference serves all budgets, so it is enough that one of them compares with it.
        self.compared = {_reference_of(budget) for budget in budgets if budget.comparing}
        uses = Counter(budget for own in matched.values() for budget in own.values())
        self.single = {budget for budget, models in uses.items() if models == 1}
        everywhere = [budget for budget in budgets if not budget.patterns]
        # A file that is named twice is checked once.
        candidates = {each.source if isinstance(each.source, str) else each: each for each in named}.values()
        self.models = {
            candidate: [*matched[relative_path(candidate.name, here)].values(), *everywhere]
            for candidate in candidates or [NamedModel(path, path) for path in matched]
        }

    def jobs(self) -> list[tuple[Any, list[Options]]]:
        return [(candidate.source, _distinct_options(budgets)) for candidate, budgets in self.models.items()]

    def verdicts(
        self, outcomes: Iterator[list[Report] | NetcapError], update: bool, measure: Measurer
    ) -> Iterator[Verdict | NetcapError]:
        """From the outcomes of `jobs`, in their order. `measure` gives the report of a budget's reference."""
        records = Records(measure, self.single)
        checked: Iterable[Checks | NetcapError] = map(self._checks, self.models, outcomes)
        if update:
            checked = list(checked)
            yield from self._update(records, checked)
        for model, checks in zip(self.models, checked, strict=True):
            try:
                with concerning(model.name):
                    if isinstance(checks, NetcapError):
                        raise checks
                    compared = [(*check, records.reference_for(model, *check)) for check in checks]
                    verdict = judge(compared, self.warnings)
                yield verdict
            except NetcapError as error:
                yield error

    def _update(self, records: Records, checked: Sequence[Checks | NetcapError]) -> Iterator[NetcapError]:
        """Yields the errors that prevent it. A reference is recorded whatever is wrong with other models."""
        recorded, must_wait = [], False
        for (model, budgets), checks in zip(self.models.items(), checked, strict=True):
            if isinstance(checks, NetcapError):
                must_wait |= not budgets or not all(budget.reference for budget in budgets)
            else:
                recorded += [(model, budget, report) for budget, report in checks if not budget.reference]
        if must_wait:
            yield from (each for each in checked if isinstance(each, NetcapError))
            raise NetcapError("the baseline was left as it is", "It is written only if every model can be checked.")
        # Budgets that share a reference also share its lines, so none is recorded without the others.
        used = {_reference_of(budget) for budgets in self.models.values() for budget in budgets if budget.reference}
        self.updated = records.update(recorded, [budget for budget in self.budgets if _reference_of(budget) in used])

    def _checks(self, candidate: NamedModel, reports: list[Report] | NetcapError) -> Checks | NetcapError:
        path, budgets = candidate.name, self.models[candidate]
        if isinstance(reports, NetcapError):
            return reports
        if not budgets:
            missing = candidate.is_file and not candidate.exists
            cause = "no such file" if missing else "no budget's pattern matches this model"
            return NetcapError(cause, "Check the path, and the `models` of the budgets.", path)
        options = _distinct_options(budgets)
        checks = [(budget, reports[options.index(_analysis(budget, budgets))]) for budget in budgets]
        try:
            for budget, report in checks:
                require_checkable(budget, report)
                self._require_reference_is_used(budget)
        except NetcapError as error:
            return as_netcap_error(error, path)
        return checks

    def _require_reference_is_used(self, budget: Budget) -> None:
        if budget.reference and _reference_of(budget) not in self.compared:
            raise NetcapError(
                f"no limit compares with the reference {budget.reference.name}, so no model is held against it",
                "Limit drift or a ratio, or leave out the reference.",
            )


def _reference_of(budget: Budget) -> str | None:
    return os.path.realpath(budget.reference.name) if budget.reference else None


def _analysis(budget: Budget, budgets: Sequence[Budget]) -> Options:
    """Budgets that differ only in whether they read the settings share one read of the tensors."""
    with_settings = replace(budget.analysis, compares_settings=True)
    return with_settings if any(other.analysis == with_settings for other in budgets) else budget.analysis


def _distinct_options(budgets: Sequence[Budget]) -> list[Options]:
    options = [_analysis(budget, budgets) for budget in budgets]
    return [each for i, each in enumerate(options) if each not in options[:i]]
