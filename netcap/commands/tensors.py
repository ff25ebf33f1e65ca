"""`netcap tensors`: the norm of each stored tensor, with no graph."""

from __future__ import annotations

from netcap.analyzers.tensors import describe_tensors
from netcap.commands.models import only_match
from netcap.errors import concerning
from netcap.graph.walk import Progress
from netcap.loaders import label
from netcap.loaders.stored import stored_tensors
from netcap.options import Options
from netcap.report import TensorListing


def tensors(model: str, options: Options, progress: Progress) -> TensorListing:
    path = label(only_match(model))
    with concerning(path):
        stored = stored_tensors(path, options, listing=True)
        return describe_tensors(path, [each.tensor for each in stored.entries], stored.notes, options, progress)
