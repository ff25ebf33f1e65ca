"""The stored tensors and the settings of any model, without measuring its graph."""

from __future__ import annotations

import copy
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from netcap.errors import NetcapError
from netcap.graph.walk import Progress
from netcap.loaders import Source, is_checkpoint, located, pytorch
from netcap.loaders.contents import Contents, contents_of
from netcap.loaders.selection import plain, select
from netcap.options import Options
from netcap.parts import Setting, has_matrix_shape
from netcap.weights.collection import KeyedTensor, StoredTensors
from netcap.weights.stored import StoredFile
from netcap.weights.tensors import Tensor

# Each is held against the last part of a name.
_ADDED = re.compile(r"(?!.*scale).*bias.*|beta|b|(running_|moving_)?mean|intercepts|offset", re.IGNORECASE)
_STATISTIC = re.compile(r"(running|moving)_\w+|mean|var")
_NO_WEIGHT = re.compile(r"bias|mask|index|indices|ids|zero|zp", re.IGNORECASE)


@dataclass(frozen=True)
class _WeightFile:
    """What one checkpoint or ONNX file holds. Each name of a tied weight has an entry."""

    format: str
    entries: list[KeyedTensor]
    notes: list[str]
    files: list[StoredFile]
    # For each name of a tied weight, the first one.
    first_names: dict[str, str]
    metadata: dict[str, str] = field(default_factory=dict)
    graph: Setting | None = None


def stored_tensors(source: Source, options: Options, listing: bool = False) -> StoredTensors:
    """The tensors that --prefix and --ignore select, also from a folder's subfolders.

    A `listing` is for `netcap tensors`, and may be of one shard. Otherwise they are all that a gate must see: with the
    weights in an ONNX operator's attributes and subgraphs, and without batch norm's counters.
    """
    contents = contents_of(source) if isinstance(source, str | os.PathLike) else None
    found: dict[str, Any] = dict(contents.checkpoints) if contents else {"": located(source)}
    parts = {}
    for folder, each in sorted(found.items()):
        try:
            parts[folder] = _weights_of(each, listing)
        except NetcapError as error:
            raise (error.within(folder + each.name) if folder else error) from None
    entries = {folder + each.tensor.name: (folder, each) for folder, part in parts.items() for each in part.entries}
    keys, notes = select(entries, options.prefix, options.ignore)
    if not options.prefix:
        keys = {name: entries[name][0] + entries[name][1].key for name in keys}
    names_of = defaultdict(list)
    first_names = {f + name: f + first for f, part in parts.items() for name, first in part.first_names.items()}
    for name in keys:
        names_of[first_names.get(name, name)].append(name)
    chosen = []
    for name, key in keys.items():
        first, entry = first_names.get(name, name), entries[name][1]
        # A tied weight counts once, but a listing shows each name that it is stored under.
        is_first = name == (first if first in keys else names_of[first][0])
        if listing or (is_first and _leaf(key) != "num_batches_tracked"):
            tied = tuple(keys[other] for other in names_of[first] if other != name)
            chosen.append(replace(entry, tensor=_named(entry.tensor, name), key=key, tied=tied))
    # Two tensors with one plain name, such as a and module.a, go by their stored names.
    uses = Counter(entry.key for entry in chosen)
    chosen = [entry if uses[entry.key] == 1 else replace(entry, key=entry.tensor.name) for entry in chosen]
    return StoredTensors(
        next(iter(parts.values())).format,
        chosen,
        [*(note for part in parts.values() for note in part.notes), *notes],
        [file for part in parts.values() for file in part.files],
        partial(_settings, contents, parts, options),
        list(_encoded(chosen, entries)),
    )


def _settings(
    contents: Contents | None, parts: dict[str, _WeightFile], options: Options, progress: Progress
) -> list[Setting]:
    from netcap.loaders.settings import file_settings, metadata_settings

    settings = [replace(part.graph, name=folder + part.graph.name) for folder, part in parts.items() if part.graph]
    for folder, part in parts.items():
        settings += metadata_settings(f"{folder}metadata", part.metadata)
    if contents is None:
        return settings

    others = {name: path for name, path in contents.others.items() if os.path.realpath(path) != options.baseline}
    settings += file_settings(replace(contents, others=others), progress)
    contents.require_unchanged()
    return settings


def _named(tensor: Tensor, name: str) -> Tensor:
    if tensor.name != name:
        tensor = copy.copy(tensor)
        tensor.name = name
    return tensor


def _leaf(name: str) -> str:
    return re.split("[./]", name)[-1]


def _encoded(chosen: list[KeyedTensor], all_names: Collection[str]) -> Iterator[str]:
    """The weights whose stored entries are not the numbers that the model computes with."""
    has_scales = any("scale" in name.lower() for name in all_names)
    for entry in chosen:
        tensor, leaf = entry.tensor, _leaf(entry.key)
        kind, is_large = tensor.dtype.name, has_matrix_shape(tensor.shape) or "weight" in leaf
        is_code = "int" in kind and kind != "int64" and not _NO_WEIGHT.search(leaf)
        is_pruned = leaf.endswith("_orig") and f"{tensor.name.removesuffix('_orig')}_mask" in all_names
        if is_large and not entry.is_optional and (is_code or is_pruned or (kind.startswith("float8") and has_scales)):
            yield tensor.name


def _entry(tensor: Tensor, holds_numbers: Collection[str] = ()) -> KeyedTensor:
    """With the use that its name shows. Of the integers, only the types in `holds_numbers` stand for themselves."""
    key, kind = plain(tensor.name), tensor.dtype.name
    return KeyedTensor(
        tensor,
        key,
        is_added=bool(_ADDED.fullmatch(_leaf(key))),
        is_statistic=bool(_STATISTIC.fullmatch(_leaf(key))),
        is_exact=("int" in kind or kind == "bool") and kind not in holds_numbers,
    )


def _weights_of(found: Any, listing: bool) -> _WeightFile:
    if not pytorch.is_module(found):
        return _of_checkpoint(found, listing) if is_checkpoint(found) else _of_onnx(found, listing)

    from netcap.loaders.pytorch.used_weights import module_tensors

    state, optional = module_tensors(found)
    if not listing:
        # What a weight is computed from serves against the module's own checkpoints, which hold only that.
        parts = {name: tensor for name, tensor in found.state_dict().items() if name not in state}
        state, optional = state | parts, optional | parts.keys()
    weights = _of_checkpoint(state, listing)
    entries = [replace(entry, is_optional=entry.tensor.name in optional) for entry in weights.entries]
    return replace(weights, format="pytorch", entries=entries)


def _of_checkpoint(source: Path | Any, listing: bool) -> _WeightFile:
    from netcap.loaders.safetensors.file import open_checkpoint

    checkpoint = open_checkpoint(source)
    if not listing:
        checkpoint.require_whole()
    tensors = checkpoint.stored if listing else checkpoint.tensors
    entries = [_entry(tensor, holds_numbers=["int8"]) for tensor in tensors.values()]
    first_names = {name: checkpoint.first_name(name) for name in tensors}
    notes = checkpoint.entry_notes
    return _WeightFile(checkpoint.format, entries, notes, checkpoint.files, first_names, checkpoint.metadata)


def _of_onnx(source: Any, listing: bool) -> _WeightFile:
    from netcap.loaders.onnx.file import open_model, text
    from netcap.loaders.onnx.listing import listed_tensors, tensors_in_attributes
    from netcap.loaders.onnx.signature import signature_of

    file = open_model(source)
    tensors, notes = listed_tensors(file, through_moves=not listing)
    if listing:
        return _WeightFile("onnx", list(map(_entry, tensors)), notes, list(file.files.values()), {})
    tensors += tensors_in_attributes(file, {tensor.name for tensor in tensors})
    file.require_distinct_names()
    signature, entries = signature_of(file, {tensor.name for tensor in tensors}), []
    for entry in map(_entry, tensors):
        name = entry.tensor.name
        # What reaches no output comes last.
        place = signature.places.get(name, len(signature.places))
        is_added, is_statistic = entry.is_added or name in signature.added, name in signature.statistics
        entries.append(replace(entry, place=place, is_added=is_added, is_statistic=is_statistic))
    metadata = {text(each.key): text(each.value) for each in file.proto.metadata_props}
    return _WeightFile("onnx", entries, notes, list(file.files.values()), {}, metadata, signature.setting)
