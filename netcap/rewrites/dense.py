"""The small representation that all forms work on: layers of ReLU or linear units, joined by dense matrices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netcap.engine.logs import log_abs
from netcap.errors import NetcapError
from netcap.weights.tensors import Array


@dataclass(frozen=True, eq=False)
class MatrixLayer:
    relu: bool
    # From the index of each source layer, a matrix of shape (units, the source's units). An input has none.
    weights: dict[int, Array]
    bias: Array

    def __len__(self) -> int:
        return len(self.bias)

    @property
    def matrix(self) -> Array:
        """The one matrix of a layer in a chain."""
        (matrix,) = self.weights.values()
        return matrix


def whole_layer(index: int, units: int) -> Array:
    return np.stack([np.full(units, index), np.arange(units)], axis=1)


def out_of_range(dtype: np.dtype[Any]) -> NetcapError:
    return NetcapError(
        f"in this form, weights or values would leave the range of {dtype}",
        "Try another form, another --c, or a model in float64.",
    )


@dataclass(frozen=True, eq=False)
class Dense:
    # The inputs come first, and every layer after its sources.
    layers: Sequence[MatrixLayer]
    # For each distinct output tensor, a row (layer, unit) for each entry.
    outputs: Sequence[Array]
    # For each output of the model, its index in `outputs`.
    ports: Sequence[int]
    dtype: np.dtype[Any]

    @property
    def inputs(self) -> int:
        return sum(not layer.weights for layer in self.layers)

    @property
    def units(self) -> int:
        return sum(map(len, self.layers))

    def output_units(self) -> list[Array]:
        """For each layer, which of its units are outputs."""
        marks = [np.zeros(len(layer), bool) for layer in self.layers]
        for entries in self.outputs:
            for index in np.unique(entries[:, 0]):
                marks[index][entries[entries[:, 0] == index, 1]] = True
        return marks

    def chained(self, layers: Sequence[tuple[bool, Array, Array]]) -> Dense:
        """A chain with this one's input and outputs, from (relu, matrix, bias) for each level."""
        built = [MatrixLayer(relu, {i: matrix}, bias) for i, (relu, matrix, bias) in enumerate(layers)]
        outputs = [np.stack([np.full(len(entries), len(built)), entries[:, 1]], axis=1) for entries in self.outputs]
        return replace(self, layers=[self.layers[0], *built], outputs=outputs)

    def rescaled(self, log_scales: Sequence[Array]) -> Dense:
        """With each unit's value multiplied by its scale, which its outgoing weights undo."""
        floor, ceiling = log_abs(np.array([np.finfo(self.dtype).tiny, np.finfo(self.dtype).max], np.float64))
        layers = list(self.layers[: self.inputs])
        for layer, own in zip(self.layers[len(layers) :], log_scales[len(layers) :], strict=True):
            logs = {i: log_abs(matrix) + own[:, None] - log_scales[i] for i, matrix in layer.weights.items()}
            log_bias = log_abs(layer.bias) + own
            largest = np.max([matrix.max(axis=1) for matrix in logs.values()], axis=0)
            if max(largest.max(), log_bias.max()) >= ceiling or ((largest < floor) & (largest > -np.inf)).any():
                raise out_of_range(self.dtype)
            weights = {i: np.sign(layer.weights[i]) * np.exp(matrix) for i, matrix in logs.items()}
            layers.append(MatrixLayer(layer.relu, weights, np.sign(layer.bias) * np.exp(log_bias)))
        return replace(self, layers=layers)

    def cleaned(self) -> Dense:
        """Without hidden units that no path of nonzero weights joins to an input, or to an output."""
        folded, varying = self._constants_folded()
        kept = self.output_units()
        if not any((marks & varies).any() for marks, varies in zip(kept, varying, strict=True)):
            raise NetcapError("no output depends on an input", "There is nothing to rewrite in a constant function.")
        for index in reversed(range(len(folded))):
            kept[index] |= not folded[index].weights
            for source, matrix in folded[index].weights.items():
                kept[source] |= matrix[kept[index]].any(axis=0)

        renumbered = np.cumsum([marks.any() for marks in kept]) - 1
        layers = []
        for layer, marks in zip(folded, kept, strict=True):
            weights = {int(renumbered[i]): m[np.ix_(marks, kept[i])] for i, m in layer.weights.items() if kept[i].any()}
            if layer.weights and not weights:
                weights = {0: np.zeros((marks.sum(), len(folded[0])))}
            if marks.any():
                layers.append(MatrixLayer(layer.relu, weights, layer.bias[marks]))
        positions = [np.cumsum(marks) - 1 for marks in kept]
        outputs = [np.array([(renumbered[i], positions[i][unit]) for i, unit in entries]) for entries in self.outputs]
        return replace(self, layers=layers, outputs=outputs)

    def _constants_folded(self) -> tuple[list[MatrixLayer], list[Array]]:
        """The layers with constant units moved into their consumers' biases, and which units are not constant."""
        layers: list[MatrixLayer] = []
        varying: list[Array] = []
        for layer in self.layers:
            bias, weights = layer.bias.copy(), {}
            varies = np.full(len(layer), not layer.weights)
            for i, matrix in layer.weights.items():
                values = np.maximum(layers[i].bias, 0) if layers[i].relu else layers[i].bias
                bias += matrix[:, ~varying[i]] @ values[~varying[i]]
                weights[i] = matrix * varying[i]
                varies |= weights[i].any(axis=1)
            layers.append(MatrixLayer(layer.relu, weights, bias))
            varying.append(varies)
        return layers, varying
