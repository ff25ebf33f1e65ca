"""Finds the values that each tensor can take without coming near an overflow, in itself or in what reads it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from netcap.graph.nodes import HEADROOM, Node
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.file import is_float
from netcap.loaders.onnx.normalize.activations.formulas import Formula


def safe_ranges(
    calls: Sequence[Call], nodes: Mapping[str, Node], types: Mapping[str, np.dtype[Any]]
) -> dict[str, tuple[float, float]]:
    """By the nodes' names. A cast has no node of its own, so a node may be held in several types."""
    largest = {
        name: float(ml_dtypes.finfo(dtype).max) / HEADROOM if is_float(dtype) else math.inf  # type: ignore[no-untyped-call]
        for name, dtype in types.items()
    }
    limits = [(name, (-top, top)) for name, top in largest.items()]
    of_formula = cache(Formula.range_below)
    for call in calls:
        if (formula := call.settings.get("formula")) and call.inputs[0] in largest:
            limits.append((call.inputs[0], of_formula(formula, largest[call.inputs[0]])))
    ranges: dict[str, tuple[float, float]] = {}
    for name, (low, high) in limits:
        least, most = ranges.get(nodes[name].name, (low, high))
        ranges[nodes[name].name] = max(low, least), min(high, most)
    return ranges
