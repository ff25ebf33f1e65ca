"""Finds the model file that a path means, and says what is wrong with a file that is no model."""

from __future__ import annotations

import os
from pathlib import Path, PureWindowsPath
from typing import Any

from netcap.errors import NetcapError, listed
from netcap.files import natural_key, read_json_object

INDEX_SUFFIX = ".safetensors.index.json"
_ONNX_SUFFIXES = (".onnx", ".onnx.gz")
_SUFFIXES = (INDEX_SUFFIX, ".safetensors", *_ONNX_SUFFIXES)
_PICKLE_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".pkl")
_KERAS_SUFFIXES = (".h5", ".hdf5", ".keras")
_TAKES = "netcap reads .onnx, .onnx.gz, .safetensors and .safetensors.index.json files, or a folder that holds one."

_CONVERT_PYTORCH = """netcap never opens a pickle. Convert it:
    import torch
    from safetensors.torch import save_file
    state = torch.load({path!r}, "cpu", weights_only=True)
    state = state.get("state_dict", state)
    state = {{k: v.contiguous().clone() for k, v in state.items()}}
    save_file(state, "model.safetensors")"""
_CONVERT_KERAS = """Convert it:
    import keras
    from safetensors.numpy import save_file
    model = keras.models.load_model({path!r})
    state = {{w.path: w.numpy() for w in model.weights}}
    save_file(state, "model.safetensors")"""


def _ends_with(path: Path, suffixes: str | tuple[str, ...]) -> bool:
    return path.name.lower().endswith(suffixes)


def is_onnx(path: Path) -> bool:
    return _ends_with(path, _ONNX_SUFFIXES)


def is_index(path: Path) -> bool:
    return _ends_with(path, INDEX_SUFFIX)


def read_index(path: Path) -> tuple[dict[str, str], dict[str, Any]]:
    """The shard of each tensor, and the metadata."""
    check_content(path, path.name)
    index = read_json_object(path)
    shard_of, metadata = index.get("weight_map"), index.get("metadata")
    if not shard_of or not isinstance(shard_of, dict) or not all(isinstance(s, str) for s in shard_of.values()):
        raise NetcapError("the index has no weight_map from tensors to shards", "Download or save it again.")
    return shard_of, metadata if isinstance(metadata, dict) else {}


def locate(path: Path) -> Path:
    if not os.path.exists(path):
        raise NetcapError("no such file, and no file matches it as a pattern", "Check the path.")
    if path.is_dir():
        path = _model_in(path)
    if _ends_with(path, _PICKLE_SUFFIXES):
        raise NetcapError("this is the name of a pickled checkpoint", _CONVERT_PYTORCH.format(path=str(path)))
    if _ends_with(path, _KERAS_SUFFIXES):
        raise NetcapError("this is the name of a Keras file", _CONVERT_KERAS.format(path=str(path)))
    check_content(path, "the file")
    if not _ends_with(path, _SUFFIXES):
        raise NetcapError("the name does not end like a model's", _TAKES)
    return path


def _model_in(folder: Path) -> Path:
    files = sorted((p for p in folder.iterdir() if not p.name.startswith(".")), key=lambda p: natural_key(p.name))
    models = [path for path in files if _ends_with(path, _SUFFIXES)]
    for index in [path for path in models if is_index(path)]:
        shards = {PureWindowsPath(name).name for name in read_index(index)[0].values()}
        models = [path for path in models if path.name not in shards]
    if len(models) > 1:
        raise NetcapError(
            f"the folder holds several models: {listed(path.name for path in models)}",
            f"Name one, or give a quoted pattern such as {str(folder / '*') + models[0].suffix!r}.",
        )
    models = models or [path for path in files if _ends_with(path, _PICKLE_SUFFIXES + _KERAS_SUFFIXES)]
    if not models:
        raise NetcapError("the folder holds no model", _TAKES)
    return models[0]


def check_content(path: Path, subject: str) -> None:
    """Refuse what commonly sits under the name of a model or of its weights."""
    if not path.is_file():
        raise NetcapError(f"{subject} is missing, or no regular file", "Copy or download it along with the model.")
    with path.open("rb") as file:
        start = file.read(256)
    if not start:
        raise NetcapError(f"{subject} is empty", "Download or save it again.")
    if start.startswith(b"version https://git-lfs"):
        raise NetcapError(f"{subject} is a Git LFS pointer, not the weights", "Run `git lfs pull` in its repository.")
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        raise NetcapError(f"{subject} is a web page (HTML), not a model", "Download the raw file, not its page.")
    if start.startswith(b"PK\x03\x04") and b"data.pkl" in start:
        raise NetcapError(f"{subject} is a pickled PyTorch checkpoint", _CONVERT_PYTORCH.format(path=str(path)))


def file_beside(folder: Path, name: str, what: str) -> Path:
    """A file that a model names. The name is checked, not where it leads: a snapshot is made of symbolic links."""
    parsed = PureWindowsPath(name)
    if parsed.anchor or ".." in parsed.parts or not parsed.parts or "\0" in name:
        raise NetcapError(
            f"{what} {name!r} is named outside the model's folder", "Save the model again with its files beside it."
        )
    path = folder.joinpath(*parsed.parts)
    check_content(path, f"{what} {name!r}")
    return path
