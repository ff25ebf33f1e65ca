"""Reads --box: the range of each entry of the input, typed, from arrays, or from a VNN-LIB property."""

from __future__ import annotations

import gzip
import hashlib
import math
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from netcap.data.archive import read_arrays
from netcap.data.vnnlib import NUMBER, parse_vnnlib
from netcap.errors import NetcapError, concerning, listed
from netcap.limits import SizeLimit
from netcap.options import InMemory, Shape
from netcap.weights.stored import StoredFile
from netcap.weights.tensors import Array

_PROPERTY = SizeLimit(2**25, "characters or more", "Save its limits as `lower` and `upper` in an .npz file.")
_FORMS = "Give -1:1 for all entries, -1:1,0:0.5,2:2 for each, or a file that ends in .npz, .vnnlib or .vnnlib.gz."
_ARRAYS = 'Save them with numpy.savez("box.npz", lower=..., upper=...), or give the pair (lower, upper) in Python.'


@dataclass(frozen=True)
class InputBoxes:
    """Finite lower and upper limits, with a row for each box and a column for each entry of the input."""

    lower: Array
    upper: Array
    # Whether they come from a property that speaks of the outputs too.
    ignores_outputs: bool = False

    @property
    def identity(self) -> str:
        """A digest of the limits, whatever form they were given in."""
        return f"sha256:{hashlib.sha256(np.hstack([self.lower, self.upper]).astype('<f8').tobytes()).hexdigest()}"


def read_boxes(source: str | InMemory, shape: Shape) -> InputBoxes:
    """Reads the value of --box, for an input of this shape."""
    size, name = math.prod(shape), source.lower() if isinstance(source, str) else ""
    if isinstance(source, str) and name.endswith((".vnnlib", ".vnnlib.gz")):
        with concerning(source):
            lower, upper, has_outputs = parse_vnnlib(_text_of(Path(source)), size)
            return _checked(lower, upper, "X_{}", has_outputs)
    if isinstance(source, str) and name.endswith(".npz"):
        with concerning(source):
            return _checked(*_from_arrays(source, shape), "entry {} of the input")
    lower, upper = _typed(source, size) if isinstance(source, str) else _from_arrays(_named(source.value), shape)
    return _checked(lower, upper, "entry {} of the input")


def _text_of(path: Path) -> str:
    if path.exists() and not path.is_file():
        raise NetcapError("this is a pipe or a folder, not a regular file", "Save the property to a file.")
    stored = StoredFile(path)
    opener: Callable[..., Any] = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text = str(file.read(_PROPERTY.most + 1))
    except UnicodeDecodeError:
        raise NetcapError("the file is not UTF-8 text", "Save it with the encoding UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise NetcapError("the file is cut off, or not packed with gzip", "Download or pack it again.") from None
    _PROPERTY.check(len(text), "the file")
    stored.require_unchanged()
    return text


def _typed(text: str, size: int) -> tuple[Array, Array]:
    ranges = []
    for part in text.replace("\N{MINUS SIGN}", "-").split(","):
        match = re.fullmatch(rf"\s*({NUMBER})\s*:\s*({NUMBER})\s*", part)
        if not match:
            raise NetcapError(f"the box has {part[:60]!r} where a range LOW:HIGH of two numbers belongs", _FORMS)
        ranges.append((float(match[1]), float(match[2])))
    if len(ranges) not in (1, size):
        raise NetcapError(f"the box has {len(ranges):,} ranges, but the input's size is {size:,}", _FORMS)
    lower, upper = np.broadcast_to(ranges, (1, size, 2)).transpose(2, 0, 1)
    return lower, upper


def _named(value: Any) -> InMemory:
    if isinstance(value, tuple | list) and len(value) == 2:
        return InMemory({"lower": value[0], "upper": value[1]})
    if not isinstance(value, dict):
        raise NetcapError(f"box must be text, a path or a pair of arrays, not this {type(value).__name__}", _ARRAYS)
    return InMemory(value)


def _from_arrays(source: str | InMemory, shape: Shape) -> tuple[Array, Array]:
    try:
        arrays, names = read_arrays(source, ("lower", "upper"))
    except NetcapError as error:
        raise NetcapError(error.cause, _ARRAYS) from None
    size = math.prod(shape)

    def limits(name: str) -> Array:
        if name not in arrays:
            raise NetcapError(f"the box has no array {name!r}, only: {listed(names) or 'none'}", _ARRAYS)
        values = arrays[name]
        if values.dtype.kind not in "fiu":
            raise NetcapError(f"the box's {name} holds {values.dtype}, not real numbers", _ARRAYS)
        # Axes of size 1, such as the batch, do not change the order of the entries.
        if values.ndim and values.squeeze().shape not in (tuple(each for each in shape if each > 1), (size,)):
            cause = f"the box's {name} has the shape {list(values.shape)}, but the input has {list(shape)}"
            raise NetcapError(cause, f"Give one number for each entry, in that shape or as {size:,} in a row.")
        return np.broadcast_to(values.astype(np.float64).ravel(), (1, size))

    return limits("lower"), limits("upper")


def _checked(lower: Array, upper: Array, entry: str, ignores_outputs: bool = False) -> InputBoxes:
    """`entry` is the pattern of an entry's name."""
    faults = {
        "has no finite lower limit": ~np.isfinite(lower),
        "has no finite upper limit": ~np.isfinite(upper),
        "has a lower limit above its upper one": lower > upper,
    }
    for fault, where in faults.items():
        if where.any():
            box, index = np.argwhere(where)[0]
            place = f"box {box + 1} of {len(lower)}" if len(lower) > 1 else "the box"
            cause = f"in {place}, {entry.format(index)} {fault}: {lower[box, index]} to {upper[box, index]}"
            raise NetcapError(cause, "Give every entry two finite limits. They may be equal.")
    # In one order and without -0, so that the same boxes give the same results.
    rows = sorted({row.astype("<f8").tobytes() for row in np.hstack([lower, upper]) + 0.0})
    lower, upper = np.split(np.array([np.frombuffer(row, "<f8") for row in rows]), 2, axis=1)
    return InputBoxes(lower, upper, ignores_outputs)
