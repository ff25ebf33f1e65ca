"""`netcap explain`: which layers, units and inputs carry φ."""

from __future__ import annotations

import io
import math
import os
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from netcap.analyzers.analysis import new_subject, report_on
from netcap.analyzers.explanation import Explanation, layer_shares, require_finite
from netcap.analyzers.measures import ENTRIES
from netcap.commands.graphs import needing_graph
from netcap.commands.models import only_match
from netcap.errors import NetcapError
from netcap.files import check_target, write_whole
from netcap.graph.walk import Progress, no_progress, part_of
from netcap.loaders import Source, label, load
from netcap.options import parse_keywords, takes_options_of
from netcap.values import path_of

__all__ = ["Explanation", "explain"]

_NOTE = "A share is a fact about the weights: it does not say that a path is ever active."


@takes_options_of("explain")
def explain(
    model: Source,
    p: float | str = 1,
    q: float | str = math.inf,
    *,
    save: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    **keywords: Any,
) -> Explanation:
    """Find the share of φ with bias that passes through each layer and unit.

    Args:
        model: As for `analyze`.
        p: The norm of a unit's weights. It must be finite.
        q: The norm across units, for the measures of the report.
        save: An .npz file to write, with each unit's share.
        progress: Is called with the share of the work that is done.

    Returns:
        The `report`, each layer's `shares`, the `top_inputs`, and `arrays()` with the share of each unit.

    Raises:
        NetcapError: If the model cannot be measured, an option is wrong, or `save` cannot be written.

    Example:
        >>> import netcap
        >>> {name: shares.shape for name, shares in netcap.explain("fixtures/chain.onnx").arrays().items()}
        {'x': (1, 2), 'relu1': (1, 16), 'relu2': (1, 16), 'fc3': (1, 3)}
    """
    options, source = parse_keywords("explain", keywords, p=p, q=q), only_match(model)
    require_finite(options.p)
    target = None if save is None else path_of("save", save)
    if progress is not None and not callable(progress):
        raise NetcapError("progress must be a function", "Give one that takes the share of the work that is done.")
    if target:
        # No model has such a name, so no input can be overwritten.
        check_target(target, "--save", [".npz"])
    progress = progress or no_progress
    with needing_graph(label(source)):
        subject = new_subject(load(source, options), options)
        report = report_on(label(source), subject, part_of(progress, 0.0, 0.3))
        log_phi = ENTRIES["phi_with_bias"](subject)
        shares = layer_shares(subject.layering, options.p, log_phi, part_of(progress, 0.3, 1.0))
        subject.model.require_unchanged()
    explanation = Explanation(replace(report, notes=(*report.notes, _NOTE)), shares)
    if target:
        _save(explanation, target)
    return explanation


def _save(explanation: Explanation, path: Path) -> None:
    # numpy.savez takes the names as keywords, so it fails on a layer named "file".
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, shares in explanation.arrays().items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, shares)
    write_whole(path, content.getvalue())
