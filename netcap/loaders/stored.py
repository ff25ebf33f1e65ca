"""The stored tensors of any model, without its graph."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from netcap.errors import listed
from netcap.loaders import Source, is_checkpoint, located, pytorch
from netcap.loaders.selection import select
from netcap.options import Options
from netcap.weights.collection import KeyedTensor, StoredTensors


def stored_tensors(source: Source, options: Options, listing: bool = False) -> StoredTensors:
    """Those that --prefix and --ignore select.

    A `listing` is for `netcap tensors`, and may be of one shard. Otherwise they are all that a gate must see: with the
    weights in an ONNX operator's attributes and subgraphs, and without batch norm's counters.
    """
    found = located(source)
    if pytorch.is_module(found):
        stored = replace(_of_checkpoint(found.state_dict(), options, listing), format="pytorch")
    else:
        stored = _of_checkpoint(found, options, listing) if is_checkpoint(found) else _of_onnx(found, options, listing)
    if listing:
        return stored
    entries = [entry for entry in stored.entries if entry.key.rpartition(".")[2] != "num_batches_tracked"]
    # Two tensors with one plain name, such as a and module.a, go by their stored names.
    uses = Counter(entry.key for entry in entries)
    entries = [entry if uses[entry.key] == 1 else replace(entry, key=entry.tensor.name) for entry in entries]
    return replace(stored, entries=entries, warnings=_about_subfolders(source, stored))


def _about_subfolders(source: Source, stored: StoredTensors) -> list[str]:
    """sentence-transformers keeps a model's last layers in subfolders."""
    if not isinstance(source, str | os.PathLike):
        return []
    read = {file.path for file in stored.files}
    others = sorted(path.relative_to(source) for path in Path(source).glob("*/*.safetensors") if path not in read)
    return [f"Weights in subfolders were not read, so name each as a model of its own: {listed(others)}."] * bool(
        others
    )


def _of_checkpoint(source: Any, options: Options, listing: bool) -> StoredTensors:
    from netcap.loaders.safetensors.file import open_checkpoint

    checkpoint = open_checkpoint(source)
    if not listing:
        checkpoint.require_whole()
    tensors = checkpoint.stored if listing else checkpoint.tensors
    keys, notes = select(tensors, options.prefix, options.ignore)
    names_of = defaultdict(list)
    for name in keys:
        names_of[checkpoint.first_name(name)].append(name)
    entries = []
    for name, key in keys.items():
        first = checkpoint.first_name(name)
        # A tied weight counts once, but a listing shows each name that it is stored under.
        if listing or name == (first if first in keys else names_of[first][0]):
            tied = tuple(keys[other] for other in names_of[first] if other != name)
            entries.append(KeyedTensor(tensors[name], key, tied))
    return StoredTensors("safetensors" if isinstance(source, Path) else "state_dict", entries, notes, checkpoint.files)


def _of_onnx(source: Any, options: Options, listing: bool) -> StoredTensors:
    from netcap.loaders.onnx.file import open_model
    from netcap.loaders.onnx.listing import listed_tensors, tensors_in_attributes

    file = open_model(source)
    tensors, own_notes = listed_tensors(file, through_moves=not listing)
    if not listing:
        tensors += tensors_in_attributes(file, {tensor.name for tensor in tensors})
        file.require_distinct_names()
    keys, notes = select([tensor.name for tensor in tensors], options.prefix, options.ignore)
    entries = [KeyedTensor(tensor, keys[tensor.name]) for tensor in tensors if tensor.name in keys]
    return StoredTensors("onnx", entries, [*own_notes, *notes], list(file.files.values()))
