"""Opens a checkpoint, which is a file, an index of shards or a state dict, and the config.json beside it."""

from __future__ import annotations

import copy
import json
import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from netcap import limits
from netcap.errors import NetcapError, listed
from netcap.files import natural_key, read_json_object
from netcap.loaders.locate import file_beside, is_index, is_pickled, is_shard, read_index
from netcap.loaders.pickled import read_pickled
from netcap.loaders.selection import plain
from netcap.options import Shape
from netcap.weights.stored import StoredFile
from netcap.weights.tensors import Array, ArrayTensor, FileTensor, Tensor

_NUMPY_TYPES = {"BOOL": "?", "C64": "<c8"} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}"
    for kind in "FIU"
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("F", 8)
}
_ML_TYPES = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_PARAMETER_LEAF = re.compile(r"(weight|bias|kernel)(_orig|_[guv])?|original[01]?|running_(mean|var)")
_AGAIN = "Download or save it again."
_NESTING = limits.SizeLimit(64, "levels of nesting", "Check that no dictionary holds itself.")
Config = Mapping[str, Any]

_ACTIVATION_KEY = re.compile(r"(^|_)(acts?|activations?|nonlin|nonlinearity)(_|$)")


@dataclass(frozen=True)
class Checkpoint:
    """The tensors of one file, of the shards of an index, or of a state dict."""

    stored: dict[str, Tensor]
    # The file that was named, then any others that were read.
    files: list[StoredFile] = field(default_factory=list)
    # The entries of the metadata whose value is the name of a stored tensor.
    references: dict[str, str] = field(default_factory=dict)
    # For each tensor of a state dict, the first one that lies in the same memory.
    shared: dict[str, str] = field(default_factory=dict)
    # Which entry of a PyTorch checkpoint was taken as the model.
    entry_notes: list[str] = field(default_factory=list)
    # The rest of the metadata in the weights' own files.
    metadata: dict[str, str] = field(default_factory=dict)

    @property
    def format(self) -> str:
        return "safetensors" if self.files and not is_pickled(self.files[0].path) else "state_dict"

    @property
    def tied(self) -> dict[str, str]:
        """For each weight that was saved only once, the stored tensor that it equals."""
        references = self.references.items()
        return {alias: name for alias, name in references if _leaf(alias) == _leaf(name) or is_parameter(alias)}

    def first_name(self, name: str) -> str:
        """The one name that stands for all names of a tied weight."""
        return self.references.get(name) or self.shared.get(name, name)

    @property
    def notes(self) -> list[str]:
        if others := sorted(self.references.keys() - self.tied.keys()):
            return [f"Metadata that names a tensor was not read as a tied weight: {listed(others)}."]
        return self.entry_notes

    @property
    def tensors(self) -> dict[str, Tensor]:
        aliases = {alias: copy.copy(self.stored[name]) for alias, name in self.tied.items()}
        for alias, tensor in aliases.items():
            tensor.name = alias
        return dict(sorted((self.stored | aliases).items(), key=lambda item: natural_key(item[0])))

    def read_config(self) -> Config:
        """The config.json beside the weights, if there is one. It joins the files."""
        if not self.files or not (path := self.files[0].path.with_name("config.json")).is_file():
            return {}
        self.files.append(StoredFile(path))
        with self.files[-1].opened():
            return read_json_object(path)

    def require_whole(self) -> None:
        if self.files and not is_index(self.files[0].path) and is_shard(self.files[0].path):
            raise NetcapError("this is one shard of a checkpoint", "Give its folder, or its .index.json file.")


def _leaf(name: str) -> str:
    return plain(name).rpartition(".")[2]


def is_parameter(name: str) -> bool:
    """Whether it ends as the tensors of PyTorch's, Flax's and Keras's layers do."""
    return bool(_PARAMETER_LEAF.fullmatch(_leaf(name)))


class _UnreadableTensor(Tensor):
    """An entry that netcap can name but not read."""

    def __init__(self, name: str, shape: Shape, type_name: str) -> None:
        self.name, self.shape, self.dtype, self._type_name = name, shape, np.dtype(object), type_name

    @property
    def type_name(self) -> str:
        return self._type_name

    def read(self, start: int, stop: int) -> Array:
        raise NetcapError(f"netcap cannot read tensor {self.name!r} of type {self.type_name}", "Save it as floats.")


def open_checkpoint(source: Path | Mapping[str, Any]) -> Checkpoint:
    if isinstance(source, Mapping):
        return _open_state_dict(source)
    main = StoredFile(source)
    with main.opened():
        expected, index_metadata = read_index(source) if is_index(source) else ({}, {})
    shards = {
        name: StoredFile(file_beside(source.parent, name, "the shard")) for name in dict.fromkeys(expected.values())
    }
    tensors: dict[str, Tensor] = {}
    shared: dict[str, str] = {}
    metadata: dict[str, str] = {}
    notes: list[str] = []
    for shard, file in (shards or {source.name: main}).items():
        if is_pickled(source):
            state, notes = read_pickled(file)
            part = _open_state_dict(state)
            own = part.stored
            shared |= part.shared
        else:
            own, own_metadata = _read_file(file, f"the shard {shard!r}" if shards else "the file")
            metadata |= own_metadata
        if twice := own.keys() & tensors.keys():
            raise NetcapError(f"tensor {min(twice)!r} is stored in two shards", _AGAIN)
        tensors |= own
    entries = (index_metadata | metadata).items()
    references = {key: str(name) for key, name in entries if key not in tensors and str(name) in tensors}
    if missing := sorted(expected.keys() - tensors.keys() - references.keys()):
        raise NetcapError(f"tensor {missing[0]!r} is missing from the shard {expected[missing[0]]!r}", _AGAIN)
    stored = {name: tensors[name] for name in sorted(tensors, key=natural_key)}
    metadata = {key: value for key, value in metadata.items() if key not in references}
    return Checkpoint(stored, [main, *shards.values()], references, shared, notes, metadata)


def _read_file(stored: StoredFile, subject: str) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with stored.opened(), safe_open(stored.path, framework="numpy"):
            pass
    except SafetensorError as error:
        if unknown := re.search(r"unknown variant `(\w{1,20})`", str(error)):
            raise NetcapError(
                f"{subject} holds the type {unknown[1]}, which the installed safetensors does not know",
                "Upgrade that package, or save the weights as floats.",
            ) from None
        raise NetcapError(f"{subject} is cut off, or its header is damaged ({str(error)[:200]})", _AGAIN) from None
    # The library has validated the header. Its readers take neither float8 nor a range of entries.
    with stored.opened() as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
    metadata = header.pop("__metadata__", None) or {}
    limits.NODES.check(len(header), f"the header of {subject}")
    return {name: _tensor(name, entry, stored, 8 + length) for name, entry in header.items()}, metadata


def _tensor(name: str, entry: Any, file: StoredFile, data_start: int) -> Tensor:
    if not isinstance(entry, dict):
        raise NetcapError(f"the header's entry for {name!r} is damaged", _AGAIN)
    code, shape = entry["dtype"], tuple(entry["shape"])
    limits.AXES.check(len(shape), f"tensor {name!r}")
    if code in _ML_TYPES:
        import ml_dtypes

        dtype = np.dtype(getattr(ml_dtypes, _ML_TYPES[code]))
    elif code in _NUMPY_TYPES:
        dtype = np.dtype(_NUMPY_TYPES[code])
    else:
        return _UnreadableTensor(name, shape, code)
    return FileTensor(name, shape, dtype, file, data_start + entry["data_offsets"][0])


def _open_state_dict(state: Mapping[Any, Any]) -> Checkpoint:
    entries: dict[str, Any] = {}
    for count, (name, value) in enumerate(_entries(state, ()), start=1):
        limits.NODES.check(count, "the state dict")
        if name in entries:
            raise NetcapError(f"two entries of the state dict are both named {name!r}", "Rename one.")
        if not isinstance(value, Mapping):
            entries[name] = value
    first_at: dict[Hashable, str] = {}
    shared = {name: first_at.setdefault(_memory_of(value), name) for name, value in entries.items()}
    return Checkpoint({name: _state_tensor(name, value) for name, value in entries.items()}, shared=shared)


def _entries(state: Mapping[Any, Any], path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """Every entry at any depth, under its dotted name. Flax's mappings are nested."""
    _NESTING.check(len(path), "the state dict")
    for key, value in state.items():
        yield ".".join((*path, str(key))), value
        if isinstance(value, Mapping):
            yield from _entries(value, (*path, str(key)))


def _memory_of(value: Any) -> Hashable:
    """PyTorch's state dict has a new object for each name of a tied weight."""
    with suppress(AttributeError, RuntimeError, ValueError):
        return value.device, value.data_ptr(), value.shape, value.stride()
    return id(value)


def _state_tensor(name: str, value: Any) -> Tensor:
    try:
        # A few stored numbers can be expanded to any size.
        if hasattr(value, "stride") and 0 in value.stride():
            limits.CONSTANT_BYTES.check(value.numel() * value.element_size(), f"the expanded tensor {name!r}")
        return ArrayTensor(name, np.asarray(_as_array(value), order="C"))
    except (TypeError, ValueError, RuntimeError):
        return _UnreadableTensor(name, (), type(value).__name__)


def _as_array(value: Any) -> Array:
    if not hasattr(value, "detach"):
        return np.asarray(value)
    tensor = value.detach().cpu()
    try:
        return np.asarray(tensor.numpy())
    except TypeError:
        import ml_dtypes

        # numpy has no bfloat16 or float8 of its own. The type stays, since it says how exact the model's scores are.
        values = np.asarray(tensor.float().numpy())
        return values.astype(getattr(ml_dtypes, str(getattr(tensor, "dtype", "")).removeprefix("torch."), values.dtype))


def other_activation(config: Config) -> str | None:
    """The first setting that names an activation other than ReLU, as `key = value`."""
    for key, name in _activations(config):
        if name.rpartition(".")[2].lower().removesuffix("()") != "relu":
            return f"{key} = {name!r}"
    return None


def _activations(config: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(config, Mapping | list):
        for inner, value in config.items() if isinstance(config, Mapping) else ((key, each) for each in config):
            if inner not in ("id2label", "label2id"):
                yield from _activations(value, inner)
    elif isinstance(config, str) and _ACTIVATION_KEY.search(re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key).lower()):
        yield key, config
