"""`netcap analyze`: the measures, layers and bounds of one model or many."""

from __future__ import annotations

import math
import uuid
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any

from netcap.analyzers.measures import chosen
from netcap.commands.models import Outcome, lost_worker, outcome, report_of
from netcap.errors import NetcapError, as_netcap_error
from netcap.loaders import Source, is_one_model, label
from netcap.options import Options, parse_keywords, takes_options_of
from netcap.report import Report


@takes_options_of("analyze")
def analyze(
    model: Source,
    p: float | str = 1,
    q: float | str = math.inf,
    **keywords: Any,
) -> Report:
    """Compute a model's measures, layers and bounds.

    A module needs `input_shape` or `data`. In Python, `data` may also be a pair (x, y) or a mapping of arrays, `box` a
    pair (lower, upper), and `init` any kind of model.

    Args:
        model: A path, an `onnx.ModelProto`, a state dict, a PyTorch module, or the result of `torch.onnx.export`.
        p: The norm of a unit's weights, from 1 to `math.inf`.
        q: The norm across units.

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
    return report_of(model, parse_keywords("analyze", keywords, p=p, q=q))


@takes_options_of("analyze")
def analyze_many(
    models: Iterable[Source],
    p: float | str = 1,
    q: float | str = math.inf,
    *,
    executor: Executor | None = None,
    **keywords: Any,
) -> Iterator[Outcome]:
    """Analyze several models, of which some may fail.

    Args:
        models: Each as for `analyze`.
        p: The norm of a unit's weights.
        q: The norm across units.
        executor: Runs the analyses, such as a process pool or a cluster's client. Without it they run here, in turn.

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
    options = parse_keywords("analyze", keywords, p=p, q=q)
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
