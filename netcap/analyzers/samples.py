"""Reads and checks the labelled sample that a certificate rests on."""

from __future__ import annotations

import math
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from netcap import limits
from netcap.errors import NetcapError, concerning, listed
from netcap.options import Shape
from netcap.weights.tensors import Array

_SAVE = 'Save it with numpy.savez("data.npz", x=inputs, y=labels), both as arrays of numbers.'


@dataclass(frozen=True)
class Sample:
    x: Array
    # Class indices. For one output, 0 is the negative class.
    y: Array


def read_sample(path: Path, example: Shape, outputs: int, box: float) -> Sample:
    with concerning(str(path)):
        x, y = _arrays(path)
        if x.ndim == 0 or len(x) == 0:
            raise NetcapError("the sample is empty", "Give the examples that the network was trained on.")
        if _without_ones(x.shape[1:]) != _without_ones(example):
            wanted = ", ".join(["m", *map(str, example[1:] if example[:1] == (1,) else example)])
            raise NetcapError(
                f"x has the shape {list(x.shape)}, which does not fit the model's input", f"Save x as [{wanted}]."
            )
        low, high = float(x.min()), float(x.max())
        if not math.isfinite(low) or not math.isfinite(high):
            raise NetcapError("x holds NaN or infinite values", "Correct them as you did for training.")
        if max(-low, high) > box:
            raise NetcapError(
                f"x reaches {max(low, high, key=abs)!r}, outside the input box [-{box:g}, {box:g}]",
                "Give --input-bound B for a box that holds every possible input. B must not be taken from the data.",
            )
        return Sample(x, _labels(y, len(x), outputs))


def _without_ones(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _arrays(path: Path) -> list[Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            stored = [name.removesuffix(".npy") for name in archive.namelist()]
            if not {"x.npy", "y.npy"} <= set(archive.namelist()):
                raise NetcapError(f"it needs the arrays x and y, but holds {listed(stored) or 'nothing'}", _SAVE)
            limits.UNPACKED_DATA.check(sum(archive.getinfo(f"{name}.npy").file_size for name in "xy"), "the file")
            return [_array(archive, name) for name in "xy"]
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise NetcapError(f"the file is damaged, or not an .npz archive: {error}", _SAVE) from None


def _array(archive: zipfile.ZipFile, name: str) -> Array:
    npy = np.lib.format
    with archive.open(f"{name}.npy") as file:
        header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = header(file)
        if dtype.hasobject:
            raise NetcapError(f"{name} is a pickled array of objects, and netcap never unpickles", _SAVE)
        if dtype.kind not in "biuf":
            raise NetcapError(f"{name} holds {dtype.name}, not real numbers", _SAVE)
        limits.UNPACKED_DATA.check(math.prod(shape) * dtype.itemsize, f"the array {name}")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _labels(y: Array, examples: int, outputs: int) -> Array:
    if y.size != examples or _without_ones(y.shape) != _without_ones((examples,)):
        raise NetcapError(
            f"y has the shape {list(y.shape)}, which does not fit the {examples} examples in x",
            "Give one class index for each example; for one-hot labels, save y.argmax(axis=1).",
        )
    labels = y.reshape(-1).astype(np.float64)
    if np.isnan(labels).any():
        raise NetcapError("the labels y hold NaN", "Give every example its class.")
    if outputs == 1 and (np.abs(labels) == 1).all():
        labels = (labels + 1) / 2
    wrong = labels[~np.isin(labels, np.arange(max(outputs, 2)))]
    if len(wrong):
        allowed = "either 0 and 1, or -1 and 1" if outputs == 1 else f"class indices from 0 to {outputs - 1}"
        raise NetcapError(f"the label {wrong[0]:g} in y is out of range", f"This network's labels are {allowed}.")
    return labels.astype(np.int64)
