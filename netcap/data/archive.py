"""The arrays of --data, from an .npz file, from .npy files, or from Python."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from netcap import limits
from netcap.errors import NetcapError
from netcap.options import InMemory
from netcap.weights.stored import StoredFile
from netcap.weights.tensors import Array

SAVE = 'Save it with numpy.savez("data.npz", x=inputs, y=labels), both as arrays of numbers.'

_FROM_TABLE = """Convert it, with the name of your column of labels:
    import numpy, pandas
    table = pandas.read_{}({!r})
    numpy.savez("data.npz", x=table.drop(columns="label").to_numpy("float32"), y=table["label"].to_numpy())"""
_FROM_IMAGES = """If it holds images, in a folder for each class, convert them with the transform of your validation:
    import numpy, torchvision
    x, y = zip(*torchvision.datasets.ImageFolder({!r}, transform))
    numpy.savez("data.npz", x=numpy.stack(x), y=y)"""
_TABLES = {".csv": "csv", ".tsv": "table", ".parquet": "parquet", ".pq": "parquet"}

DataSource = str | InMemory


def label_of(source: DataSource) -> str:
    return source if isinstance(source, str) else "<data>"


def read_arrays(source: DataSource, wanted: Collection[str]) -> tuple[dict[str, Array], list[str]]:
    """Those of the wanted arrays that it holds, and the names of all."""
    if isinstance(source, InMemory):
        given = _named(source.value)
        return {name: _from_object(name, given[name]) for name in wanted if name in given}, list(given)
    path = Path(source)
    if mapped := npy_files(source):
        return {name: _mapped(mapped[name]) for name in wanted if name in mapped}, list(mapped)
    if path.is_dir():
        raise NetcapError("the folder holds no .npy file", _FROM_IMAGES.format(source))
    if path.exists() and not path.is_file():
        raise NetcapError("this is a pipe, not a regular file", "Save the data to a file, and name that.")
    if reader := _TABLES.get(Path(source.lower().removesuffix(".gz")).suffix):
        raise NetcapError("netcap reads arrays, not tables", _FROM_TABLE.format(reader, source))
    try:
        with StoredFile(path).opened() as file:
            _refuse_pointer(file.read(64))
            with zipfile.ZipFile(file) as archive:
                stored = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
                present = [name for name in wanted if name in stored]
                limits.UNPACKED_DATA.check(sum(archive.getinfo(f"{n}.npy").file_size for n in present), "the file")
                return {name: _from_archive(archive, name) for name in present}, stored
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise NetcapError(f"the file is damaged, or not an .npz archive: {error}", SAVE) from None


def npy_files(source: DataSource) -> dict[str, Path]:
    """The file of each array: one .npy file is x, and a folder holds an array in each."""
    if isinstance(source, InMemory):
        return {}
    path = Path(source)
    if path.is_dir():
        return {file.stem: file for file in sorted(path.glob("*.npy")) if file.is_file()}
    return {"x": path} if path.suffix.lower() == ".npy" and path.is_file() else {}


def _mapped(path: Path) -> Array:
    with path.open("rb") as file:
        _refuse_pointer(file.read(64))
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except (ValueError, EOFError) as error:
        raise NetcapError(
            f"{path.name} is damaged, or no array of numbers or strings: {error}",
            "Save it with numpy.save. netcap never unpickles an array of objects.",
        ) from None


def _refuse_pointer(start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise NetcapError("the file is a Git LFS pointer, not the data", "Run `git lfs pull` in its repository.")


def _from_archive(archive: zipfile.ZipFile, name: str) -> Array:
    npy = np.lib.format
    with archive.open(f"{name}.npy") as file:
        header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = header(file)
        if dtype.hasobject:
            raise NetcapError(
                f"{name} is a pickled array of objects, and netcap never unpickles",
                f"Save it as numbers or, if it holds strings, as {name}.astype(str).",
            )
        limits.UNPACKED_DATA.check(math.prod(shape) * dtype.itemsize, f"the array {name}")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _named(value: Any) -> Mapping[str, Any]:
    if isinstance(value, tuple | list) and len(value) == 2:
        x, y = value
        value = {**(x if isinstance(x, Mapping) else {"x": x}), "y": y}
    if not isinstance(value, Mapping):
        raise NetcapError(
            f"data is a {type(value).__name__}",
            "Give a path, a pair (x, y) of arrays or tensors, or a mapping of them.",
        )
    return {str(name): each for name, each in value.items() if each is not None}


def _from_object(name: str, value: Any) -> Array:
    try:
        if hasattr(value, "detach"):
            # numpy has no bfloat16 of its own, and float32 holds it exactly.
            value = value.detach().cpu()
            value = value.float() if "bfloat16" in str(value.dtype) else value
        array = np.asarray(value)
        # A column of a data frame holds Python objects.
        return np.array(array.tolist()) if array.dtype.hasobject else array
    except (TypeError, ValueError, RuntimeError) as error:
        raise NetcapError(f"{name} is not an array: {error}", "Give all examples in one array.") from None
