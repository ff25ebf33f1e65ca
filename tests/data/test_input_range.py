"""No bound applies to inputs beyond the range that it assumes."""

import re

import numpy as np
import pytest
from onnx import TensorProto

import netcap
from tests.support.nets import Net, chain, random_layers

MODEL = chain(*random_layers(0, 2, 4, 2))


def reason(model, x=None, **options):
    data = None if x is None else (x, np.arange(len(x)) % 2)
    return netcap.analyze(model, data=data, **options).bounds["path_norm"].reason


@pytest.mark.parametrize("bound", [None, 2])
def test_the_reason_gives_a_bound_that_holds_the_examples(bound):
    x = np.float32([[0.5, -2.1612], [1, 0]])
    assert "--input-bound 2.17 " in reason(MODEL, x, input_bound=bound)
    assert netcap.analyze(MODEL, data=(x, [0, 1]), input_bound=bound).tightest_bound is None
    assert reason(MODEL, x, input_bound=2.17) is None


def test_rounding_to_float32_does_not_leave_the_range():
    assert reason(MODEL, np.float32([[0.1, -0.1], [0, 0]]), input_bound=0.1) is None


@pytest.mark.parametrize(("p", "norm"), [(1, 4), (2, 5), ("inf", 7)])
def test_the_norm_is_the_dual_one(p, norm):
    x = np.float32([[3, -4], [1, 1]])
    assert re.search(rf"--input-norm {norm} ", reason(MODEL, x, p=p, input_norm=norm - 0.01))
    assert reason(MODEL, x, p=p, input_norm=norm) is None


def test_integers_are_taken_to_fill_their_type_unless_examples_show_otherwise():
    net = Net()
    net.dense(net.Cast(net.input("n", 2, dtype=np.int8), to=TensorProto.FLOAT), net.weights(2, 2))
    assert reason(net.model()).endswith("--input-bound 128")
    assert "--input-bound 128 " in reason(net.model(), np.int8([[-128, 0], [0, 0]]))
    assert reason(net.model(), np.int8([[1, 0], [0, -1]])) is None


def test_quantized_inputs_count_as_the_values_that_they_stand_for():
    net = Net()
    real = net.DequantizeLinear(net.input("n", 2, dtype=np.uint8), np.array(0.01, np.float32), np.array(55, np.uint8))
    net.dense(real, net.weights(2, 2))
    assert reason(net.model(), np.uint8([[150, 0], [9, 9]])) is None
    assert "--input-bound 2 " in reason(net.model(), np.uint8([[255, 0], [9, 9]]))


def test_an_index_counts_as_a_one():
    net = Net()
    net.dense(net.Flatten(net.Gather(net.weights(90, 3), net.input("n", 4, dtype=np.int64))), net.weights(2, 12))
    assert reason(net.model()) is reason(net.model(), np.full((2, 4), 89)) is None
    assert "--input-bound 1 " in reason(net.model(), input_bound=0.5)
    assert "--input-norm 2 " in reason(net.model(), p=2, input_norm=1.5)
