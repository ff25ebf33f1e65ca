"""The options of an analysis, checked once for the command line, budget files and Python alike."""

from __future__ import annotations

import math
import os
import re
import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, TypedDict

from netcap.errors import NetcapError, suggestion

Shape = tuple[int, ...]
# With this value of --arch, no graph is read.
NO_GRAPH = "none"
Targets = Literal["classes", "numbers"]
ShapeOption = str | Sequence[int] | Sequence[str] | Mapping[str, str | Sequence[int]]


class SelectionKeywords(TypedDict, total=False):
    """The keywords that choose among the stored tensors."""

    prefix: str | None
    ignore: str | Sequence[str] | None


class ModelKeywords(SelectionKeywords, total=False):
    """The keywords of every Python function that reads a graph, besides p and q."""

    input_shape: ShapeOption | None
    arch: str | os.PathLike[str] | None
    output: str | Sequence[str] | None
    samples: int | None
    input_bound: float | None
    input_norm: float | None


class AnalysisKeywords(ModelKeywords, total=False):
    """The keywords of `analyze`, `compare` and `check`."""

    measure: str | Sequence[str] | None
    data: str | os.PathLike[str] | tuple[Any, Any] | None
    init: Any
    box: str | os.PathLike[str] | tuple[Any, Any] | None
    max_boxes: int | None


@dataclass(frozen=True, eq=False)
class InMemory:
    """A model or data that was given as an object. It is compared by identity, because arrays have no plain ==."""

    value: Any


@dataclass(frozen=True)
class Options:
    p: float = 1.0
    q: float = math.inf
    # The key "" stands for a model's only input.
    input_shapes: Mapping[str, Shape] = field(default_factory=dict)
    arch: str | None = None
    prefix: str | None = None
    ignore: tuple[str, ...] = ()
    samples: int | None = None
    input_bound: float | None = None
    input_norm: float | None = None
    # The tensors or steps to measure up to, in place of the model's own outputs.
    outputs: tuple[str, ...] = ()
    # Those that were asked for beyond the usual ones.
    measures: tuple[str, ...] = ()
    data: str | InMemory | None = None
    init: str | InMemory | None = None
    # The range of each input entry, as --box gives it: typed, a path or a pair of arrays.
    box: str | InMemory | None = None
    max_boxes: int | None = None
    # What y holds, where no measure's name says it. `with_targets_settled` finds that in the data.
    targets: Targets = "classes"
    # What a budget will compare. Without a graph, a report has the sketches of both anyway.
    compares_tensors: bool = False
    compares_outputs: bool = False
    # Other models are held against this one, so it is taken whole if nothing lies under the prefix.
    is_reference: bool = False

    @property
    def has_graph(self) -> bool:
        return self.arch != NO_GRAPH

    @property
    def sketches_tensors(self) -> bool:
        return self.compares_tensors or not self.has_graph

    @property
    def sketches_outputs(self) -> bool:
        return self.data is not None and (self.compares_outputs or not self.has_graph)

    @property
    def largest_input(self) -> float:
        """B: inputs lie in [-B, B]."""
        return self.input_bound or self.input_norm or 1.0

    def has(self, option: str) -> bool:
        """Whether "data", "init" or "box" was given."""
        return {"data": self.data, "init": self.init, "box": self.box}[option] is not None

    @classmethod
    def parse(
        cls,
        *,
        p: Any = None,
        q: Any = None,
        input_shape: Any = None,
        arch: Any = None,
        prefix: Any = None,
        ignore: Any = None,
        samples: Any = None,
        input_bound: Any = None,
        input_norm: Any = None,
        output: Any = None,
        measure: Any = None,
        data: Any = None,
        init: Any = None,
        box: Any = None,
        max_boxes: Any = None,
    ) -> Options:
        return cls(
            p=1.0 if p is None else _exponent("p", p),
            q=math.inf if q is None else _exponent("q", q),
            input_shapes={} if input_shape is None else _input_shapes(input_shape),
            arch=None if arch is None else _architecture(arch),
            prefix=None if prefix is None else _text("prefix", prefix),
            ignore=() if ignore is None else texts("ignore", ignore),
            samples=None if samples is None else _count("samples", samples),
            input_bound=None if input_bound is None else positive("the input bound", input_bound),
            input_norm=None if input_norm is None else positive("the input norm", input_norm),
            outputs=() if output is None else texts("output", output),
            measures=() if measure is None else texts("measure", measure),
            data=None if data is None else _path_or_object("data", data),
            init=None if init is None else _path_or_object("init", init),
            box=None if box is None else _path_or_object("box", box),
            max_boxes=None if max_boxes is None else _count("max_boxes", max_boxes),
        )


def is_ignored(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def plain_prefix(prefix: object) -> str:
    return str(prefix or "").replace("/", ".").strip(".")


def parse_keywords(known: type, keywords: Mapping[str, Any], **own: Any) -> Options:
    """The options of a Python function: its `own` arguments, and `keywords` that the TypedDict `known` must list."""
    if unknown := [name for name in keywords if name not in known.__annotations__]:
        raise NetcapError(f"unknown keyword {unknown[0]!r}", suggestion(unknown[0], known.__annotations__))
    return Options.parse(**keywords, **own)


def _path_or_object(name: str, value: Any) -> str | InMemory:
    if isinstance(value, str | os.PathLike):
        return _text(name, value)
    return value if isinstance(value, InMemory) else InMemory(value)


def _architecture(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise NetcapError(
            f"arch must be a path or a name, not a value of the type {type(value).__name__}",
            'Save the architecture as a TOML or ONNX file and give its path, or give a name like "resnet18".',
        )
    return _text("arch", value)


def _number(value: Any) -> float:
    """NaN, which fails every comparison, for anything that is not a number."""
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _exponent(name: str, value: Any) -> float:
    if not _number(value) >= 1:
        raise NetcapError(f"{name} must be at least 1, not {value}", f"Give {name} as a number like 1 or 2, or inf.")
    return _number(value)


def positive(name: str, value: Any) -> float:
    if not 0 < _number(value) < math.inf:
        raise NetcapError(f"{name} must be a positive, finite number, not {value}", "Give a number like 1 or 2.5.")
    return _number(value)


def _count(name: str, value: Any) -> int:
    count = _number(value)
    if not (count >= 1 and count.is_integer()):
        raise NetcapError(f"{name} must be a whole number of at least 1, not {value}", "Give one like 50000.")
    return int(count)


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        remedy = "Give a name or a path." if isinstance(value, Collection) else "Put it in quotes."
        raise NetcapError(f"{name} must be text, not {reprlib.repr(value)}", remedy)
    return str(value)


def path_of(name: str, value: Any) -> Path:
    return Path(_text(name, value))


def texts(name: str, value: Any) -> tuple[str, ...]:
    """Reads an option that takes one text or a list of them."""
    return tuple(_text(name, item) for item in (value if isinstance(value, list | tuple) else [value]))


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


def _input_shapes(value: Any) -> dict[str, Shape]:
    if isinstance(value, Mapping):
        return {str(name): parse_shape(shape) for name, shape in value.items()}
    entries = [value] if isinstance(value, str) else value
    if not isinstance(entries, list | tuple) or not all(isinstance(entry, str) for entry in entries):
        return {"": parse_shape(value)}
    shapes = {name: parse_shape(sizes) for name, _, sizes in (entry.rpartition("=") for entry in entries)}
    if len(shapes) < len(entries):
        raise NetcapError("an input's shape is given twice", "For several inputs, write each as NAME=1,3,224,224.")
    return shapes
