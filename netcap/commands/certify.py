"""`netcap certify`: a bound on a classifier's true error."""

from __future__ import annotations

import math
import os
from numbers import Real
from typing import Any

import numpy as np

from netcap.certificates.methods import certify_model
from netcap.certificates.result import CertifiedReport
from netcap.commands.graphs import needing_graph
from netcap.commands.models import only_match, subject_of
from netcap.errors import NetcapError, concerning, suggestion
from netcap.graph.walk import Progress, no_progress
from netcap.loaders import Source, is_checkpoint, label, located
from netcap.options import parse_keywords, takes_options_of

_TRIED_FOR = {"best": ("cell", "path_norm"), "cell": ("cell",), "path_norm": ("path_norm",)}


@takes_options_of("certify")
def certify(
    model: Source,
    data: str | os.PathLike[str] | tuple[Any, Any],
    *,
    delta: float = 0.05,
    method: str = "best",
    held_out: bool = False,
    p: float | str = 1,
    q: float | str = math.inf,
    progress: Progress | None = None,
    **keywords: Any,
) -> CertifiedReport:
    """Bound a classifier's true error.

    Args:
        model: As for `analyze`.
        data: An .npz file or a pair (x, y): the training sample, unless `held_out` is true.
        delta: The chance that the bound fails.
        method: "cell", "path_norm", or "best" for the lower of the two.
        held_out: The examples had no part in training or choosing the model. That gives a far tighter bound.
        p: The norm of a unit's weights, for the measures of the report. It does not change the certificate.
        q: The norm across units, likewise.
        progress: Is called with the share of the work that is done.

    Returns:
        The report. Its `certificate` has the `error_bound`, and says whether that is `vacuous`.

    Raises:
        NetcapError: If the model or the data cannot be read, the graph is only assumed, or no method applies.

    Example:
        >>> import netcap
        >>> certificate = netcap.certify("fixtures/xor.onnx", "fixtures/xor.npz", method="path_norm").certificate
        >>> round(certificate.error_bound, 2), certificate.vacuous
        (0.19, False)
    """
    if not (isinstance(delta, Real) and 0 < delta < 1):
        raise NetcapError(f"delta must lie between 0 and 1, not {delta!r}", "Give one like --delta 0.05.")
    methods = _methods(method, held_out)
    options, source = parse_keywords("certify", keywords, p=p, q=q, data=data), only_match(model)
    # Held-out examples need no graph, as long as a runtime can run the model.
    with concerning(label(source)):
        errors = concerning if held_out and not is_checkpoint(located(source)) else needing_graph
    with errors(label(source)):
        subject = subject_of(source, options, questions=["classes"])
        return certify_model(label(source), subject, methods, float(delta), progress or no_progress)


def _methods(method: str, held_out: bool) -> tuple[str, ...]:
    if not isinstance(method, str) or method not in _TRIED_FOR:
        raise NetcapError(f"unknown method {method!r}", suggestion(method, _TRIED_FOR))
    # Any other value, such as the path of a test set, would pass the training sample off as held out.
    if not isinstance(held_out, bool | np.bool_):
        raise NetcapError("held_out must be True or False", "Give the held-out examples as data.")
    if held_out and method != "best":
        raise NetcapError(f"--held-out is a method of its own, and excludes --method {method}", "Give only one.")
    return ("held_out",) if held_out else _TRIED_FOR[method]
