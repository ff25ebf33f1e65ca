"""The rows and columns that a scan finds to be zero or weak are those that numpy finds."""

import ml_dtypes
import numpy as np
import pytest

from netcap.analyzers.tensors import scan
from netcap.graph.walk import no_progress
from netcap.weights.tensors import ArrayTensor


def bits(flags):
    return sum(1 << int(i) for i in np.flatnonzero(flags))


@pytest.mark.parametrize("chunk", [7, 64, 2**19])
@pytest.mark.parametrize("shape", [(20, 30), (30, 5, 3, 3), (1, 9, 8), (3, 100), (4, 3, 20)])
@pytest.mark.parametrize(("name", "dtype"), [("w", np.float32), ("w", ml_dtypes.bfloat16), ("conv/kernel", np.float64)])
def test_units_however_the_tensor_is_cut(chunk, shape, name, dtype, monkeypatch):
    monkeypatch.setattr(scan, "_CHUNK_ENTRIES", chunk)
    monkeypatch.setattr(scan, "_ones", lambda dtype: np.ones(4096, dtype))
    values, axes = np.random.default_rng(0).uniform(1, 2, shape), (-2, -1) if "kernel" in name else (0, 1)
    for axis in (axis for axis in axes if shape[axis] > 2):
        np.moveaxis(values, axis, 0)[1] = 0
        np.moveaxis(values, axis, 0)[-1] *= 0.01
    norms = [np.linalg.norm(np.moveaxis(values, axis, 0).reshape(shape[axis], -1), axis=1) for axis in axes]
    (found,) = scan.scanned([ArrayTensor(name, values.astype(dtype))], 1, np.inf, True, no_progress)
    assert found.zero_units == bits(np.concatenate(norms) == 0) != 0
    assert found.weak_units == bits(np.concatenate([each < 0.1 * np.sqrt(np.mean(each**2)) for each in norms]))
