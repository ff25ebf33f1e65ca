"""A layered ReLU network from any DAG (Neyshabur, Tomioka and Srebro, Theorem 6)."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from netcap import limits
from netcap.rewrites.dense import Dense, MatrixLayer
from netcap.weights.tensors import Array


def layered(network: Dense) -> Dense:
    layers, entries = network.layers, np.concatenate(network.outputs)
    levels: list[int] = []
    for layer in layers:
        levels.append(1 + max((levels[source] for source in layer.weights), default=-1))
    output_layers = {int(index) for index in entries[:, 0]}
    top = max(levels)
    is_top_relu = {layers[index].relu and levels[index] == top for index in output_layers}
    # The top level is all ReLU or all linear. Outputs of both kinds take one more level.
    top += len(is_top_relu) > 1

    needed_at = dict.fromkeys(output_layers, top)
    for index, layer in enumerate(layers):
        for source in layer.weights:
            needed_at[source] = max(needed_at.get(source, 0), levels[index])
    stages = [_Level(network, list(range(network.inputs)), are_inputs=True)]
    stages += [
        _Level(network, [index for index, needed in sorted(needed_at.items()) if levels[index] <= level < needed])
        for level in range(1, top)
    ]
    widths = [*(stage.width for stage in stages), len(entries)]
    limits.DENSE_WEIGHTS.check(sum(below * above for below, above in pairwise(widths)), "the layered form")

    rows = [stage.computed_from(below) for below, stage in pairwise(stages)]
    values = {index: stages[-1].value_of(index) for index in output_layers}
    rows.append(
        (np.array([values[i][0][unit] for i, unit in entries]), np.array([values[i][1][unit] for i, unit in entries]))
    )

    built = list(layers[: network.inputs])
    for level, (matrix, bias) in enumerate(rows, start=1):
        weights = {len(built) - 1: matrix} if level > 1 else {i: matrix[:, at] for i, at in stages[0].columns.items()}
        built.append(MatrixLayer(level < top or is_top_relu == {True}, weights, bias))
    ends = pairwise(accumulate(map(len, network.outputs), initial=0))
    outputs = [np.array([(len(built) - 1, unit) for unit in range(start, end)]) for start, end in ends]
    return replace(network, layers=built, outputs=outputs).cleaned()


class _Level:
    """One level of the result. It holds a signed layer x as relu(x), followed by relu(-x)."""

    def __init__(self, network: Dense, held: list[int], are_inputs: bool = False) -> None:
        self.layers = network.layers
        self.paired = {index for index in held if not (are_inputs or network.layers[index].relu)}
        sizes = [len(network.layers[index]) * (1 + (index in self.paired)) for index in held]
        self.columns = dict(zip(held, (slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))), strict=True))
        self.width = sum(sizes)

    def _reading(self, weights: dict[int, Array], units: int) -> Array:
        matrix = np.zeros((units, self.width))
        for source, own in weights.items():
            matrix[:, self.columns[source]] = np.hstack([own, -own]) if source in self.paired else own
        return matrix

    def value_of(self, index: int) -> tuple[Array, Array]:
        """The matrix and bias that give a layer from this stage, which holds either the layer or its sources."""
        layer = self.layers[index]
        if index in self.columns:
            return self._reading({index: np.eye(len(layer))}, len(layer)), np.zeros(len(layer))
        return self._reading(layer.weights, len(layer)), layer.bias

    def computed_from(self, below: _Level) -> tuple[Array, Array]:
        matrix, bias = np.zeros((self.width, below.width)), np.zeros(self.width)
        for index, rows in self.columns.items():
            if index in below.paired:
                matrix[rows, below.columns[index]] = np.eye(rows.stop - rows.start)
                continue
            signs = (1, -1) if index in self.paired else (1,)
            matrix[rows], bias[rows] = (
                np.concatenate([sign * part for sign in signs]) for part in below.value_of(index)
            )
        return matrix, bias
