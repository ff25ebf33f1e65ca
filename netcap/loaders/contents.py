"""Sorts all of a model's files into weights and settings, so that a gate leaves none out."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from netcap.errors import NetcapError, listed
from netcap.files import is_hub_name, natural_key
from netcap.loaders.hub import fetch
from netcap.loaders.inventory import Versions, files_in, has_other_format, version_of
from netcap.loaders.locate import (
    checked,
    is_index,
    is_onnx,
    is_pickled,
    locate,
    models_among,
    several_models,
    shard_names,
    stem_of,
)

_CONFIGS = ("config.json", "adapter_config.json")
_ADAPTER = "adapter_model"
_USUAL_STEMS = ("model", "pytorch_model", "diffusion_pytorch_model")
_ANY_INDEX = re.compile(r".*\.(h5|msgpack)\.index\.json")


@dataclass(frozen=True)
class Contents:
    """The files of one model."""

    # As the user named it, and the folder that the names below start from.
    source: str | os.PathLike[str]
    folder: Path
    # Each file or index of weights, by the prefix of its tensors' names, such as "" or "2_Dense/".
    checkpoints: dict[str, Path]
    # Every other file that is a setting, and those of them that hold the model once more.
    others: dict[str, Path]
    copies: set[str]
    versions: Versions

    def require_unchanged(self) -> None:
        """Refuses a model whose files came, went or were written since it was listed."""
        now = _listing(self.source)[1]
        if changed := sorted({name for name, _ in now.items() ^ self.versions.items()}):
            raise NetcapError(
                f"{listed(changed)} changed while the model was read",
                "Wait until it is saved, or measure a copy, and run again.",
            )


def contents_of(source: str | os.PathLike[str]) -> Contents:
    """Lists a folder, an hf:// name or a single file. It reads no weights."""
    folder, versions = _listing(source)
    names = sorted(versions, key=natural_key)
    copies: set[Path] = set()
    if _is_folder(source):
        checkpoints, copies = _weights(folder, [folder / name for name in names])
    else:
        checkpoints = {"": Path(source)}
    # Where there is no model, this says what there is instead.
    checkpoints = checkpoints or {"": locate(source)}
    others = {name: folder / name for name in names if not (is_index(Path(name)) or _ANY_INDEX.match(name))}
    read = set(checkpoints.values())
    for path in checkpoints.values() if _is_folder(source) else ():
        try:
            read.update(_parts(checked(path)))
        except NetcapError as error:
            raise error.within(path.relative_to(folder).as_posix()) from None
    others = {name: path for name, path in others.items() if path not in read}
    copied = {name for name, path in others.items() if path in copies or has_other_format(name)}
    return Contents(source, folder, checkpoints, others, copied, versions)


def _is_folder(source: str | os.PathLike[str]) -> bool:
    return is_hub_name(source) or os.path.isdir(source)


def _listing(source: str | os.PathLike[str]) -> tuple[Path, Versions]:
    if is_hub_name(source):
        return fetch(str(source))
    if os.path.isdir(source):
        return Path(source), files_in(Path(source))
    file = checked(Path(source))
    beside = [] if is_onnx(file) else [name for name in _CONFIGS if os.path.lexists(file.with_name(name))]
    return file.parent, {name: version_of(file.parent, name) for name in (file.name, *beside)}


def _weights(top: Path, files: list[Path]) -> tuple[dict[str, Path], set[Path]]:
    """The checkpoints by their prefixes, and the files that are known to be copies of them."""
    by_folder = defaultdict(list)
    for path in files:
        by_folder[path.parent].append(path)
    found = {folder: models_among(paths) for folder, paths in by_folder.items()}
    copies = {path for _, repeated in found.values() for path in repeated}
    models = {folder: own for folder, (own, _) in found.items()}
    for folder in models.keys() - {top}:
        # Any other pickle in a subfolder may be anything, such as a voice or an index, and is compared exactly.
        models[folder] = [
            path for path in models[folder] if not is_pickled(path) or stem_of(path) in (*_USUAL_STEMS, _ADAPTER)
        ]
    if top / "model_index.json" in files and any(own for folder, own in models.items() if folder != top):
        # A pipeline of diffusers loads only its subfolders. What lies beside them is all of it in one file.
        copies.update(models.pop(top))
    has_checkpoint = any(not is_onnx(path) for own in models.values() for path in own)
    checkpoints: dict[str, Path] = {}
    for folder, own in models.items():
        if folder != top and has_checkpoint and not any(map(is_onnx, models.get(top, ()))):
            own = [path for path in own if not is_onnx(path)]
        if folder != top and (top / "model.onnx" in files or folder / "model.onnx" in files):
            # Exporters put a model's quantized and float16 copies beside it, as model_quantized.onnx.
            own = [path for path in own if not (is_onnx(path) and path.name.startswith("model_"))]
        if folder == top and sum(stem_of(path) != _ADAPTER for path in own) > 1:
            raise several_models(own)
        prefix = "".join(f"{part}/" for part in folder.relative_to(top).parts)
        for path in own:
            is_main = len(own) == 1 or stem_of(path) in _USUAL_STEMS or (folder == top and stem_of(path) != _ADAPTER)
            key = prefix if is_main else f"{prefix}{stem_of(path)}/"
            if checkpoints.setdefault(key, path) != path:
                raise several_models([checkpoints[key], path])
    return dict(sorted(checkpoints.items())), copies


def _parts(checkpoint: Path) -> list[Path]:
    """The shards of an index, or the external data of an ONNX model's initializers."""
    names = shard_names(checkpoint) if is_index(checkpoint) else set()
    if is_onnx(checkpoint):
        from netcap.loaders.onnx.file import open_model

        names = open_model(checkpoint).external_files()
    return [checkpoint.parent.joinpath(*PureWindowsPath(name).parts) for name in names]
