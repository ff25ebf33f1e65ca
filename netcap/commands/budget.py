"""`netcap budget`: a starter configuration for `check`, from models that are known to be good."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from netcap.budgets.starter import Section, is_labelled, limit_sections, patterns_to_ignore
from netcap.commands.models import all_or_raise, expanded, only_match, outcomes, report_of
from netcap.comparison.pairing import ignoring_breaks_graph
from netcap.errors import NetcapError, NoGraph, listed
from netcap.graph.walk import Progress
from netcap.loaders import label
from netcap.options import NO_GRAPH, Options
from netcap.report import Report

BASELINE = "baselines.jsonl"


@dataclass(frozen=True)
class Starter:
    reports: Sequence[Report]
    sections: Sequence[Section]
    has_reference: bool


def budget(
    good_models: Iterable[str], reference: str | None, options: Options, jobs: int, progress: Progress | None = None
) -> Starter:
    """`reference` is the model that future ones descend from."""
    models, sections = expanded(good_models), []
    reference = reference and label(only_match(reference))

    def measured(options: Options) -> tuple[list[Report], Report | None]:
        options = replace(options, compares_tensors=bool(reference), compares_outputs=bool(reference))
        good = all_or_raise(outcomes(models, options, jobs, progress))
        if reference:
            # Labels may be of classes that the model before fine-tuning does not have.
            data = None if is_labelled(good[0]) else options.data
            return good, report_of(reference, replace(options, data=data, is_reference=True))
        return good, None if options.has_graph or is_labelled(good[0]) else good[0]

    why_no_graph = None
    try:
        good, base = measured(options)
        if base and any(report.assumption for report in (base, *good)):
            why_no_graph = "The graph is only a guess, and a drift needs none."
    except NoGraph as error:
        if options.arch:
            raise
        why_no_graph = (
            f"netcap cannot measure this model's graph, so the budget does without. The cause: {error.cause}."
        )
    if why_no_graph:
        good, base = measured(options := replace(options, arch=NO_GRAPH))

    # Running statistics can only be judged once the tensors that do not match are left out.
    needed: list[str] = []
    while patterns := [each for each in patterns_to_ignore(good, base) if each not in needed]:
        if ignoring_breaks_graph(options, good[0].format):
            _require_no_data(options, patterns)
            options, why_no_graph = replace(options, arch=NO_GRAPH), "The graph would need the ignored tensors."
        needed += patterns
        good, base = measured(options := replace(options, ignore=(*options.ignore, *patterns)))

    if why_no_graph:
        sections.append(Section(why_no_graph, {"arch": NO_GRAPH}))
    if needed:
        sections.append(Section(_about_ignoring(needed), {"ignore": options.ignore}))
    if base:
        sections.append(Section(_RECORD, {"reference": base.path, "baseline": BASELINE}))
    return Starter(good, [*sections, *limit_sections(good, base, reference is not None)], base is not None)


_RECORD = (
    "Every model is held against this one. Run `netcap check --update-baseline` now, to record it in the baseline, and "
    "commit that file. From then on the reference's weights are not needed."
)


def _about_ignoring(patterns: Sequence[str]) -> str:
    return (
        f"The good models cannot be checked with {listed(patterns)}, so those tensors go unchecked. If they are a new "
        "head, make the first fine-tuning that you accept the reference, and delete them here."
    )


def _require_no_data(options: Options, patterns: Sequence[str]) -> None:
    if options.data is not None:
        raise NetcapError(
            f"the good models differ from the reference in {listed(patterns)}, and --data needs those tensors",
            "Make the first fine-tuning that you accept the reference, or leave out --data.",
        )
