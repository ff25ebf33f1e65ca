"""`netcap lipschitz`: the Lipschitz constant, between a proved bound and a slope that was seen."""

from __future__ import annotations

import io
import math
import os
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from netcap.analyzers.sensitivity.slopes import SlopeReport, bracket_slopes
from netcap.commands.models import only_match
from netcap.errors import NetcapError, concerning
from netcap.files import write_whole
from netcap.graph.walk import Progress
from netcap.loaders import Source, label, load
from netcap.options import ModelKeywords, parse_keywords, texts

__all__ = ["SlopeReport", "lipschitz"]


def lipschitz(
    model: Source,
    p: float | str = 1,
    q: float | str = math.inf,
    *,
    data: str | os.PathLike[str] | tuple[Any, Any] | None = None,
    witness: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    **keywords: Unpack[ModelKeywords],
) -> SlopeReport:
    """The report, with `slopes` under "2" and "inf". The other keywords are those of `analyze`.

    The search also starts from the examples of `data`. `witness` names an .npz file for the pairs that it found.
    """
    options, source = parse_keywords(ModelKeywords, keywords, p=p, q=q, data=data), only_match(model)
    if progress is not None and not callable(progress):
        raise NetcapError("progress must be a function", "Give one that takes the share of the work that is done.")
    target = None if witness is None else Path(*texts("witness", [witness]))
    with concerning(label(source)):
        loaded = load(source, options)
        if target:
            examples = [Path(options.data)] if isinstance(options.data, str) else []
            _check_target(target, [*(file.path for file in loaded.files), *examples])
        result = bracket_slopes(label(source), loaded, options, progress or (lambda share: None))
    if target:
        content = io.BytesIO()
        np.savez(content, x_2=result.slopes["2"].witness, x_inf=result.slopes["inf"].witness)
        write_whole(target, content.getvalue())
    return result


def _check_target(target: Path, inputs: list[Path]) -> None:
    """Before the slow work."""
    if target.exists() and any(each.exists() and target.samefile(each) for each in inputs):
        raise NetcapError("this file is an input, which is never overwritten", "Choose another --witness.", str(target))
    resolved = Path(os.path.realpath(target))
    if resolved.suffix.lower() != ".npz" or (target.exists() and not target.is_file()):
        raise NetcapError("a witness is saved as an .npz file", "Give --witness a name that ends in .npz.", str(target))
    if not resolved.parent.is_dir():
        raise NetcapError("cannot be written: its folder does not exist", "Create the folder first.", str(target))
