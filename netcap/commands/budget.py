"""`netcap budget`: a starter configuration for `check`, from models that are known to be good."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from netcap.budgets.judge import require_not_constant
from netcap.budgets.starter import outputs, weights
from netcap.budgets.starter.sections import Section
from netcap.commands.models import all_or_raise, expanded, only_match, outcomes, report_of
from netcap.comparison.outputs import OutputComparison, compare_outputs
from netcap.comparison.reports import Comparison
from netcap.comparison.settings import changed_types
from netcap.errors import NetcapError, NoGraph, concerning, refuse_assumption
from netcap.graph.walk import Progress
from netcap.loaders import label
from netcap.options import NO_GRAPH, Options
from netcap.report import DataSummary, Report

# Gives the good models' reports under some options.
MeasureAll = Callable[[Options], list[Report]]

_ONLY_NORMS = Section(
    "The band misses flipped signs, other labels and other files. If future models descend from one, run `netcap "
    "budget` again with --reference MODEL."
)


@dataclass(frozen=True)
class Starter:
    """The good models' reports, and the sections of each budget that fits them."""

    reports: Sequence[Report]
    budgets: Sequence[Sequence[Section]]

    @property
    def has_reference(self) -> bool:
        return any("reference" in section.entries for budget in self.budgets for section in budget)


def budget(
    good_models: Iterable[str], reference: str | None, options: Options, jobs: int, progress: Progress | None = None
) -> Starter:
    """Writes every limit that the good models pass. `reference` is the model that future ones descend from."""
    models = expanded(good_models)

    def measure_all(options: Options) -> list[Report]:
        reports = all_or_raise(outcomes(models, options, jobs, progress))
        for report in reports:
            with concerning(report.path):
                require_not_constant(report)
        return reports

    if not reference and (good := _with_whole_graph(measure_all, options)):
        errors = _error_limits(good)
        if options.data is not None and not errors:
            raise NetcapError("the data has no labels y", "Add them, or give --reference MODEL, or leave out --data.")
        return Starter(good, [[weights.band_on_phi(good, bool(errors)), *errors, _ONLY_NORMS]])

    stored = replace(options, arch=NO_GRAPH, data=None, compares_tensors=True, compares_settings=True)
    good = measure_all(stored)
    base = report_of(label(only_match(reference)), replace(stored, is_reference=True)) if reference else good[0]
    on_data = replace(options, compares_outputs=True, outputs_only=True, graph_use="if readable")
    errors = _error_limits(measure_all(on_data)) if options.has("data") else []
    return Starter(good, _against_reference(good, base, errors, _Outputs(measure_all, options)))


def _with_whole_graph(measure_all: MeasureAll, options: Options) -> list[Report]:
    """The reports, if φ sees all of each model. A warning says that it does not, as for gated units."""
    try:
        good = measure_all(replace(options, compares_outputs=options.has("data"))) if options.has_graph else []
    except NoGraph:
        if options.arch:
            raise
        return []
    return [] if any(report.assumption or report.warnings for report in good) else good


def _error_limits(good: Sequence[Report]) -> list[Section]:
    for report in good:
        with concerning(report.path):
            refuse_assumption(report.assumption, "a budget")
    return [outputs.error_limit(good)] if good[0].data and good[0].data.has_labels else []


@dataclass(frozen=True)
class _Outputs:
    """Runs the good models and a reference on the data, or else on probes."""

    measure_all: MeasureAll
    options: Options

    def against(self, reference: str) -> tuple[dict[str, OutputComparison], DataSummary]:
        options = replace(self.options, compares_outputs=True, outputs_only=True, graph_use="to run")
        old, found = report_of(reference, replace(options, is_reference=True)).data, {}
        assert old
        for report in self.measure_all(options):
            with concerning(report.path):
                refuse_assumption(report.assumption, "a budget")
                assert report.data
                found[report.path] = compare_outputs(report.data, old, f"the reference {reference}")
        return found, old


def _as_copies(
    comparisons: Sequence[Comparison], errors: list[Section], runs: _Outputs, is_named: bool
) -> list[Section]:
    """The budget for converted copies, or none if the good models are better compared by their tensors."""
    base = comparisons[0].old
    is_another = any(each.tensors.is_another_model or any(changed_types(each.tensors)) for each in comparisons)
    if not (is_another or any(change.name.endswith("graph") for each in comparisons for change in each.changes)):
        return []
    try:
        found, data = runs.against(base.path)
        is_near = all(each.drift < each.constant_drift for each in found.values())
    except NetcapError:
        if is_another:
            raise
        # Their tensors match, but not their outputs, as under a new head.
        return []
    if not (is_near or is_another or is_named):
        # They were trained apart.
        return []
    limits = outputs.output_drift_limit(found, data, outputs.LEAST_FOR_COPIES), *outputs.disagreement_limit(found, data)
    return [weights.reference_section(base), *limits, *errors]


def _is_only_rounded(comparison: Comparison) -> bool:
    """Whether it is an ONNX file with the reference's weights in another type of floats."""
    retyped = any(own.dtype != old.dtype for own, old in comparison.tensors.pairs if own.has_units)
    return comparison.own.format == "onnx" and retyped and not comparison.tensors.has_moved


def _against_reference(good: list[Report], base: Report, errors: list[Section], runs: _Outputs) -> list[list[Section]]:
    comparisons, has_labels = weights.against(good, base), bool(errors)
    if errors and base is good[0] and any(each.tensors.is_another_model for each in comparisons):
        # Models of different architectures have only their errors in common.
        return [errors]
    if copies := _as_copies(comparisons, errors, runs, is_named=base is not good[0]):
        return [copies]
    descend = weights.do_descend(comparisons)
    budgets, anchor = [], base
    if weights.is_base(base, good[0]):
        anchor = good[0]
        if descend:
            budgets.append(
                [weights.reference_section(base), *weights.whole_model(comparisons, True, False, has_labels)]
            )
    whole = weights.whole_model(weights.against(good, anchor), descend and anchor is base, True, has_labels)
    budgets.append([weights.reference_section(anchor), *whole, *errors])
    if any(map(_is_only_rounded, comparisons)):
        # The weights do not show whether a copy in float16 overflows.
        budgets[-1].append(outputs.output_drift_limit(*runs.against(anchor.path), outputs.LEAST_FOR_COPIES))
    elif runs.options.data and not errors:
        budgets[-1].append(outputs.output_drift_limit(*runs.against(anchor.path), outputs.LEAST_FOR_DESCENDANTS))
    return budgets
