"""A digest of a model's weights, which identifies it whatever its path."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from netcap.weights.tensors import Tensor


def identity_of(tensors: Iterable[Tensor]) -> str:
    # Loading OpenSSL takes 4 MiB, which a report without --init does not need.
    import hashlib

    digest = hashlib.sha256()
    for tensor in tensors:
        for block in tensor.blocks():
            # float32 hides the last digits in which two machines fold a batch norm.
            digest.update(np.ascontiguousarray(block, "<f4").data)
    return f"sha256:{digest.hexdigest()}"
