"""Tells one model from another by its numbers, whatever its path."""

from __future__ import annotations

import hashlib

import numpy as np

from netcap.graph.nodes import Graph
from netcap.weights.tensors import BLOCK_ENTRIES


def identity_of(graph: Graph) -> str:
    digest = hashlib.sha256()
    for tensor in (parameter.tensor for parameter in graph.parameters()):
        values = tensor.whole().reshape(-1)
        for first in range(0, len(values), BLOCK_ENTRIES):
            # float32 hides the last digits in which two machines fold a batch norm.
            digest.update(np.ascontiguousarray(values[first : first + BLOCK_ENTRIES], "<f4").data)
    return f"sha256:{digest.hexdigest()}"
