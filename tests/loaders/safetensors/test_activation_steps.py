"""The activations of architecture files, against onnxruntime and against the same network in ONNX."""

from pathlib import Path

import numpy as np
import pytest

import netcap
from netcap.graph.walk import run
from tests.support.checkpoints import arch_file, assert_same_network, state_of
from tests.support.nets import Net, agree, graph_of, random_layers, session

FROZEN = Path(__file__).with_name("frozen") / "activations.toml"
# In the order of the frozen file.
AS_ONNX = {
    'op = "gelu"': lambda net, x: net.Gelu(x),
    'op = "gelu", approximate = "tanh"': lambda net, x: net.Gelu(x, approximate="tanh"),
    'op = "silu"': lambda net, x: net.Mul(x, net.Sigmoid(x)),
    'op = "mish"': lambda net, x: net.Mish(x),
    'op = "softplus"': lambda net, x: net.Softplus(x),
    'op = "hardswish"': lambda net, x: net.HardSwish(x),
    'op = "hardsigmoid"': lambda net, x: net.HardSigmoid(x, alpha=1 / 6),
    'op = "celu", alpha = 0.5': lambda net, x: net.Celu(x, alpha=0.5),
    'op = "selu"': lambda net, x: net.Selu(x),
    'op = "abs"': lambda net, x: net.Abs(x),
}
OTHER_SPELLINGS = {
    'op = "gelu", approximate = true': AS_ONNX['op = "gelu", approximate = "tanh"'],
    'op = "gelu", approximate = "none"': AS_ONNX['op = "gelu"'],
    'op = "swish"': AS_ONNX['op = "silu"'],
    'op = "hard_swish"': AS_ONNX['op = "hardswish"'],
    'op = "hard_sigmoid"': AS_ONNX['op = "hardsigmoid"'],
    'op = "celu"': lambda net, x: net.Celu(x),
    'op = "softplus", beta = 3': lambda net, x: net.Div(net.Softplus(net.Mul(x, 3.0)), 3.0),
}


def both_formats(activations):
    layers, net = random_layers(0, *[4] * (len(activations) + 2)), Net(opset=20)
    x = net.dense(net.input("n", 4), *map(np.float32, layers[0]))
    for activation, layer in zip(activations, layers[1:], strict=True):
        x = net.dense(activation(net, x), *map(np.float32, layer))
    return state_of(range(0, 2 * len(layers), 2), layers), net.model(x)


def assert_same_function(state, arch, model):
    x = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    assert agree(run(graph_of(state, arch=arch), [x])[0][:, 0], session(model).run(None, {"x": x})[0], 1e-5)
    assert_same_network(state, model, arch=arch)


@pytest.mark.parametrize(("step", "activation"), (AS_ONNX | OTHER_SPELLINGS).items(), ids=[*AS_ONNX, *OTHER_SPELLINGS])
def test_each_activation(tmp_path, step, activation):
    state, model = both_formats([activation])
    arch = arch_file(tmp_path, 'op = "linear", weights = "0"', step, 'op = "linear", weights = "2"')
    assert_same_function(state, arch, model)


def test_the_frozen_file():
    state, model = both_formats(AS_ONNX.values())
    assert_same_function(state, FROZEN, model)
    kinds = "gelu gelu_tanh silu mish softplus hard_swish hard_sigmoid celu selu abs linear"
    assert [layer.kind for layer in netcap.analyze(state, arch=FROZEN).layers] == kinds.split()


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ('op = "gelu", approximate = "sigmoid"', '"none" or "tanh"'),
        ('op = "celu", alpha = 0', "above 0"),
        ('op = "softplus", beta = 0', "division by 0"),
        ('op = "GELU"', "Did you mean 'gelu'"),
    ],
)
def test_a_mistake_in_an_activation(tmp_path, step, words):
    with pytest.raises(netcap.NetcapError, match=words):
        netcap.analyze({"0.weight": np.ones((2, 2))}, arch=arch_file(tmp_path, 'op = "linear", weights = "0"', step))
