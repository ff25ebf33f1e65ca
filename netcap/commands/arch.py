"""`netcap arch`: a starter architecture file for a checkpoint."""

from __future__ import annotations

from netcap.commands.models import only_match
from netcap.errors import NetcapError, concerning
from netcap.loaders import label
from netcap.loaders.locate import is_onnx, locate
from netcap.loaders.safetensors.starter import starter
from netcap.options import Options


def arch(model: str, options: Options) -> str:
    path = label(only_match(model))
    with concerning(path):
        located = locate(path)
        if is_onnx(located):
            raise NetcapError("an ONNX file holds its own graph", "Give it to `netcap analyze` as it is.")
        return starter(located, options)
