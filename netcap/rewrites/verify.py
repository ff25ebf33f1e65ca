"""Runs the original and the rewritten network on seeded inputs, and refuses a result that differs."""

from __future__ import annotations

from typing import Any

import numpy as np

from netcap.engine.runs import Runs
from netcap.errors import NetcapError
from netcap.graph.nodes import Graph, Node
from netcap.graph.walk import run
from netcap.rewrites.dense import out_of_range

_SCALES = (0.1, 1.0, 10.0, 100.0)
_PROBES_PER_SCALE = 64
PROBES = len(_SCALES) * _PROBES_PER_SCALE
# Of the largest output. Rounding the new weights to float32 stays well below this.
_TOLERANCE = 1e-4


def largest_difference(original: Graph, rewritten: Graph, dtype: np.dtype[Any]) -> float:
    def within_range(node: Node, results: list[Runs]) -> list[Runs]:
        if not np.abs(results[0].values).max() <= np.finfo(dtype).max:
            raise out_of_range(dtype)
        return results

    random, largest = np.random.default_rng(0), 0.0
    for scale in _SCALES:
        inputs = {
            port.name: random.uniform(-scale, scale, (_PROBES_PER_SCALE, *port.node.shape))
            for port in original.input_ports
            if port.node
        }
        expected = run(original, list(inputs.values()))
        found = run(rewritten, [inputs[port.name] for port in rewritten.input_ports if port.node], within_range)
        for before, after in zip(expected, found, strict=True):
            difference = float(np.abs(before - after.reshape(before.shape)).max())
            if not difference <= _TOLERANCE * np.abs(before).max() < np.inf:
                raise NetcapError(
                    f"the rewritten network differs from the original by {difference:.3g}, so nothing was written",
                    f"Its weights lose too much when rounded to {dtype}. Try another form, or a model in float64.",
                )
            largest = max(largest, difference)
    return largest
