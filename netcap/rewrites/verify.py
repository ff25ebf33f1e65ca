"""Runs the original and the rewritten network on the same inputs, and refuses a result that differs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from netcap.engine.runs import Runs
from netcap.errors import NetcapError
from netcap.graph.nodes import Graph, Node
from netcap.graph.walk import Visit, run
from netcap.rewrites import probes
from netcap.rewrites.dense import Dense, out_of_range
from netcap.weights.tensors import Array

# The inputs around zero, over which the largest difference is reported.
PROBES = len(probes.SCALES) * probes.PER_GROUP
# Of the largest output in a group. Rounding the new weights to float32 stays well below this.
_TOLERANCE = 1e-4


class Differs(NetcapError):
    """The rewritten network is not the original's function."""


class Comparison:
    """The original's outputs on groups of inputs, each with the difference that is allowed there."""

    def __init__(self, original: Graph, network: Dense) -> None:
        groups = [*probes.around_zero(network), *probes.where_units_switch(network)]
        flat = np.concatenate(groups).astype(network.dtype).astype(np.float64)
        columns = np.split(flat, np.cumsum([node.size for node in original.inputs])[:-1], axis=1)
        self._inputs = dict(zip((port.name for port in original.input_ports if port.node), columns, strict=True))
        self._expected = _outputs(original, self._inputs)
        self._allowed = _TOLERANCE * np.array([np.abs(values).max(axis=1) for values in self._expected])

    def largest_difference(self, rewritten: Graph, dtype: np.dtype[Any]) -> float:
        """Around zero. It raises if the rewritten network, computing in this type, differs in any group."""
        pairs = zip(self._expected, _outputs(rewritten, self._inputs, _rounding(dtype)), strict=True)
        differences = np.array([np.abs(before - after).max(axis=1) for before, after in pairs])
        too_large = ~(differences <= self._allowed) | np.isinf(self._allowed)
        if too_large.any():
            raise Differs(
                f"the rewritten network differs from the original by {differences[too_large].max():.3g}, "
                "so nothing was written",
                f"Its weights and sums lose too much in {dtype}. Try another form, or centre the inputs beforehand.",
            )
        return float(differences[:, : len(probes.SCALES)].max())


def _outputs(graph: Graph, inputs: Mapping[str, Array], visit: Visit | None = None) -> list[Array]:
    """Each has a row for each group."""
    given = [inputs[port.name] for port in graph.input_ports if port.node]
    return [values.reshape(len(values) // probes.PER_GROUP, -1) for values in run(graph, given, visit)]


def _rounding(dtype: np.dtype[Any]) -> Visit:
    """Rounds each result as a runtime would. It refuses one that overflows on the inputs around zero."""

    def visit(node: Node, results: list[Runs]) -> list[Runs]:
        rounded = results[0].values.astype(dtype).astype(np.float64)
        if not np.isfinite(rounded[:PROBES]).all():
            raise out_of_range(dtype)
        return [results[0].with_values(rounded)]

    return visit
