"""`netcap certify`: a bound on a classifier's true error."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Unpack

from netcap.analyzers.certificates.path_norm import certify_model
from netcap.commands.models import only_match
from netcap.errors import concerning
from netcap.graph.walk import Progress
from netcap.loaders import Source, label, load
from netcap.options import ModelKeywords, parse_keywords
from netcap.report import Report


def certify(
    model: Source,
    data: str | os.PathLike[str],
    *,
    delta: float = 0.05,
    p: float | str = 1,
    q: float | str = math.inf,
    progress: Progress | None = None,
    **keywords: Unpack[ModelKeywords],
) -> Report:
    """The report, with a `certificate` from the training sample. The other keywords are those of `analyze`."""
    options, source = parse_keywords(ModelKeywords, keywords, p=p, q=q), only_match(model)
    with concerning(label(source)):
        return certify_model(label(source), load(source, options), options, Path(data), delta, progress)
