"""Checks a witness of `netcap lipschitz` in onnxruntime."""

import numpy as np
import pytest

from tests.support.nets import session

ORDERS = {"2": 2, "inf": np.inf}


def slope_in_onnxruntime(model, pair, norm, dtype=np.float32):
    runtime = session(model)
    results = [runtime.run(None, {runtime.get_inputs()[0].name: x.astype(dtype)}) for x in pair]
    first, second = (np.concatenate([each.ravel() for each in own]).astype(np.float64) for own in results)
    return np.linalg.norm(second - first, ORDERS[norm]) / np.linalg.norm((pair[1] - pair[0]).ravel(), ORDERS[norm])


def assert_confirmed(model, result, dtype=np.float32):
    for norm, bracket in result.slopes.items():
        assert bracket.lower <= bracket.upper
        assert slope_in_onnxruntime(model, bracket.witness, norm, dtype) == pytest.approx(bracket.lower.value, rel=4e-3)
