"""Finds what each model is held against, in a baseline or in a reference model, and records new baselines."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from netcap.budgets.baseline import Baseline, update_baselines
from netcap.budgets.budget import Budget, NamedModel
from netcap.budgets.reference import UPDATE, Reference, read_lines
from netcap.errors import NetcapError, concerning, refuse_assumption
from netcap.files import relative_path
from netcap.options import Options
from netcap.report import Json, Report

Measurer = Callable[[Any, Options], Report]

_JUST_RECORDED = "It was recorded just now, so it was compared with itself. That passes whatever is wrong with it."
_ITSELF = "this is the reference itself, so the comparison proves nothing"
_RECORD = "Give the budget a baseline, and record the reference in it with `netcap check --update-baseline`."


class Records:
    """The baselines and reference models of one check, each of which is read once."""

    def __init__(self, measure: Measurer, with_one_model: Collection[Budget]) -> None:
        self.measure, self.with_one_model = measure, with_one_model
        self.baseline = cache(Baseline)
        self.references: dict[Budget, Report | NetcapError] = {}
        # The reports that an update found new or changed.
        self.changed: list[Report] = []

    def reference_for(self, model: NamedModel, budget: Budget, report: Report) -> Reference | None:
        if budget.reference:
            return self._of_reference_model(model, budget, report) if budget.comparing else None
        if budget.baseline is None:
            return None
        baseline = self.baseline(budget.baseline, budget.root)
        saved = baseline.reports_for(report.path, report.options)
        if not (saved or budget.baseline_is_configured) and baseline.serves_any(report.path, report.options):
            saved = baseline.reports
        if not saved:
            path = relative_path(report.path, budget.root)
            which = " with this --prefix and --ignore" if path in baseline.by_path else ""
            raise NetcapError(
                f"the baseline {budget.baseline} has no report for {path}{which}",
                'To hold it against an earlier version, name that with reference = "PATH" in the budget, or with '
                "--reference. To accept it unchecked, run `netcap check --update-baseline`.",
            )
        title = f"the baseline {budget.baseline}"
        reference = _reference(title, UPDATE, read_lines(saved, title, UPDATE), budget, report)
        if budget.comparing and any(each is report for each in self.changed):
            reference.warn(_JUST_RECORDED)
        return reference

    def _of_reference_model(self, model: NamedModel, budget: Budget, report: Report) -> Reference:
        assert budget.reference
        title = f"the reference {budget.reference.name}"
        if saved := self._recorded(budget):
            remedy = UPDATE if budget.reference.exists else f"Restore the reference's file. {UPDATE}"
            title = f"{title} in {budget.baseline}"
            reference = _reference(title, remedy, read_lines(saved, title, remedy), budget, report)
            if any(each is self.references.get(budget) and each.files == report.files for each in self.changed):
                reference.warn(_JUST_RECORDED)
            return reference
        own = self._report_of_reference(budget)
        remedy = "Choose a reference of the same architecture."
        reference = _reference(title, remedy, [own], budget, report)
        if model.source is budget.reference.source or (own.files and own.files == report.files):
            if budget in self.with_one_model:
                raise NetcapError(_ITSELF, UPDATE if budget.baseline else _RECORD)
            reference.warn(f"{_ITSELF.capitalize()}.")
        return reference

    def _recorded(self, budget: Budget) -> list[Json]:
        """The lines of a budget's reference. A reference in memory is never looked up in the baseline."""
        assert budget.reference
        if budget.baseline is None or not os.path.lexists(budget.baseline) or not budget.reference.is_file:
            return []
        return self.baseline(budget.baseline, budget.root).reports_for(budget.reference.name, budget.options)

    def _report_of_reference(self, budget: Budget) -> Report:
        """It is read once, however many models are held against it."""
        assert budget.reference
        if budget not in self.references:
            try:
                with concerning(budget.reference.name):
                    self.references[budget] = report = self.measure(budget.reference.source, budget.reference_analysis)
                    refuse_assumption(report.assumption, "a budget")
            except NetcapError as error:
                place = "" if error.file == budget.reference.name else f"{error.file}: "
                cause = f"the reference {budget.reference.name}: {place}{error.cause}"
                self.references[budget] = NetcapError(cause, error.remedy)
        if isinstance(outcome := self.references[budget], NetcapError):
            raise outcome
        return outcome

    def update(
        self, models: Sequence[tuple[NamedModel, Budget, Report]], with_reference: Sequence[Budget]
    ) -> list[Path]:
        """Records these models, and these budgets' references. Returns the files that were written."""
        if not any(budget.baseline for budget in (*with_reference, *(budget for _, budget, _ in models))):
            raise NetcapError(
                "there is no baseline to update", 'Give --baseline FILE, or baseline = "baselines.jsonl" in the budget.'
            )
        _require_distinct_names([model for model, budget, _ in models if budget.baseline])
        checks = [(budget, report) for _, budget, report in models]
        for budget in with_reference:
            assert budget.reference
            is_gone = not budget.reference.exists
            if budget.baseline and not (is_gone and self._recorded(budget)):
                checks.append((budget, self._report_of_reference(budget)))
        reports: dict[tuple[Path, Path], list[Report]] = defaultdict(list)
        spellings: dict[str, Path] = {}
        for budget, report in checks:
            if budget.baseline:
                # Two budgets may spell one file in two ways.
                file = spellings.setdefault(os.path.realpath(budget.baseline), budget.baseline)
                reports[file, budget.root].append(report)
        self.changed = update_baselines(reports)
        self.baseline.cache_clear()
        return [file for file, _ in reports]


def _reference(title: str, remedy: str, candidates: Sequence[Report], budget: Budget, report: Report) -> Reference:
    return Reference(
        title,
        remedy,
        candidates,
        report,
        any_graph=budget.compares_sketches_only,
        names_q=budget.names_q,
        may_change=budget.options.may_change,
    )


def _require_distinct_names(models: Sequence[NamedModel]) -> None:
    first_named: dict[str, NamedModel] = {}
    for model in models:
        if first_named.setdefault(model.name, model).source is not model.source and not model.is_file:
            raise NetcapError(
                f"two models in memory are both called {model.name}, so a baseline cannot tell them apart",
                "Record each in a baseline of its own, or save them as files.",
            )
