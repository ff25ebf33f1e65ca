"""The table of options. The command line's flags, the Python keywords and a budget's keys all follow from it."""

from __future__ import annotations

import inspect
import math
import os
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, TypeVar

from netcap import values
from netcap.errors import NetcapError, suggestion
from netcap.values import InMemory as InMemory
from netcap.values import Shape as Shape

Function = TypeVar("Function", bound=Callable[..., Any])
Targets = Literal["classes", "numbers"]

# With this value of --arch, no graph is read.
NO_GRAPH = "none"
MARGIN_QUANTILE = 0.1

_MEASURING = ("analyze", "compare", "check")
_WITH_GRAPH = (*_MEASURING, "budget", "certify", "explain", "lipschitz", "rewrite")


@dataclass(frozen=True)
class Option:
    """How one option is given. Its `name` is the Python keyword and the budget's key and, with dashes, the flag."""

    name: str
    metavar: str
    help: str
    parse: Callable[[str, Any], Any]
    commands: tuple[str, ...]
    in_budgets: bool = True
    # Whether a budget's value is a path, given the budget's folder.
    is_path: Callable[[str, Path], bool] | None = None

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    @property
    def repeats(self) -> bool:
        return self.parse in (values.texts, values.input_shapes)


def _option(default: Any, *described: Any, **traits: Any) -> Any:
    return field(default_factory=lambda: default, metadata={"option": Option(*described, **traits)})


@dataclass(frozen=True)
class Options:
    """The settings of one analysis. Each field that a user can set holds its entry of the table."""

    # fmt: off
    p: float = _option(
        1.0, "p", "P", "The norm of a unit's weights: 1 or more, or inf. Default: 1.", values.exponent,
        (*_WITH_GRAPH, "tensors"),
    )
    q: float = _option(
        math.inf, "q", "Q", "The norm across units: 1 or more, or inf. Default: inf.", values.exponent,
        (*_WITH_GRAPH, "tensors"),
    )
    # The key "" stands for a model's only input.
    input_shapes: Mapping[str, Shape] = _option(
        {}, "input_shape", "SHAPE", "Like 1,3,224,224. For several inputs, give NAME=SHAPE for each.",
        values.input_shapes, _WITH_GRAPH,
    )
    arch: str | None = _option(
        None, "arch", "ARCH",
        "A checkpoint's graph: an ONNX or TOML file, chain, or a name like resnet18. With none, analyze, compare, "
        "check and budget take any model.",
        values.architecture, _WITH_GRAPH,
        is_path=lambda value, folder: not value.isidentifier() or os.path.isfile(folder / value),
    )
    prefix: str | None = _option(
        None, "prefix", "P", "Use only the tensors under this prefix.", values.text, (*_WITH_GRAPH, "tensors", "arch")
    )
    ignore: tuple[str, ...] = _option(
        (), "ignore", "GLOB", "Leave out the tensors that match.", values.texts, (*_WITH_GRAPH, "tensors", "arch")
    )
    outputs: tuple[str, ...] = _option(
        (), "output", "NAME", "Measure up to this tensor or step.", values.texts, _WITH_GRAPH
    )
    input_bound: float | None = _option(
        None, "input_bound", "B", "Inputs lie in [-B, B]. Default: 1, or R.", values.positive, _WITH_GRAPH
    )
    input_norm: float | None = _option(
        None, "input_norm", "R", "Inputs have an r-norm of at most R, where 1/p + 1/r = 1.", values.positive,
        _WITH_GRAPH,
    )
    # A bound's value for a number of examples is never limited, and limits name their own measures.
    samples: int | None = _option(
        None, "samples", "M", "Give each bound's value for M examples.", values.count,
        (*_MEASURING, "explain", "lipschitz", "rewrite"), in_budgets=False,
    )
    measures: tuple[str, ...] = _option(
        (), "measure", "NAME", "Also compute this measure, or all.", values.texts, _MEASURING, in_budgets=False
    )
    data: str | InMemory | None = _option(
        None, "data", "FILE.npz", "Examples x and labels y. Also an .npy file, or a folder of those.",
        values.path_or_object, (*_MEASURING, "budget"), is_path=lambda value, folder: True,
    )
    runtime: str = _option(
        "onnxruntime", "runtime", "NAME", "What runs an ONNX model: onnxruntime (the default), or netcap's own pass.",
        values.runtime, (*_MEASURING, "budget", "certify"),
    )
    margin_quantile: float = _option(
        MARGIN_QUANTILE, "margin_quantile", "Q", "The share of examples that may fall below the margin. Default: 0.1.",
        values.share, _MEASURING,
    )
    init: str | InMemory | None = _option(
        None, "init", "MODEL", "The model before training, for distances from it.", values.path_or_object,
        _MEASURING, is_path=lambda value, folder: True,
    )
    box: str | InMemory | None = _option(
        None, "box", "BOX", "The inputs' range, for slopes and probes: -1:1, or -1:1,0:2,... or .npz or VNN-LIB.",
        values.path_or_object, (*_MEASURING, "lipschitz"),
        is_path=lambda value, folder: value.lower().endswith((".npz", ".vnnlib", ".vnnlib.gz")),
    )
    max_boxes: int | None = _option(
        None, "max_boxes", "N", "Bound at most N parts of that box. Default: up to 20,000.", values.count,
        (*_MEASURING, "lipschitz"),
    )

    may_change: tuple[str, ...] = _option(
        (), "may_change", "GLOB",
        "These settings may differ, and these tensors may be new or far from the reference's. With shape:GLOB, they "
        "may be missing or reshaped too.",
        values.texts, ("check",),
    )
    # fmt: on
    # What y holds, where no measure's name says it. `with_targets_settled` finds that in the data.
    targets: Targets = "classes"
    # What a budget will compare. Without a graph, a report has the sketches of both anyway.
    compares_tensors: bool = False
    compares_outputs: bool = False
    # No limit rests on the stored tensors, so they are not read.
    outputs_only: bool = False
    compares_settings: bool = False
    # The real path of the budget's baseline, which is no setting even if it lies in the model's folder.
    baseline: str | None = None
    # A budget with no limit on the graph reads it only to run a checkpoint, or only if it can be read.
    graph_use: Literal["always", "if readable", "to run"] = "always"
    # In `compare`, the first model, from which path_distance is taken.
    first: InMemory | None = None
    # Other models are held against this one, so it is taken whole if nothing lies under the prefix.
    is_reference: bool = False

    @property
    def has_graph(self) -> bool:
        return self.arch != NO_GRAPH

    @property
    def sketches_tensors(self) -> bool:
        return self.compares_tensors or not (self.has_graph or self.outputs_only)

    @property
    def sketches_outputs(self) -> bool:
        return self.compares_outputs or (self.data is not None and not self.has_graph)

    @property
    def uses_probes(self) -> bool:
        return self.compares_outputs and self.data is None

    @property
    def largest_input(self) -> float:
        """B: inputs lie in [-B, B]."""
        return self.input_bound or self.input_norm or 1.0

    def has(self, option: str) -> bool:
        """Whether "data", "init" or "box" was given."""
        return getattr(self, option) is not None

    @classmethod
    def parse(cls, **given: Any) -> Options:
        """Checks values that are given by their options' names. None stands for the default."""
        present = [name for name, value in given.items() if value is not None]
        return cls(**{_FIELD_OF[name]: OPTIONS[name].parse(name, given[name]) for name in present})


OPTIONS: dict[str, Option] = {
    each.metadata["option"].name: each.metadata["option"] for each in fields(Options) if each.metadata
}
_FIELD_OF = {each.metadata["option"].name: each.name for each in fields(Options) if each.metadata}


def options_of(command: str) -> dict[str, Option]:
    return {name: option for name, option in OPTIONS.items() if command in option.commands}


def parse_keywords(command: str, keywords: Mapping[str, Any], **own: Any) -> Options:
    """The options of a command's Python function, from its `own` arguments and its other `keywords`."""
    known = options_of(command)
    if unknown := [name for name in keywords if name not in known]:
        raise NetcapError(f"unknown keyword {unknown[0]!r}", suggestion(unknown[0], known))
    return Options.parse(**keywords, **own)


def takes_options_of(command: str) -> Callable[[Function], Function]:
    """Lists a command's options in a function's signature and docstring, in the place of its `**keywords`."""

    def listed(function: Function) -> Function:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        options = [option for name, option in options_of(command).items() if name not in signature.parameters]
        added = [inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=None) for each in options]
        lines = textwrap.indent("".join(f"{each.name}: {each.help}\n" for each in options), " " * 4)
        vars(function)["__signature__"] = signature.replace(parameters=[*own, *added])
        function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("\nReturns:", f"{lines}\nReturns:")
        return function

    return listed


def is_ignored(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def plain_prefix(prefix: object) -> str:
    return str(prefix or "").replace("/", ".").strip(".")
