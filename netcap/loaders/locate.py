"""Finds the model file that a path means, and says what is wrong with a file that is no model."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from netcap.errors import NetcapError, listed
from netcap.files import natural_key, read_json_object

INDEX_SUFFIX = ".safetensors.index.json"
_ONNX_SUFFIXES = (".onnx", ".onnx.gz")
# transformers and diffusers put a variant's name into it: model.safetensors.index.fp16.json.
_INDEX_NAME = re.compile(r"\.safetensors\.index(\.[^.]+)?\.json$", re.IGNORECASE)
_TWO_OR_MORE = r"0*([2-9]|[1-9]\d+)"
_SHARD_NAME = re.compile(
    rf"-\d+-of-{_TWO_OR_MORE}\.safetensors$|0\d{{2,}}[-_]of[-_]0{_TWO_OR_MORE}(?!\d)", re.IGNORECASE
)
_PICKLE_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".pkl")
_KERAS_SUFFIXES = (".h5", ".hdf5", ".keras")
_TAKES = "netcap reads .onnx, .onnx.gz, .safetensors and .safetensors.index.json files, or a folder that holds one."
_SAVE_AS_ONNX = (
    "Give the .onnx file that it was made from, or save one with the optimization level ORT_ENABLE_EXTENDED or lower "
    "and an optimized_model_filepath that ends in .onnx."
)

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
    model = keras.models.load_model({path!r}, compile=False)
    flat = lambda m: sum(map(flat, getattr(m, "layers", [])), []) or [m]
    layers = enumerate(m.weights for m in flat(model) if m.weights)
    state = {{f"layer{{i}}.{{w.name}}": w.numpy() for i, ws in layers for w in ws}}
    assert len(state) == len(model.weights), "a custom or shared layer"
    save_file(state, "model.safetensors")"""


def _ends_with(path: Path, suffixes: str | tuple[str, ...]) -> bool:
    return path.name.lower().endswith(suffixes)


def is_onnx(path: Path) -> bool:
    return _ends_with(path, _ONNX_SUFFIXES)


def is_index(path: Path) -> bool:
    return bool(_INDEX_NAME.search(path.name))


def _is_model(path: Path) -> bool:
    return is_onnx(path) or is_index(path) or _ends_with(path, ".safetensors")


def read_index(path: Path) -> tuple[dict[str, str], dict[str, Any]]:
    """The shard of each tensor, and the metadata."""
    check_content(path, path.name)
    index = read_json_object(path)
    shard_of, metadata = index.get("weight_map"), index.get("metadata")
    if not shard_of or not isinstance(shard_of, dict) or not all(isinstance(s, str) for s in shard_of.values()):
        raise NetcapError("the index has no weight_map from tensors to shards", "Download or save it again.")
    return shard_of, metadata if isinstance(metadata, dict) else {}


def _shard_names(index: Path) -> set[str]:
    return {PureWindowsPath(name).name for name in read_index(index)[0].values()}


def is_shard(path: Path) -> bool:
    """Whether its name, or an index beside it, says that the file is one of several."""
    if _SHARD_NAME.search(path.name):
        return True
    for index in filter(is_index, path.parent.glob("*.json")):
        # An index that cannot be read says nothing about this file.
        with suppress(NetcapError, OSError):
            if _shard_names(index) > {path.name}:
                return True
    return False


def locate(path: Path) -> Path:
    if not os.path.exists(path):
        raise NetcapError("no such file, and no file matches it as a pattern", "Check the path.")
    if path.is_dir():
        path = _model_in(path)
    if _ends_with(path, _PICKLE_SUFFIXES):
        raise NetcapError("this is the name of a pickled checkpoint", _CONVERT_PYTORCH.format(path=str(path)))
    if _ends_with(path, _KERAS_SUFFIXES):
        raise NetcapError("this is the name of a Keras file", _CONVERT_KERAS.format(path=str(path)))
    if _ends_with(path, ".ort"):
        raise NetcapError("this is the name of a file in onnxruntime's own .ort format", _SAVE_AS_ONNX)
    check_content(path, "the file")
    if not _is_model(path):
        raise NetcapError("the name does not end like a model's", _TAKES)
    return path


def _model_in(folder: Path) -> Path:
    files = sorted((p for p in folder.iterdir() if not p.name.startswith(".")), key=lambda p: natural_key(p.name))
    models = [path for path in files if _is_model(path)]
    for index in [path for path in models if is_index(path)]:
        shards = _shard_names(index)
        models = [path for path in models if path.name not in shards]
    if len(models) > 1:
        raise NetcapError(
            f"the folder holds several models: {listed(path.name for path in models)}",
            f"Name one, or give a quoted pattern such as {str(folder / '*') + models[0].suffix!r}.",
        )
    models = models or [path for path in files if _ends_with(path, (*_PICKLE_SUFFIXES, *_KERAS_SUFFIXES, ".ort"))]
    if not models:
        raise NetcapError("the folder holds no model", _TAKES)
    return models[0]


def check_content(path: Path, subject: str) -> None:
    """Refuses a file that is missing, or that is no model in spite of its name."""
    if not path.is_file():
        raise NetcapError(f"{subject} is missing, or no regular file", "Copy or download it along with the model.")
    with path.open("rb") as file:
        check_start(file.read(256), subject, path)


def check_start(start: bytes, subject: str, path: Path) -> None:
    """Refuses a file whose first bytes show that it is no model, such as a Git LFS pointer or a web page."""
    if not start:
        raise NetcapError(f"{subject} is empty", "Download or save it again.")
    if start.startswith(b"version https://git-lfs"):
        raise NetcapError(f"{subject} is a Git LFS pointer, not the weights", "Run `git lfs pull` in its repository.")
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        raise NetcapError(f"{subject} is a web page (HTML), not a model", "Download the raw file, not its page.")
    if start.startswith(b"PK\x03\x04") and b"data.pkl" in start:
        raise NetcapError(f"{subject} is a pickled PyTorch checkpoint", _CONVERT_PYTORCH.format(path=str(path)))
    if start[4:8] == b"ORTM":
        raise NetcapError(f"{subject} is in onnxruntime's own .ort format", _SAVE_AS_ONNX)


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
