"""Fits a user's examples to a model, and says what does not fit."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netcap.data.archive import SAVE, DataSource, label_of, read_arrays
from netcap.errors import NetcapError, concerning, listed
from netcap.graph.nodes import Graph, Model, Port
from netcap.graph.on_data import DataOperation
from netcap.options import Shape
from netcap.weights.tensors import BLOCK_ENTRIES, Array

_NUMBERS, _STRINGS = "biuf", "US"


@dataclass(frozen=True)
class Sample:
    # For each input of the graph, numbers with the examples on the first axis.
    inputs: Sequence[Array]
    # Class indices. For one output, 0 is the negative class. If they are given, the scores decide the predictions.
    labels: Array | None
    # What the user's own framework computed.
    scores: Array | None
    # Equal for the same examples and labels, however they are stored.
    identity: str

    def __len__(self) -> int:
        return len(self.inputs[0])


def read_sample(source: DataSource, model: Model) -> Sample:
    """Examples with labels, scores or both."""
    classes = _score_count(model.graph)
    with concerning(label_of(source)):
        arrays, stored = read_arrays(source, ["x", "y", "scores", *(port.name for port in _fed(model.graph))])
        given = _given_inputs(arrays, stored, model.graph)
        inputs = _fitted_inputs(given, model.graph)
        others = {name: array for name, array in arrays.items() if name not in given}
        if not others.keys() & {"y", "scores"}:
            raise NetcapError(f"it needs the arrays {listed(given)} and y, but holds {listed(stored)}", SAVE)
        scores = _scores(others["scores"], len(inputs[0])) if "scores" in others else None
    if "y" in others and model.prediction_fault:
        raise model.prediction_fault
    with concerning(label_of(source)):
        labels = _labels(others["y"], len(inputs[0]), classes) if "y" in others else None
    return Sample(inputs, labels, scores, _identity([*(given[name] for name in sorted(given)), labels]))


def read_inputs(source: DataSource, graph: Graph) -> list[Array]:
    """The examples alone, for each input of the graph."""
    with concerning(label_of(source)):
        arrays, stored = read_arrays(source, ["x", *(port.name for port in _fed(graph))])
        return _fitted_inputs(_given_inputs(arrays, stored, graph), graph)


def _fed(graph: Graph) -> list[Port]:
    return [port for port in graph.input_ports if port.node]


def _score_count(graph: Graph) -> int:
    if len(graph.outputs) > 1:
        names = [port.name for port in graph.output_ports]
        raise NetcapError(
            f"a result on data needs one tensor of scores, and the model has several: {listed(map(repr, names))}",
            f"Pick the scores, as in --output {names[0]}.",
        )
    return graph.outputs[0].size


def _given_inputs(arrays: Mapping[str, Array], stored: Sequence[str], graph: Graph) -> dict[str, Array]:
    names = [port.name for port in _fed(graph)]
    if len(names) == 1 and ("x" in arrays or names[0] not in arrays):
        names = ["x"]
    if not set(names) <= arrays.keys():
        several = "Save one array under the name of each input: numpy.savez(path, y=labels, **inputs)."
        raise NetcapError(
            f"it needs the arrays {listed(names, 24)} and y, but holds {listed(stored, 24) or 'nothing'}",
            several if len(names) > 1 else SAVE,
        )
    return {name: arrays[name] for name in names}


def _fitted_inputs(given: Mapping[str, Array], graph: Graph) -> list[Array]:
    # An imputer fills in NaN, and the pass finds any that is left.
    may_hold_nan = any(isinstance(node.operation, DataOperation) and not node.operation.rounds for node in graph.nodes)
    inputs = [_fitted(name, x, port, may_hold_nan) for (name, x), port in zip(given.items(), _fed(graph), strict=True)]
    if len(set(map(len, inputs))) > 1:
        counts = listed(f"{name} has {len(x)}" for name, x in given.items())
        raise NetcapError(f"the inputs have different numbers of examples: {counts}", "Save the same rows of each.")
    return inputs


def _fitted(name: str, x: Array, port: Port, may_hold_nan: bool) -> Array:
    assert port.node
    example = port.node.shape
    if x.ndim == 0 or len(x) == 0:
        raise NetcapError("the sample is empty", "Give the examples that the network was trained on.")
    if _without_ones(x.shape[1:]) != _without_ones(example):
        wanted = ", ".join(["m", *map(str, example[1:] if example[:1] == (1,) else example)])
        raise NetcapError(
            f"{name} has the shape {list(x.shape)}, which does not fit the model's input", f"Save {name} as [{wanted}]."
        )
    if port.categories is not None:
        return _positions(name, x, port.categories)
    _require_numbers(name, x)
    if not np.isfinite([x.min(), x.max()]).all() and (not may_hold_nan or np.isinf(x).any()):
        raise NetcapError(f"{name} holds NaN or infinite values", "Correct them as you did for training.")
    if port.dtype.startswith(("int", "uint", "bool")) and not np.can_cast(x.dtype, port.dtype):
        with np.errstate(all="ignore"):
            if (x.astype(port.dtype) != x).any():
                raise NetcapError(
                    f"{name} holds values that the model's input of type {port.dtype} cannot take",
                    "Save the examples as the model gets them, before any scaling that it does itself.",
                )
    return x


def _positions(name: str, x: Array, categories: Sequence[str]) -> Array:
    if x.dtype.kind not in _STRINGS:
        raise NetcapError(f"{name} holds {x.dtype.name}, and the model takes strings", f"Save {name}.astype(str).")
    position = {category: i for i, category in enumerate(categories)}
    distinct, inverse = np.unique(_texts(x), return_inverse=True)
    return np.array([position.get(text, -1) for text in distinct.tolist()])[inverse].reshape(x.shape)


def _texts(x: Array) -> Array:
    return np.char.decode(x, "utf-8", "replace") if x.dtype.kind == "S" else x


def _require_numbers(name: str, array: Array) -> None:
    if array.dtype.kind not in _NUMBERS:
        raise NetcapError(f"{name} holds {array.dtype.name}, not real numbers", SAVE)


def _without_ones(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _scores(scores: Array, examples: int) -> Array:
    _require_numbers("scores", scores)
    if scores.shape[:1] != (examples,):
        raise NetcapError(
            f"scores has the shape {list(scores.shape)}, which does not fit the {examples} examples",
            "Save the model's outputs for exactly these examples.",
        )
    return scores.reshape(examples, -1)


def _labels(y: Array, examples: int, outputs: int) -> Array:
    if y.dtype.kind in _STRINGS:
        raise NetcapError("y holds strings, not real numbers", "Save the position of each label among the classes.")
    _require_numbers("y", y)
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


def _identity(arrays: Iterable[Array | None]) -> str:
    """Baselines store it, so it must never change."""
    digest = hashlib.sha256()
    for array in (array for array in arrays if array is not None):
        digest.update(f"{len(array)},{array.size};".encode())
        step = max(1, BLOCK_ENTRIES * len(array) // array.size)
        for first in range(0, len(array), step):
            block = array[first : first + step]
            if array.dtype.kind in _STRINGS:
                digest.update("".join(f"{text!a}" for text in _texts(block).ravel().tolist()).encode())
            else:
                # Adding 0 makes -0 and 0 one value.
                digest.update(np.add(block, 0.0, dtype="<f8", order="C").data)
    return f"sha256:{digest.hexdigest()}"
