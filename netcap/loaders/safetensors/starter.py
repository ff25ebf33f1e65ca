"""Writes an architecture file with what a checkpoint's tensors decide, and "?" for the rest."""

from __future__ import annotations

import json
import textwrap
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from netcap.errors import ARCH_NONE, NetcapError
from netcap.loaders.safetensors import families, modules
from netcap.loaders.safetensors.advice import EXPORT_LINES, refuse_adapter, why_no_export_helps
from netcap.loaders.safetensors.architecture import UNDECIDED, Step
from netcap.loaders.safetensors.file import open_checkpoint
from netcap.loaders.safetensors.names import Store
from netcap.loaders.safetensors.stack import Placement, only_order, place_norm
from netcap.loaders.unreadable import Unreadable
from netcap.options import Options

_EXPORT = f"Export the graph once, and give it with --arch graph.onnx:\n{EXPORT_LINES}"
_EXPORT_COMMENT = f"""\
# From PyTorch you need no such file, and cannot forget a skip.
{textwrap.indent(_EXPORT, "# ")}
#"""
_HEADER = """\
# A starter architecture. Hold it against the model's forward pass, replace
# each "?", and give it to netcap with --arch FILE.
#
# A step { op = "?" } stands for whatever lies between two layers. Replace it
# with one or more of these, or delete it:
#   { op = "relu" }, or gelu, silu, tanh, leaky_relu with a slope, and others
#   { op = "max_pool", kernel = 2 }, or avg_pool; both take stride and padding
#   { op = "global_avg_pool" }
#   { op = "add", inputs = ["a", "b"] }, or concat, of steps with name = "a"
# Dropout needs no step. PyTorch's defaults are stride = 1 and padding = 0."""


@np.errstate(all="ignore")
def starter(path: Path, options: Options) -> str:
    checkpoint = open_checkpoint(path)
    checkpoint.require_whole()
    store = Store(checkpoint.tensors, options.prefix, options.ignore)
    with suppress(NetcapError):
        if known := families.from_config(checkpoint.read_config(), store):
            return _toml(["# The graph that config.json describes."], list(known.input_shape or ()), list(known.steps))

    refuse_adapter(checkpoint, store)
    why_not = why_no_export_helps(checkpoint, store, is_whole=not options.prefix)
    shapes = {module: modules.weight_shape(store, module) for module in modules.module_names(store)}
    norms = [module for module in shapes if modules.is_batch_norm(store, module)]
    shapes = {module: shape for module, shape in shapes.items() if len(shape) >= 2 and module not in norms}
    if not shapes:
        raise Unreadable(
            "no tensor is named like the weight of a dense or convolutional layer",
            f"{why_not or _EXPORT}\n`netcap tensors` lists what the checkpoint holds.",
        )
    convolutions, dense = ({m: s[:2] for m, s in shapes.items() if (len(s) > 2) == wanted} for wanted in (True, False))
    warning = why_not and textwrap.fill(f"{why_not} {ARCH_NONE}", 78, initial_indent="# ", subsequent_indent="# ")
    comments = [f"{warning}\n#" if warning else _EXPORT_COMMENT, _HEADER]
    if advice := families.advice_on_names(checkpoint, store):
        comments.insert(0, textwrap.fill(advice, 78, initial_indent="# ", subsequent_indent="# ") + "\n#")
    layers = _ordered(convolutions, comments) + _ordered(dense, comments)
    steps = _steps(store, layers, _norms_after(store, norms, layers))
    if unused := store.unused():
        comments.append("# No step uses these tensors yet. Add steps, or list them in ignore = [...]:")
        comments += [f"#   {json.dumps(name)}" for name in unused]
    first = shapes[layers[0]]
    return _toml(comments, [1, first[1], *[UNDECIDED] * len(first[2:])], steps)


def _ordered(shapes: dict[str, tuple[int, ...]], comments: list[str]) -> list[str]:
    try:
        return only_order({module: (shape[0], shape[1]) for module, shape in shapes.items()})
    except NetcapError:
        comments.append("# The shapes do not decide the order of the layers: it follows their names. Check it.")
        return list(shapes)


def _norms_after(store: Store, norms: list[str], layers: list[str]) -> dict[str | None, list[str]]:
    after: dict[str | None, list[str]] = defaultdict(list)
    for norm in norms:
        try:
            placement = place_norm(store, norm, layers)
        except NetcapError:
            placement = Placement(layers[-1])
        modules.batch_norm(store, norm)
        after[placement.after].append(norm)
    return after


def _steps(store: Store, layers: list[str], norms_after: dict[str | None, list[str]]) -> list[Step]:
    steps: list[Step] = [{"op": "batch_norm", "weights": norm} for norm in norms_after[None]]
    previous: tuple[int, ...] = ()
    for layer in layers:
        weighted = modules.weighted(store, layer)
        shape = weighted.weight.shape
        if len(shape) > 2:
            groups: Step = {"groups": UNDECIDED} if previous and previous[0] != shape[1] else {}
            # Only Keras's depthwise kernel has more biases than outputs on its last axis.
            if weighted.bias and weighted.bias.size == shape[0] * shape[1] > shape[0]:
                groups, shape = {"groups": shape[1]}, modules.depthwise(weighted.weight).shape
            steps.append({"op": "conv", "weights": layer, "stride": UNDECIDED, "padding": UNDECIDED} | groups)
        else:
            if len(previous) > 2:
                steps.append({"op": "flatten"})
            steps.append({"op": "linear", "weights": layer})
        for norm in norms_after[layer]:
            steps += [{"op": UNDECIDED}, {"op": "batch_norm", "weights": norm}]
        if layer != layers[-1]:
            steps.append({"op": UNDECIDED})
        previous = shape
    return steps


def _value(value: Any) -> str:
    # JSON's strings, numbers and lists are TOML too, once DEL is escaped.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _toml(comments: list[str], input_shape: list[Any], steps: list[Step]) -> str:
    lines = ["  { " + ", ".join(f"{key} = {_value(value)}" for key, value in step.items()) + " }," for step in steps]
    return "\n".join([*comments, "", f"input_shape = {_value(input_shape)}", "layers = [", *lines, "]"])
