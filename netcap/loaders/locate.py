"""Finds the model file that a path means, and says what is wrong with a file that is no model."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Any

from netcap.errors import NetcapError, listed
from netcap.files import is_hub_name, natural_key, read_json_object
from netcap.loaders.hub import fetch
from netcap.loaders.inventory import FOLDER_ENTRIES, files_in, is_ignored_file
from netcap.loaders.unreadable import Unreadable

_ONNX_SUFFIXES = (".onnx", ".onnx.gz")
# Libraries put a variant's name into it: model.safetensors.index.fp16.json, or model.safetensors.fp16.index.json.
_INDEX_NAME = re.compile(r"\.(safetensors|bin)(\.[^.]+)?\.index(\.[^.]+)?\.json$", re.IGNORECASE)
# The names under which libraries load a model, and so take other files beside it for copies.
_USUAL_NAME = re.compile(
    r"(model\.safetensors|((diffusion_)?pytorch|adapter)_model\.(safetensors|bin))(\.index\.json)?"
)
_TWO_OR_MORE = r"0*([2-9]|[1-9]\d+)"
_SHARD_NAME = re.compile(
    rf"-\d+-of-{_TWO_OR_MORE}\.(safetensors|bin)$|0\d{{2,}}[-_]of[-_]0{_TWO_OR_MORE}(?!\d)", re.IGNORECASE
)
_PICKLE_SUFFIXES = (".pt", ".pth", ".pth.tar", ".ckpt", ".bin")
_KERAS_SUFFIXES = (".h5", ".hdf5", ".keras")
_TAKES = (
    "netcap reads .onnx, .onnx.gz, .safetensors, .pt, .pth, .ckpt and .bin files, an index of shards, a folder that "
    "holds one of these, or hf://ORG/NAME."
)
_SAVE_AS_ONNX = (
    "Give the .onnx file that it was made from, or save one with the optimization level ORT_ENABLE_EXTENDED or lower "
    "and an optimized_model_filepath that ends in .onnx."
)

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


def is_pickled(path: Path) -> bool:
    """Whether it is one of PyTorch's own checkpoints, or the index of their shards."""
    index = _INDEX_NAME.search(path.name)
    return index[1].lower() == "bin" if index else _ends_with(path, _PICKLE_SUFFIXES)


def _is_safetensors(path: Path) -> bool:
    return _ends_with(path, ".safetensors") or (is_index(path) and not is_pickled(path))


def stem_of(path: Path) -> str:
    """Its name without the format and the variant."""
    return path.name.partition(".")[0]


def read_index(path: Path) -> tuple[dict[str, str], dict[str, Any]]:
    """The shard of each tensor, and the metadata."""
    check_content(path, path.name)
    index = read_json_object(path)
    shard_of, metadata = index.get("weight_map"), index.get("metadata")
    if not shard_of or not isinstance(shard_of, dict) or not all(isinstance(s, str) for s in shard_of.values()):
        raise NetcapError(f"{path.name} has no weight_map from tensors to shards", "Download or save it again.")
    return shard_of, metadata if isinstance(metadata, dict) else {}


def shard_names(index: Path) -> set[str]:
    return set(read_index(index)[0].values())


def _shard_names(index: Path) -> set[str]:
    return {PureWindowsPath(name).name for name in shard_names(index)}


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


def locate(source: str | os.PathLike[str]) -> Path:
    """The one file, or index of shards, that holds a model's graph or its main weights."""
    if is_hub_name(source):
        folder, names = fetch(str(source))
        return checked(_model_in(folder, [folder / name for name in names if "/" not in name]))
    path = Path(source)
    if path.is_dir():
        entries = list(islice(path.iterdir(), FOLDER_ENTRIES.most + 1))
        FOLDER_ENTRIES.check(len(entries), "the folder")
        path = _model_in(path, [each for each in entries if not is_ignored_file(each.name)])
    return checked(path)


def checked(path: Path) -> Path:
    """Refuses a file whose name or first bytes show that it is no model."""
    if not os.path.lexists(path):
        raise NetcapError("no such file, and no file matches it as a pattern", "Check the path.")
    if not os.path.exists(path):
        raise NetcapError(f"the link {path.name} leads nowhere", "Copy or download that file again.")
    if _ends_with(path, _KERAS_SUFFIXES):
        raise NetcapError("this is the name of a Keras file", _CONVERT_KERAS.format(path=str(path)))
    if _ends_with(path, ".ort"):
        raise NetcapError("this is the name of a file in onnxruntime's own .ort format", _SAVE_AS_ONNX)
    check_content(path, "the file")
    if not (is_onnx(path) or _is_safetensors(path) or is_pickled(path)):
        raise NetcapError("the name does not end like a model's", _TAKES)
    return path


def models_among(files: list[Path]) -> tuple[list[Path], set[Path]]:
    """Of the files of one folder, the models and the copies of them. An index stands for its shards."""
    models = [path for path in files if _is_safetensors(path) or is_onnx(path)] or list(filter(is_pickled, files))
    shards = {index: _shard_names(index) for index in models if is_index(index)}
    models = [path for path in models if not any(path.name in names for names in shards.values())]
    usual = {stem_of(path) for path in models if _USUAL_NAME.fullmatch(path.name)}
    # Mistral's models come with a second copy under this name.
    stems = usual | {"consolidated"} if "model" in usual else usual
    unusual = {path for path in models if usual and not _USUAL_NAME.fullmatch(path.name)}
    copies = {path for path in unusual if stem_of(path) in stems or is_onnx(path)}
    # Another pickle beside pytorch_model.bin is no rival, but a part of the model, or the state of its training.
    models = [path for path in models if not (path in copies or (path in unusual and is_pickled(path)))]
    return models, copies | {index.with_name(name) for index in copies for name in shards.get(index, ())}


def several_models(models: list[Path]) -> NetcapError:
    return NetcapError(
        f"the folder holds several models: {listed(path.name for path in models)}",
        f"Name one, or give a quoted pattern such as {str(models[0].with_name('*')) + models[0].suffix!r}.",
    )


def _model_in(folder: Path, entries: list[Path]) -> Path:
    files = sorted((path for path in entries if not path.is_dir()), key=lambda path: natural_key(path.name))
    models = models_among(files)[0] or [path for path in files if _ends_with(path, (*_KERAS_SUFFIXES, ".ort"))][:1]
    if len(models) > 1:
        raise several_models(models)
    if models:
        return models[0]
    if any(path.is_dir() for path in folder.glob("checkpoint-*")):
        pattern = str(folder / "checkpoint-*")
        raise NetcapError("the folder holds no model, only a trainer's checkpoints", f"Name one, or give {pattern!r}.")
    inner = [name for name in sorted(files_in(folder)) if is_onnx(Path(name)) or _is_safetensors(Path(name))]
    if inner:
        raise Unreadable(f"the folder has models only in subfolders: {listed(inner)}", "For a graph, name one.")
    raise NetcapError("the folder holds no model", _TAKES)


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
    if start.startswith(b"PK\x03\x04") and b"data.pkl" in start and not is_pickled(path):
        raise NetcapError(f"{subject} is a pickled PyTorch checkpoint", "Give it a name that ends in .pt.")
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
