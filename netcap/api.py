"""The Python interface."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import TYPE_CHECKING, Any

from netcap.analyzers.analysis import analyze_model
from netcap.errors import NetcapError, as_netcap_error, concerning
from netcap.graph.walk import Progress
from netcap.loaders import Source, label, load
from netcap.options import Options, ShapeOption
from netcap.quantity import Quantity
from netcap.report import Report

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["Quantity", "Report", "analyze", "analyze_many", "rewrite"]

Outcome = Report | NetcapError
Pending = list[tuple[str, Future[Outcome]]]


def analyze(
    model: Source,
    p: float | str = 1,
    q: float | str = math.inf,
    *,
    input_shape: ShapeOption | None = None,
    arch: str | os.PathLike[str] | None = None,
    prefix: str | None = None,
    ignore: str | Sequence[str] | None = None,
    samples: int | None = None,
    input_bound: float | None = None,
    input_norm: float | None = None,
) -> Report:
    """Measure a path, an onnx.ModelProto or a state dict. The keywords are the command line's long options."""
    loading = {"input_shape": input_shape, "arch": arch, "prefix": prefix, "ignore": ignore}
    options = Options.parse(p=p, q=q, samples=samples, input_bound=input_bound, input_norm=input_norm, **loading)
    return analyze_with(model, options)


def analyze_many(
    models: Iterable[Source],
    p: float | str = 1,
    q: float | str = math.inf,
    *,
    executor: Executor | None = None,
    **options: Any,
) -> Iterator[Outcome]:
    """Yield a report or a NetcapError for each model, in order. The options are those of `analyze`."""
    if isinstance(models, str | os.PathLike):
        raise NetcapError("analyze_many takes several models, not one path", "Put it in a list, or call analyze.")
    parsed = Options.parse(p=p, q=q, **options)
    jobs = ((model, parsed) for model in models)
    return _until_closed(submitted(jobs, executor)) if executor else (outcome(*job) for job in jobs)


def rewrite(
    model: Source,
    to: str,
    p: float | str = 1,
    q: float | str = math.inf,
    *,
    c: float | None = None,
    hidden_layers: int | None = None,
    **options: Any,
) -> ModelProto:
    """The same function in one of the papers' normal forms. The other options are those of `analyze`."""
    from netcap.rewrites import Request, rewrite_model

    parsed = Options.parse(p=p, q=q, **options)
    request = Request.parse(to, parsed.p, parsed.q, c, hidden_layers)
    with concerning(label(model)):
        return rewrite_model(load(model, parsed), request).proto


def analyze_with(model: Source, options: Options, progress: Progress | None = None) -> Report:
    with concerning(label(model)):
        return analyze_model(label(model), load(model, options), options, progress)


def outcome(model: Source, options: Options, progress: Progress | None = None) -> Outcome:
    try:
        return analyze_with(model, options, progress)
    except NetcapError as error:
        return error


def submitted(jobs: Iterable[tuple[Source, Options]], executor: Executor) -> Pending:
    return [(label(model), executor.submit(outcome, model, options)) for model, options in jobs]


def collected(pending: Pending) -> Iterator[Outcome]:
    for name, future in pending:
        try:
            yield future.result()
        except BrokenExecutor:
            yield NetcapError("a worker ended abruptly", "It may have run out of memory; use fewer.", name)
        except Exception as error:
            yield as_netcap_error(error, name)


def _until_closed(pending: Pending) -> Iterator[Outcome]:
    try:
        yield from collected(pending)
    finally:
        for _, future in pending:
            future.cancel()
