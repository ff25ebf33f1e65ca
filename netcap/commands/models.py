"""From the models that a command was given to their reports."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from netcap.analyzers.analysis import new_subject, report_on
from netcap.analyzers.measures import chosen, with_targets_settled
from netcap.analyzers.subject import Origin, Subject
from netcap.errors import NetcapError, NoGraph, Undefined, concerning
from netcap.files import matches
from netcap.graph.walk import Progress, no_progress, part_of
from netcap.loaders import Source, is_one_model, label, load, load_init
from netcap.loaders.pytorch.sharing import require_separate
from netcap.loaders.selection import NothingUnderPrefix
from netcap.loaders.stored import stored_tensors
from netcap.options import NO_GRAPH, InMemory, Options
from netcap.report import Report
from netcap.weights.collection import StoredTensors
from netcap.weights.stored import StoredFile

if TYPE_CHECKING:
    from netcap.predictions.evaluation import Question
    from netcap.predictions.runtime import Runtime

Outcome = Report | NetcapError
# A model with each set of options that it is measured with, and what that gives.
Job = tuple[Source, Sequence[Options]]
Reports = list[Report] | NetcapError
Result = TypeVar("Result")


def expanded(models: Any) -> list[Source]:
    """The models, with patterns expanded. One that matches nothing stays, and fails like any missing file."""
    sources: list[Source] = []
    for model in [models] if is_one_model(models) else models:
        found = matches(os.fspath(model)) if isinstance(model, str | os.PathLike) else []
        sources += found or [model]
    return sources


def only_match(model: Source) -> Source:
    first, *others = expanded([model])
    if others:
        raise NetcapError(f"the pattern matches {len(others) + 1} files", "This command takes one model.", label(model))
    return first


def report_of(model: Source, options: Options, progress: Progress | None = None) -> Report:
    return _reports_of(model, [options], progress or no_progress)[0]


def _reports_of(model: Source, variants: Sequence[Options], progress: Progress) -> list[Report]:
    """A report for each set of options, all from one version of the model's files."""
    reports: list[Report] = []
    files: list[StoredFile] = []
    with concerning(label(model)):
        for done, options in enumerate(variants):
            part = part_of(progress, done / len(variants), (done + 1) / len(variants))
            report, read = _report_and_files(model, with_targets_settled(options), part)
            reports.append(report)
            files += read
        for file in files:
            file.require_unchanged()
    return reports


def _report_and_files(model: Source, options: Options, progress: Progress) -> tuple[Report, list[StoredFile]]:
    if options.graph_use == "to run":
        from netcap.runtimes import runs_without_graph

        options = replace(options, arch=NO_GRAPH) if runs_without_graph(model, options) else options
    try:
        subject = subject_of(model, options)
        report = report_on(label(model), subject, progress)
        return _with_path_distance(report, subject), subject.files
    except NoGraph:
        if options.graph_use == "always" or options.arch or options.runtime == "netcap":
            raise
        return _report_and_files(model, replace(options, arch=NO_GRAPH), progress)
    except NothingUnderPrefix:
        if not options.is_reference:
            raise
    report, files = _report_and_files(model, replace(options, prefix=None), progress)
    note = f"Nothing lies under --prefix {options.prefix}, so this model was taken whole."
    return replace(report, options=replace(report.options, prefix=options.prefix), notes=(*report.notes, note)), files


def _with_path_distance(report: Report, subject: Subject) -> Report:
    """Adds the distance from the first model of a comparison, which takes the place of that from --init."""
    if not (report.options.first and report.options.has_graph):
        return report

    from netcap.analyzers.paths.distance import path_distance

    try:
        first = load(report.options.first.value, report.options)
        distance = path_distance(subject.model, first)
        subject.files += first.files
    except (Undefined, NetcapError) as reason:
        why = reason.cause if isinstance(reason, NetcapError) else reason
        report, distance = replace(report, notes=(*report.notes, f"path_distance is null: {why}.")), None
    return replace(report, measures={**report.measures, "path_distance": distance})


def subject_of(model: Source, options: Options, questions: Collection[Question] | None = None) -> Subject:
    initial = options.init.value if isinstance(options.init, InMemory) else options.init
    if initial is not None:
        require_separate(model, initial, "init")
    loaded = load(model, options) if options.has_graph else None

    def runtime() -> Runtime:
        from netcap.runtimes import runtime_for

        return runtime_for(model, options, loaded)

    def initial_tensors() -> StoredTensors:
        assert initial is not None
        with concerning(f"--init {label(initial)}"):
            return stored_tensors(initial, options)

    origin = Origin(runtime, partial(stored_tensors, model, options), initial_tensors)
    if loaded is None or initial is None:
        return new_subject(loaded, options, None, origin, questions)
    with concerning(f"--init {label(initial)}"):
        return new_subject(loaded, options, load_init(model, options), origin, questions)


def _attempt(model: Source, variants: Sequence[Options], progress: Progress = no_progress) -> Reports:
    """The reports, or else an error, which names the model even if the fault lies in another file."""
    try:
        return _reports_of(model, variants, progress)
    except NetcapError as error:
        if error.file == label(model):
            return error
        named = type(error)(f"{error.file}: {error.cause}", error.remedy, label(model))
        named.__cause__ = error
        return named


def _only(reports: Reports) -> Outcome:
    return reports if isinstance(reports, NetcapError) else reports[0]


def outcome(model: Source, options: Options) -> Outcome:
    return _only(_attempt(model, [options]))


def outcomes(
    models: Sequence[Source],
    options: Options,
    processes: int,
    progress: Progress | None,
    first_is_reference: bool = False,
) -> Iterator[Outcome]:
    # A measure that cannot be had is one error, and not one for each model.
    chosen(options)
    jobs = [(model, [replace(options, is_reference=first_is_reference and not i)]) for i, model in enumerate(models)]
    return map(_only, run_jobs(jobs, processes, progress))


def run_jobs(jobs: Sequence[Job], processes: int, progress: Progress | None) -> Iterator[Reports]:
    """Yields the reports of each job in order, as soon as they are ready."""

    def advance(done: int, share: float = 0.0) -> None:
        if progress:
            progress((done + share) / len(jobs))

    if min(processes, len(jobs)) <= 1:
        for done, job in enumerate(jobs):
            yield _attempt(*job, partial(advance, done))
        return

    from netcap.commands.workers import in_processes

    # A worker gets copies, and could not see that they shared their memory.
    for model, (options, *_) in jobs:
        if isinstance(options.init, InMemory):
            require_separate(model, options.init.value, "init")

    for done, result in enumerate(in_processes(_attempt, jobs, processes)):
        yield lost_worker(label(jobs[done][0])) if result is None else result
        advance(done + 1)


def lost_worker(model: str) -> NetcapError:
    return NetcapError("a worker ended abruptly", "It may have run out of memory; use fewer.", model)


def all_or_raise(results: Iterable[Result | NetcapError]) -> list[Result]:
    kept = []
    for result in results:
        if isinstance(result, NetcapError):
            raise result
        kept.append(result)
    return kept
