"""Checks the value of an option, as it was typed, written in a budget or given in Python."""

from __future__ import annotations

import math
import os
import re
import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from netcap.errors import NetcapError

Shape = tuple[int, ...]
ShapeOption = str | Sequence[int] | Sequence[str] | Mapping[str, str | Sequence[int]]


@dataclass(frozen=True, eq=False)
class InMemory:
    """A model or data that was given as an object. It is compared by identity, because arrays have no plain ==."""

    value: Any


def path_or_object(name: str, value: Any) -> str | InMemory:
    if isinstance(value, str | os.PathLike):
        return text(name, value)
    return value if isinstance(value, InMemory) else InMemory(value)


def architecture(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise NetcapError(
            f"arch must be a path or a name, not a value of the type {type(value).__name__}",
            'Save the architecture as a TOML or ONNX file and give its path, or give a name like "resnet18".',
        )
    return text(name, value)


def _number(value: Any) -> float:
    """NaN, which fails every comparison, for anything that is not a number."""
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def exponent(name: str, value: Any) -> float:
    if not _number(value) >= 1:
        raise NetcapError(f"{name} must be at least 1, not {value}", f"Give {name} as a number like 1 or 2, or inf.")
    return _number(value)


def positive(name: str, value: Any) -> float:
    if not 0 < _number(value) < math.inf:
        raise NetcapError(
            f"{name.replace('input_', 'the input ')} must be a positive, finite number, not {value}",
            "Give a number like 1 or 2.5.",
        )
    return _number(value)


def share(name: str, value: Any) -> float:
    if not 0 < _number(value) < 1:
        raise NetcapError(f"{name} must lie between 0 and 1, not {value}", "Give a share like 0.1.")
    return _number(value)


def runtime(name: str, value: Any) -> str:
    if value not in ("onnxruntime", "netcap"):
        raise NetcapError(f"{name} must be onnxruntime or netcap, not {reprlib.repr(value)}", "Give one of those.")
    return str(value)


def count(name: str, value: Any) -> int:
    number = _number(value)
    if not (number >= 1 and number.is_integer()):
        raise NetcapError(f"{name} must be a whole number of at least 1, not {value}", "Give one like 50000.")
    return int(number)


def text(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        remedy = "Give a name or a path." if isinstance(value, Collection) else "Put it in quotes."
        raise NetcapError(f"{name} must be text, not {reprlib.repr(value)}", remedy)
    return str(value)


def path_of(name: str, value: Any) -> Path:
    return Path(text(name, value))


def texts(name: str, value: Any) -> tuple[str, ...]:
    """Reads an option that takes one text or a list of them."""
    return tuple(text(name, item) for item in (value if isinstance(value, list | tuple) else [value]))


def parse_shape(value: Any) -> Shape:
    if isinstance(value, str):
        sizes = re.split(r"\s*[,x]\s*", value.strip(" ()[],"))
    else:
        sizes = [str(size) for size in value] if isinstance(value, Iterable) else []
    if not sizes or not all(re.fullmatch(r"0*[1-9][0-9]{0,17}", size) for size in sizes):
        raise NetcapError(
            f"the input shape {value!r} is not a list of positive whole numbers",
            "Write it with the batch axis first, like 1,3,224,224.",
        )
    return tuple(int(size) for size in sizes)


def input_shapes(name: str, value: Any) -> dict[str, Shape]:
    if isinstance(value, Mapping):
        return {str(name): parse_shape(shape) for name, shape in value.items()}
    entries = [value] if isinstance(value, str) else value
    if not isinstance(entries, list | tuple) or not all(isinstance(entry, str) for entry in entries):
        return {"": parse_shape(value)}
    shapes = {name: parse_shape(sizes) for name, _, sizes in (entry.rpartition("=") for entry in entries)}
    if len(shapes) < len(entries):
        raise NetcapError("an input's shape is given twice", "For several inputs, write each as NAME=1,3,224,224.")
    return shapes
