"""Tells one model from another by its numbers, whatever its path."""

from __future__ import annotations

import numpy as np

from netcap.graph.nodes import Graph


def identity_of(graph: Graph) -> str:
    # Loading OpenSSL takes 4 MiB, which a report without --init does not need.
    import hashlib

    digest = hashlib.sha256()
    for tensor in (parameter.tensor for parameter in graph.parameters()):
        for block in tensor.blocks():
            # float32 hides the last digits in which two machines fold a batch norm.
            digest.update(np.ascontiguousarray(block, "<f4").data)
    return f"sha256:{digest.hexdigest()}"
