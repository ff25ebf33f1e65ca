"""Which products are gates, however they are spelled or quantized."""

import numpy as np
import pytest
from onnxruntime.quantization import QuantFormat, QuantType

import netcap
from netcap import NetcapError
from tests.support.deployed import DeployedNet, both_runs, examples, optimized, quantized
from tests.support.nets import Net, assert_runs_like_onnxruntime, ints, values_of

SHAPE = ("n", 3, 4, 4)


def block(product, net=None, last=True):
    """`product` gets a layer of ReLU units, and for each of its channels the input of a gate."""
    net = net or Net()
    u = net.Relu(net.Conv(net.input(*SHAPE), net.weights(4, 3, 1, 1)))
    y = product(net, u, net.Conv(net.GlobalAveragePool(u), net.weights(4, 4, 1, 1) / 4))
    return net.model(net.Conv(y, np.arange(-3, 5, dtype=np.float32).reshape(2, 4, 1, 1)) if last else y)


def times(factor):
    return lambda net, u, z: net.Mul(u, factor(net, z))


def phi(model):
    return values_of(netcap.analyze(model))["phi"]


def kinds(model):
    return [layer.kind for layer in netcap.analyze(model).layers]


def relu6_of(net, z):
    return net.Clip(net.Add(z, 3.0), 0.0, 6.0)


def one_minus(net, z):
    g = net.Sigmoid(z)
    return net.Sub(net.Expand(1.0, net.Shape(g)), g)


FACTORS = [
    (1, lambda net, z: net.Sigmoid(z)),
    (1, lambda net, z: net.HardSigmoid(z)),
    (1, lambda net, z: net.Div(relu6_of(net, z), 6.0)),
    (1, lambda net, z: net.Mul(net.Min(net.Relu(net.Add(z, 3.0)), 6.0), 1 / 6)),
    (1, lambda net, z: net.Clip(net.Add(net.Mul(z, 0.2), 0.5), 0.0, 1.0)),
    (1, lambda net, z: net.Reciprocal(net.Add(net.Exp(net.Neg(z)), 1.0))),
    (1, lambda net, z: net.Transpose(net.Sigmoid(net.Transpose(z, perm=[0, 2, 3, 1])), perm=[0, 3, 1, 2])),
    (1, lambda net, z: net.Expand(net.Sigmoid(z), ints(1, 4, 4, 4))),
    (1, lambda net, z: net.Tile(net.Sigmoid(z), ints(1, 1, 4, 4))),
    (1, lambda net, z: net.Resize(net.Sigmoid(z), "", [1, 1, 4, 4])),
    (1, lambda net, z: net.Split(net.Sigmoid(z), ints(3, 1), axis=1, outputs=2)[1]),
    (1, one_minus),
    (1, lambda net, z: net.Sub(net.Mul(net.Sigmoid(z), 2.0), 1.0)),
    (2, lambda net, z: net.Add(net.Sigmoid(z), 1.0)),
    (2, lambda net, z: net.Mul(net.Div(relu6_of(net, z), 6.0), 2.0)),
    (3, lambda net, z: net.Neg(net.Mul(3.0, net.Sigmoid(z)))),
]


@pytest.mark.parametrize(("weight", "factor"), FACTORS)
@pytest.mark.parametrize("last", [True, False])
def test_phi_is_that_of_the_open_gate(weight, factor, last):
    model = block(times(factor), last=last)
    assert phi(model) == pytest.approx(weight * phi(block(lambda net, u, z: u, last=last)))
    assert "gate" in kinds(model)
    assert_runs_like_onnxruntime(model)


@pytest.mark.parametrize(
    "product",
    [
        times(lambda net, z: z),
        times(lambda net, z: net.Tanh(z)),
        times(lambda net, z: net.Mul(z, net.Sigmoid(z))),
        times(relu6_of),
        times(lambda net, z: net.Mul(net.Sigmoid(z), net.weights(4, 1, 1))),
        times(lambda net, z: net.Reciprocal(net.Sigmoid(z))),
        times(lambda net, z: net.Div(1.0, net.Sigmoid(z))),
        times(lambda net, z: net.Add(net.Sigmoid(z), z)),
        times(lambda net, z: net.Resize(net.Sigmoid(z), "", [1, 1, 4, 4], mode="cubic")),
        times(lambda net, z: net.ReduceSum(net.Sigmoid(z), ints(1))),
        lambda net, u, z: net.Mul(net.Sigmoid(u), net.Sigmoid(z)),
        lambda net, u, z: net.Div(u, net.Sigmoid(z)),
    ],
)
def test_any_other_product_is_refused(product):
    with pytest.raises(NetcapError, match="unsupported operators"):
        netcap.analyze(block(product))


def test_a_tensor_times_its_own_sigmoid_stays_one_activation():
    assert kinds(block(lambda net, u, z: net.Mul(z, net.Sigmoid(z)))) == ["relu", "linear", "silu", "linear"]


@pytest.mark.parametrize("head", ["Softmax", "Tanh", "Sigmoid"])
def test_a_product_of_two_heads_is_cut_off(head):
    report = netcap.analyze(block(lambda net, u, z: net.Mul(net.add(head, net.Neg(z)), net.Sigmoid(z)), last=False))
    assert "gate" not in [layer.kind for layer in report.layers]
    assert "with what follows it (Mul)" in report.notes[0]


def test_gates_at_the_top_keep_what_they_read():
    def highway(net, u, z):
        g = net.Sigmoid(z)
        return net.Add(net.Mul(net.Tanh(u), g), net.Mul(u, net.Sub(1.0, g)))

    def twice(net, u, z):
        return net.Mul(net.Mul(u, net.Sigmoid(z)), net.Sigmoid(net.Neg(z)))

    for product in (highway, twice):
        assert kinds(block(product, last=False)).count("gate") == 2
        assert_runs_like_onnxruntime(block(product, last=False))
    assert kinds(block(lambda net, u, z: net.Softmax(twice(net, u, z)), last=False)).count("gate") == 2


STATIC = [
    {},
    {"activation_type": QuantType.QUInt8, "per_channel": True},
    # With all 8 bits of the weights, these kernels saturate on some processors.
    {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8, "reduce_range": True},
]


@pytest.mark.parametrize("options", STATIC)
@pytest.mark.parametrize(
    "factor",
    [
        lambda net, z: net.Sigmoid(z),
        lambda net, z: net.HardSigmoid(z),
        lambda net, z: net.Sub(1.0, net.Sigmoid(z)),
        lambda net, z: net.Add(net.Mul(net.Sigmoid(z), -1.0), 1.0),
    ],
)
def test_a_quantized_gate_has_the_layers_of_the_float_one(tmp_path, options, factor):
    model = block(times(factor))
    x = examples(model, 64)
    deployed = quantized(model, tmp_path, x, **options)
    for each in (deployed, optimized(deployed, tmp_path)):
        assert kinds(each) == kinds(model)
        assert phi(each) == pytest.approx(phi(model), rel=0.02)
    own, theirs = both_runs(deployed, x[:8])
    assert np.abs(own - theirs).max() < 0.03 * np.abs(theirs).max()


def test_a_product_whose_clip_was_deleted_is_refused():
    def without_clip(net, z):
        return net.Div(net.rounded(net.Add(z, 3.0), 6 / 255, 0), 6.0)

    def without_relu(net, z):
        return net.rounded(net.Sub(net.Sigmoid(z), 0.5), 0.5 / 255, 0)

    for factor in (without_clip, without_relu):
        with pytest.raises(NetcapError, match="Mul of two computed tensors"):
            netcap.analyze(block(times(factor), DeployedNet()))
