"""`netcap analyze`: the measures, layers and bounds of one model or many."""

from __future__ import annotations

import math
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any, Never, Unpack

from netcap.analyzers.measures import chosen
from netcap.commands.models import Outcome, lost_worker, outcome, report_of
from netcap.errors import NetcapError, as_netcap_error
from netcap.loaders import Source, is_one_model, label
from netcap.options import AnalysisKeywords, Options, ShapeOption, parse_keywords
from netcap.report import Report


def analyze(
    model: Source,
    p: float | str = 1,
    q: float | str = math.inf,
    *,
    input_shape: ShapeOption | None = None,
    arch: str | os.PathLike[str] | None = None,
    prefix: str | None = None,
    ignore: str | Sequence[str] | None = None,
    output: str | Sequence[str] | None = None,
    samples: int | None = None,
    input_bound: float | None = None,
    input_norm: float | None = None,
    measure: str | Sequence[str] | None = None,
    data: str | os.PathLike[str] | tuple[Any, Any] | None = None,
    init: Source | None = None,
    box: str | os.PathLike[str] | tuple[Any, Any] | None = None,
    max_boxes: int | None = None,
    **misspelt: Never,
) -> Report:
    """Measure a path, an onnx.ModelProto or a state dict. The keywords are the command line's long options."""
    loading = {"input_shape": input_shape, "arch": arch, "prefix": prefix, "ignore": ignore, "output": output}
    inputs = {"samples": samples, "input_bound": input_bound, "input_norm": input_norm}
    further = {"measure": measure, "data": data, "init": init, "box": box, "max_boxes": max_boxes}
    return report_of(model, parse_keywords(AnalysisKeywords, {**loading, **inputs, **further, **misspelt}, p=p, q=q))


def analyze_many(
    models: Iterable[Source],
    p: float | str = 1,
    q: float | str = math.inf,
    *,
    executor: Executor | None = None,
    **keywords: Unpack[AnalysisKeywords],
) -> Iterator[Outcome]:
    """Yield a report or a NetcapError for each model, in order. The keywords are those of `analyze`."""
    if is_one_model(models):
        raise NetcapError("analyze_many takes several models, not one", "Put it in a list, or call analyze.")
    options = parse_keywords(AnalysisKeywords, keywords, p=p, q=q)
    chosen(options)
    if executor is None:
        return (outcome(model, options) for model in models)
    return _collected([(label(m), executor.submit(_afresh, m, options, uuid.uuid4().hex)) for m in models])


def _afresh(model: Source, options: Options, unique: str) -> Outcome:
    """Dask answers a call that it has seen from its cache, though the file may have changed. `unique` prevents that."""
    return outcome(model, options)


def _collected(pending: Sequence[tuple[str, Future[Outcome]]]) -> Iterator[Outcome]:
    try:
        for name, future in pending:
            try:
                yield future.result()
            except BrokenExecutor:
                yield lost_worker(name)
            except Exception as error:
                yield as_netcap_error(error, name)
    finally:
        for _, future in pending:
            future.cancel()
