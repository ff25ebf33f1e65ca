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
    """Compute a model's measures, layers and bounds.

    Args:
        model: A path, an `onnx.ModelProto`, a state dict, a PyTorch module, or the result of `torch.onnx.export`.
        p: The norm of a unit's weights, from 1 to `math.inf`.
        q: The norm across units.
        input_shape: With the batch axis first; for several inputs, a mapping of their names to shapes. A module needs
            this or `data`, and so does a file with free axes.
        arch: A checkpoint's graph: an ONNX or TOML file, "chain", or a name like "resnet18". "none" reads no graph,
            and works for any model.
        prefix: Use only the tensors under this prefix.
        ignore: Leave out the tensors that match these patterns.
        output: Measure up to these tensors or steps, in place of the model's outputs.
        samples: Give each bound's value for so many examples.
        input_bound: B, where the bounds may assume that inputs lie in [-B, B].
        input_norm: R, where they may assume that the inputs' dual norm is at most R.
        measure: Further measures to compute, or "all".
        data: Examples: an .npz file, a pair (x, y), or a mapping of the same names as in such a file.
        init: The model before training, for distances from it.
        box: The inputs' range, for the slopes on a box. See `lipschitz`.
        max_boxes: The most parts of that box to bound.

    Returns:
        The report. A measure that is not defined for this model is None, and `undefined` has the reason.

    Raises:
        NetcapError: If the model cannot be read or measured exactly, or an option is wrong.

    Example:
        >>> import netcap
        >>> report = netcap.analyze("fixtures/chain.onnx", p=2, q=2)
        >>> print(report.network.depth, f"{report.measures['phi']:.4g}")
        3 82.03
    """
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
    """Analyze several models, of which some may fail.

    Args:
        models: Each as for `analyze`.
        p: The norm of a unit's weights.
        q: The norm across units.
        executor: Runs the analyses, such as a process pool or a cluster's client. Without it they run here, in turn.
        **keywords: Those of `analyze`.

    Returns:
        An iterator over the models, in order, with a `Report` or a `NetcapError` for each.

    Raises:
        NetcapError: If an option is wrong, or `models` is a single model.

    Example:
        >>> import netcap
        >>> [type(each).__name__ for each in netcap.analyze_many(["fixtures/chain.onnx", "gone.onnx"])]
        ['Report', 'NetcapError']
    """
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
