"""Runs the original and the rewritten network on the same inputs, and refuses a result that differs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from netcap.engine.runs import Runs
from netcap.errors import NetcapError
from netcap.graph.nodes import Graph, Node
from netcap.graph.walk import Visit, run
from netcap.rewrites.dense import Dense, out_of_range
from netcap.weights.tensors import Array

PER_GROUP = 64
SCALES = (0.1, 1.0, 10.0, 100.0)
# Offsets and units of measurement are taken out of the inputs in the first layers.
_LAYERS_SEARCHED = 4
# Nanoseconds since 1970 still fit.
_FARTHEST = 1e19
_RIDGE = 1e-12
# The inputs around zero, over which the largest difference is reported.
PROBES = len(SCALES) * PER_GROUP
# Of the largest output in a group. Rounding the new weights to float32 stays well below this.
_TOLERANCE = 1e-4


class Differs(NetcapError):
    """The rewritten network is not the original's function."""


class Agreement:
    """The original's outputs on groups of inputs, each with the difference that is allowed there."""

    def __init__(self, original: Graph, network: Dense) -> None:
        groups = [*around_zero(network), *where_units_switch(network)]
        flat = np.concatenate(groups).astype(network.dtype).astype(np.float64)
        columns = np.split(flat, np.cumsum([node.size for node in original.inputs])[:-1], axis=1)
        self._inputs = dict(zip((port.name for port in original.input_ports if port.node), columns, strict=True))
        self._expected = _outputs(original, self._inputs)
        self._allowed = _TOLERANCE * np.array([np.abs(values).max(axis=1) for values in self._expected])

    def largest_difference(self, rewritten: Graph, dtype: np.dtype[Any]) -> float:
        """The largest difference around zero. Raises if the rewritten network, in this type, differs in any group."""
        pairs = zip(self._expected, _outputs(rewritten, self._inputs, _rounding(dtype)), strict=True)
        differences = np.array([np.abs(before - after).max(axis=1) for before, after in pairs])
        too_large = ~(differences <= self._allowed) | np.isinf(self._allowed)
        if too_large.any():
            raise Differs(
                f"the rewritten network differs from the original by {differences[too_large].max():.3g}, "
                "so nothing was written",
                f"Its weights and sums lose too much in {dtype}. Try another form, or centre the inputs beforehand.",
            )
        return float(differences[:, : len(SCALES)].max())


def _outputs(graph: Graph, inputs: Mapping[str, Array], visit: Visit | None = None) -> list[Array]:
    """Each has a row for each group."""
    given = [inputs[port.name] for port in graph.input_ports if port.node]
    return [values.reshape(len(values) // PER_GROUP, -1) for values in run(graph, given, visit)]


def _rounding(dtype: np.dtype[Any]) -> Visit:
    """Rounds each result as a runtime would. It refuses one that overflows on the inputs around zero."""

    def visit(node: Node, results: list[Runs]) -> list[Runs]:
        rounded = results[0].values.astype(dtype).astype(np.float64)
        if not np.isfinite(rounded[:PROBES]).all():
            raise out_of_range(dtype)
        return [results[0].with_values(rounded)]

    return visit


def around_zero(network: Dense) -> list[Array]:
    """Groups of inputs around zero, each of shape (examples, entries of all inputs)."""
    random = np.random.default_rng(0)
    return [random.uniform(-scale, scale, (PER_GROUP, _width(network))) for scale in SCALES]


def where_units_switch(network: Dense) -> list[Array]:
    """Inputs near the kinks. Near 0, a network that takes timestamps is so large that an error looks small."""
    random, groups = np.random.default_rng(1), []
    for matrix, bias in _first_layers_as_affine(network):
        # In these units, each input moves the layer about as much as any other.
        spread = _inverse_sizes(matrix, axis=0)
        centre = np.nan_to_num(spread * _nearest_root(matrix * spread, bias))
        group = centre + spread * random.uniform(-1, 1, (PER_GROUP, len(centre)))
        groups.append(np.clip(group, -_FARTHEST, _FARTHEST))
    return groups


def _width(network: Dense) -> int:
    return sum(map(len, network.layers[: network.inputs]))


def _first_layers_as_affine(network: Dense) -> Iterator[tuple[Array, Array]]:
    """What each layer's units get from the inputs while all units below are active."""
    ends = np.cumsum([len(layer) for layer in network.layers[: network.inputs]])
    maps: dict[int, tuple[Array, Array]] = {}
    for index, layer in enumerate(network.layers[network.inputs :][:_LAYERS_SEARCHED], start=network.inputs):
        matrix, bias = np.zeros((len(layer), ends[-1])), layer.bias.copy()
        for source, weights in layer.weights.items():
            if source in maps:
                matrix += weights @ maps[source][0]
                bias += weights @ maps[source][1]
            else:
                matrix[:, ends[source] - weights.shape[1] : ends[source]] += weights
        maps[index] = matrix, bias
        yield maps[index]


def _inverse_sizes(matrix: Array, axis: int) -> Array:
    sizes = np.abs(matrix).max(axis)
    return np.asarray(1 / np.where((sizes > 1 / _FARTHEST) & (sizes < np.inf), sizes, 1.0))


def _nearest_root(matrix: Array, bias: Array) -> Array:
    """The least-squares solution of matrix · x + bias = 0, by the normal equations, which are far faster than lstsq."""
    rows = _inverse_sizes(matrix, axis=1)
    matrix, bias = matrix * rows[:, None], bias * rows
    is_wide = matrix.shape[1] > len(matrix)
    gram = matrix @ matrix.T if is_wide else matrix.T @ matrix
    gram += _RIDGE * (1 + np.trace(gram)) * np.eye(len(gram))
    x = np.zeros(matrix.shape[1])
    # The second round takes out what the ridge left.
    for _ in range(2):
        rest = matrix @ x + bias
        x -= matrix.T @ np.linalg.solve(gram, rest) if is_wide else np.linalg.solve(gram, matrix.T @ rest)
    return x
