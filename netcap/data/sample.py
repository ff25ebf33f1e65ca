"""Fits a user's examples to a model, and says what does not fit."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from netcap.data.archive import SAVE, DataSource, label_of, read_arrays
from netcap.errors import NetcapError, concerning, listed
from netcap.graph.columns import Imputer, OneHot
from netcap.graph.nodes import Graph, Node, downstream
from netcap.options import Shape
from netcap.weights.tensors import BLOCK_ENTRIES, Array

_NUMBERS, _STRINGS = "biuf", "US"
# What takes the place of y where the model has an input of that name.
_OTHER_Y = "labels"


@dataclass(frozen=True)
class InputForm:
    """What the examples for one input must look like."""

    name: str
    # The shapes that one example may have, the likeliest first. None stands for a free axis, or for any shape.
    shapes: Sequence[Sequence[int | None]] | None
    dtype: str = "float32"
    may_hold_nan: bool = False
    # For an input of strings: those that netcap's own pass knows.
    categories: Sequence[str] | None = None
    # For the indices of a lookup: the size of its table.
    table_rows: int | None = None


@dataclass(frozen=True)
class Sample:
    """Examples in the shapes that a model takes, with their labels or scores."""

    # By the input's name: the examples on the first axis, each in the shape that the model takes.
    given: Mapping[str, Array]
    # The same for netcap's own pass, which gets a string as its position among the categories.
    inputs: Sequence[Array]
    # The array y: classes, or the numbers that a regression should give.
    targets: Array | None
    # What the user's own framework computed.
    scores: Array | None
    # Equal for the same examples and labels, however they are stored.
    identity: str
    # The file, for messages.
    label: str
    # The examples were saved without a batch axis, so netcap put one in front of each.
    batch_axis_was_added: bool
    is_probes: bool = False

    def __len__(self) -> int:
        return len(self.inputs[0])


def input_forms(graph: Graph) -> list[InputForm]:
    # An imputer fills in NaN, and the pass finds any that is left.
    imputes = any(isinstance(node.operation, Imputer) for node in graph.nodes)
    return [
        InputForm(port.name, [port.node.shape], port.dtype, imputes, port.categories, _table_rows(graph, port.node))
        for port in graph.input_ports
        if port.node
    ]


def _table_rows(graph: Graph, source: Node) -> int | None:
    """The size of the smallest table that an input is looked up in."""
    reached = downstream(graph.nodes, source) if graph.encodings else ()
    return min((len(node.operation.categories) for node in reached if isinstance(node.operation, OneHot)), default=None)


def sample_of(probes: Mapping[str, Array], forms: Sequence[InputForm], identity: str) -> Sample:
    """Generated examples, which have the model's own shapes."""
    given = {form.name: _checked(form.name, probes[form.name], form) for form in forms}
    return Sample(given, list(given.values()), None, None, identity, "the probes", False, is_probes=True)


def read_sample(source: DataSource, forms: Sequence[InputForm], classes: bool, may_lack_targets: bool) -> Sample:
    """The examples, with y, scores or both. If y holds `classes`, -1 and 1 have the identity of 0 and 1."""
    with concerning(label_of(source)):
        names = [form.name for form in forms]
        y_name = _OTHER_Y if "y" in names and len(names) > 1 else "y"
        arrays, stored = read_arrays(source, ["x", y_name, "scores", *names])
        saved = _saved_inputs(arrays, stored, forms)
        given = _fitted_inputs(saved, forms)
        examples = len(given[forms[0].name])
        others = {name: array for name, array in arrays.items() if name not in saved}
        y = _targets(others[y_name], examples) if y_name in others else None
        if y is None and "scores" not in others and not may_lack_targets:
            raise _no_targets(saved, stored)
        scores = _scores(others["scores"], examples) if "scores" in others else None
        inputs = _numbers(given, forms)
    identified = y if y is None or not classes else without_signs(y)
    identity = _identity([*(saved[name] for name in sorted(saved)), identified])
    added = any(fitted.ndim > x.ndim for fitted, x in zip(given.values(), saved.values(), strict=True))
    return Sample(given, inputs, y, scores, identity, label_of(source), added)


def read_inputs(source: DataSource, graph: Graph) -> list[Array]:
    """The examples alone, for each input of the graph."""
    forms = input_forms(graph)
    with concerning(label_of(source)):
        arrays, stored = read_arrays(source, ["x", *(form.name for form in forms)])
        return _numbers(_fitted_inputs(_saved_inputs(arrays, stored, forms), forms), forms)


def holds_real_targets(source: DataSource) -> bool:
    """Whether y holds floats that are not all whole numbers. A fault in the data is left to `read_sample`."""
    for name in (_OTHER_Y, "y"):
        with suppress(NetcapError, OSError, KeyError):
            y = read_arrays(source, [name])[0][name]
            if y.dtype.kind in _NUMBERS:
                return y.dtype.kind == "f" and bool((np.isfinite(y) & (y != np.round(y))).any())
    return False


def without_signs(y: Array) -> Array:
    """Labels -1 and 1 as 0 and 1."""
    return (y + 1) / 2 if y.dtype.kind != "b" and (np.abs(y) == 1).all() else y


def _no_targets(saved: Mapping[str, Array], stored: Sequence[str]) -> NetcapError:
    if "y" in saved:
        cause = f"y is an input of this model, so the labels need the name `labels`, but it holds {listed(stored)}"
        return NetcapError(cause, "Save it with numpy.savez(path, labels=labels, **inputs).")
    return NetcapError(
        f"it needs the arrays {listed(saved)} and y, but holds {listed(stored)}",
        f"{SAVE} Without labels, data serves only to compare a model with a reference.",
    )


def _saved_inputs(arrays: Mapping[str, Array], stored: Sequence[str], forms: Sequence[InputForm]) -> dict[str, Array]:
    """By their names in the file. A model's only input may be called x."""
    names = [form.name for form in forms]
    if len(names) == 1 and ("x" in arrays or names[0] not in arrays):
        names = ["x"]
    if not set(names) <= arrays.keys():
        several = "Save one array under the name of each input: numpy.savez(path, y=labels, **inputs)."
        raise NetcapError(
            f"it needs the arrays {listed(names, 24)} and y, but holds {listed(stored, 24) or 'nothing'}",
            several if len(names) > 1 else SAVE,
        )
    return {name: arrays[name] for name in names}


def _fitted_inputs(saved: Mapping[str, Array], forms: Sequence[InputForm]) -> dict[str, Array]:
    given = {form.name: _fitted(name, x, form) for (name, x), form in zip(saved.items(), forms, strict=True)}
    if len(set(map(len, given.values()))) > 1:
        counts = listed(f"{name} has {len(x)}" for name, x in saved.items())
        raise NetcapError(f"the inputs have different numbers of examples: {counts}", "Save the same rows of each.")
    return given


def _fitted(name: str, x: Array, form: InputForm) -> Array:
    if x.ndim == 0 or x.size == 0:
        raise NetcapError("the sample is empty", "Give the examples that the network was trained on.")
    return _checked(name, x.reshape(len(x), *_example_shape(name, x.shape, form)), form)


def _checked(name: str, x: Array, form: InputForm) -> Array:
    if form.categories is not None:
        if x.dtype.kind not in _STRINGS:
            raise NetcapError(f"{name} holds {x.dtype.name}, and the model takes strings", f"Save {name}.astype(str).")
        return _texts(x)
    _require_numbers(name, x)
    if not np.isfinite([x.min(), x.max()]).all() and (
        not form.may_hold_nan or any(np.isinf(block).any() for block in _blocks(x))
    ):
        raise NetcapError(f"{name} holds NaN or infinite values", "Correct them as you did for training.")
    if form.dtype.startswith(("int", "uint", "bool")) and not np.can_cast(x.dtype, form.dtype):
        with np.errstate(all="ignore"):
            if any((block.astype(form.dtype) != block).any() for block in _blocks(x)):
                raise NetcapError(
                    f"{name} holds values that the model's input of type {form.dtype} cannot take",
                    "Save the examples as the model gets them, before any scaling that it does itself.",
                )
    return x


def _example_shape(name: str, saved: Shape, form: InputForm) -> Shape:
    """The first of the form's shapes that the examples fit, if need be with axes of length 1 added or left out."""
    if form.shapes is None:
        return (1, *saved[1:])
    for sizes in (list(saved[1:]), without_ones(saved[1:])):
        for axes in form.shapes:
            longer = [axis for axis in axes if axis != 1]
            if len(longer) == len(sizes) and all(a in (None, size) for a, size in zip(longer, sizes, strict=True)):
                remaining = iter(sizes)
                return tuple(1 if axis == 1 else next(remaining) for axis in axes)
    axes = form.shapes[0]
    wanted = ", ".join(["m", *(str(axis or "any") for axis in (axes[1:] if axes and axes[0] == 1 else axes))])
    raise NetcapError(
        f"{name} has the shape {list(saved)}, which does not fit the model's input", f"Save {name} as [{wanted}]."
    )


def _numbers(given: Mapping[str, Array], forms: Sequence[InputForm]) -> list[Array]:
    return [
        given[form.name] if form.categories is None else _positions(given[form.name], form.categories) for form in forms
    ]


def _positions(x: Array, categories: Sequence[str]) -> Array:
    position = {category: i for i, category in enumerate(categories)}
    distinct, inverse = np.unique(x, return_inverse=True)
    return np.array([position.get(text, -1) for text in distinct.tolist()])[inverse].reshape(x.shape)


def _texts(x: Array) -> Array:
    return np.char.decode(x, "utf-8", "replace") if x.dtype.kind == "S" else x


def _require_numbers(name: str, array: Array) -> None:
    if array.dtype.kind not in _NUMBERS:
        raise NetcapError(f"{name} holds {array.dtype.name}, not real numbers", SAVE)


def without_ones(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _scores(scores: Array, examples: int) -> Array:
    _require_numbers("scores", scores)
    if scores.shape[:1] != (examples,):
        raise NetcapError(
            f"scores has the shape {list(scores.shape)}, which does not fit the {examples} examples",
            "Save the model's outputs for exactly these examples.",
        )
    return scores.reshape(examples, -1)


def _targets(y: Array, examples: int) -> Array:
    if y.dtype.kind in _STRINGS:
        raise NetcapError("y holds strings, not real numbers", "Save the position of each label among the classes.")
    _require_numbers("y", y)
    if y.size == 0 or (examples > 1 and without_ones(y.shape)[:1] != [examples]):
        raise NetcapError(
            f"y has the shape {list(y.shape)}, which does not fit the {examples} examples in x",
            "Give one label or target for each example.",
        )
    if not np.isfinite(y).all():
        raise NetcapError("the labels y hold NaN or infinite values", "Give every example its class or its target.")
    return y.reshape(examples, *without_ones(y.shape)[examples > 1 :])


def _blocks(array: Array) -> Iterator[Array]:
    """A few examples at a time, since a mapped array may not fit into memory."""
    step = max(1, BLOCK_ENTRIES * len(array) // array.size)
    return (array[first : first + step] for first in range(0, len(array), step))


def _identity(arrays: Iterable[Array | None]) -> str:
    """A digest of the arrays' values. Baselines store it, so it must never change."""
    digest = hashlib.sha256()
    for array in (array for array in arrays if array is not None):
        digest.update(f"{len(array)},{array.size};".encode())
        for block in _blocks(array):
            if array.dtype.kind in _STRINGS:
                digest.update("".join(f"{text!a}" for text in _texts(block).ravel().tolist()).encode())
            else:
                # Adding 0 makes -0 and 0 one value.
                digest.update(np.add(block, 0.0, dtype="<f8", order="C").data)
    return f"sha256:{digest.hexdigest()}"
