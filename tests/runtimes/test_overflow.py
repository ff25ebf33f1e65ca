"""An overflow inside a float16 file, which the CPU hides."""

import numpy as np
import pytest
from onnx import TensorProto

import netcap
from tests.support.copies import summary
from tests.support.nets import Net, ints


def half(body):
    net = Net()
    inner = body(net, net.Cast(net.input("n", 2), to=TensorProto.FLOAT16))
    return net.model(net.Cast(inner, to=TensorProto.FLOAT))


def scaled(by):
    up, down = np.float16([[by, by], [by, by / 2]]), np.float16([[1 / by], [1 / by]])
    return half(lambda net, x: net.MatMul(net.MatMul(x, up), down))


@pytest.mark.parametrize("sign", [1, -1])
def test_an_inner_overflow_is_refused_and_named(sign):
    x = np.ones((64, 2), np.float32)
    x[63] = 40 * sign
    with pytest.raises(netcap.NetcapError, match="float16 tensor 't1', from MatMul, overflows on example 63"):
        netcap.analyze(scaled(1000), data=(x, np.ones(64)))
    assert netcap.analyze(scaled(100), data=(x, np.ones(64))).data.runtime == "onnxruntime"


def test_probes_find_it_too():
    with pytest.raises(netcap.NetcapError, match="overflows"):
        summary(scaled(60000))


@pytest.mark.parametrize(
    ("reader", "is_mask"),
    [
        (lambda net, z: net.Softmax(z), True),
        (lambda net, z: net.Softmax(net.Reshape(net.Cast(z, to=TensorProto.FLOAT), ints(-1, 2))), True),
        (lambda net, z: net.Softmax(net.Max(z, np.float16([-65504]))), True),
        (lambda net, z: net.Add(net.Softmax(z), net.Relu(z)), False),
    ],
)
def test_minus_infinity_is_a_mask_if_only_a_softmax_reads_it(reader, is_mask):
    model = half(lambda net, x: reader(net, net.Add(net.Sub(x, np.float16([0, 40])), np.float16([0, -65504]))))
    if is_mask:
        assert summary(model).outputs[0].sketch
    else:
        with pytest.raises(netcap.NetcapError, match="overflows"):
            summary(model)
