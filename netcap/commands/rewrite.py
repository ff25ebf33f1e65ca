"""`netcap rewrite`: the same function in a normal form, in memory or as a file."""

from __future__ import annotations

import math
import os
import warnings
from pathlib import Path
from typing import Any

from onnx import ModelProto

from netcap.analyzers.analysis import analyze_model
from netcap.commands.graphs import needing_graph
from netcap.commands.models import only_match
from netcap.errors import NetcapError
from netcap.files import check_target, write_whole
from netcap.graph.walk import Progress
from netcap.loaders import Source, label, load
from netcap.options import Options, parse_keywords, takes_options_of
from netcap.rewrites import Request, rewrite_model
from netcap.rewrites.result import RewriteReport
from netcap.rewrites.verify import PROBES

__all__ = ["Request", "rewrite", "rewrite_to_file"]


@takes_options_of("rewrite")
def rewrite(
    model: Source,
    to: str,
    p: float | str = 1,
    q: float | str = math.inf,
    *,
    c: float | None = None,
    hidden_layers: int | None = None,
    **keywords: Any,
) -> ModelProto:
    """Write the same function in one of the papers' normal forms.

    Args:
        model: As for `analyze`.
        to: The form: "layered", "unit", "balanced", "tree", "normalized" or "deep".
        p: The norm of a unit's weights that the form is for.
        q: The norm across units.
        c: For "normalized": the norm of each hidden layer. The default is 1.
        hidden_layers: For "deep": the number of hidden layers.

    Returns:
        The new model, which was checked against the old on seeded inputs. A Python warning tells of an assumed graph or
        a dropped tail.

    Raises:
        NetcapError: If the model cannot be measured, or does not have that form.

    Example:
        >>> import netcap
        >>> measures = netcap.analyze(netcap.rewrite("fixtures/chain.onnx", "unit")).measures
        >>> print(f"{measures['gamma_with_bias']:.4g} {measures['phi_max_with_bias']:.4g}")
        762 762
    """
    options = parse_keywords("rewrite", keywords, p=p, q=q)
    request = Request.parse(to, options.p, options.q, c, hidden_layers)
    with needing_graph(label(model)):
        rewritten = rewrite_model(load(model, options), request)
    for text in rewritten.warnings:
        warnings.warn(text, stacklevel=2)
    return rewritten.proto


def rewrite_to_file(
    model: str, request: Request, target: Path, force: bool, options: Options, progress: Progress
) -> RewriteReport:
    path = label(only_match(model))
    with needing_graph(path):
        original = load(path, options)
        check_target(target, "-o", [], [file.path for file in original.files])
        if os.path.lexists(target) and not force:
            raise NetcapError("the file exists", "Give --force to replace it.", str(target))
        if target.name.lower().endswith((".gz", ".safetensors")):
            raise NetcapError("the result is a plain ONNX file", "End the name in .onnx.", str(target))
        before = analyze_model(path, original, options)
        rewritten = rewrite_model(original, request, progress)
        after = analyze_model(str(target), rewritten.model, options)
    write_whole(target, rewritten.proto.SerializeToString())
    notes = (*original.all_notes, *rewritten.notes)
    return RewriteReport(request.form, str(target), before, after, rewritten.largest_difference, PROBES, notes)
