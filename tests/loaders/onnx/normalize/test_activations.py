"""Activations as one operator or spelled out, and functions that only resemble one."""

import io
import math
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import netcap
from netcap import NetcapError
from netcap.layering.layers import find_layers
from tests.support.nets import Net, assert_runs_like_onnxruntime, graph_of, ints, values_of


def network(activation, last=False, opset=20, dtype=np.float32):
    net = Net(opset, dtype=dtype)
    first, bias, second = 2 * net.weights(6, 4), net.weights(6), net.weights(3, 6)
    units = activation(net, net.dense(net.input("n", 4), first, bias))
    return net.model(units if last else net.dense(units, second))


def kinds(model):
    return [layer.kind for layer in find_layers(graph_of(model)).computed]


def numbers(model):
    return values_of(netcap.analyze(model, 2, 3))


def gelu(net, x, root=2**0.5, one=1.0):
    return net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, root)), one)), 0.5)


def gelu_tanh(net, x, cubic=0.044715):
    inner = net.Mul(net.Add(x, net.Mul(net.Pow(x, 3.0), cubic)), math.sqrt(2 / math.pi))
    return net.Mul(net.Mul(x, 0.5), net.Add(net.Tanh(inner), 1.0))


def silu(net, x):
    return net.Mul(x, net.Sigmoid(x))


def relu6_of_shifted(net, x):
    return net.Clip(net.Add(x, 3.0), 0.0, 6.0)


def log1p_exp(net, x):
    return net.Log(net.Add(net.Exp(x), 1.0))


def silu_through_views(net, x):
    gate = net.Reshape(net.Sigmoid(net.Reshape(net.Identity(x), ints(-1, 2, 3))), ints(-1, 6))
    return net.Mul(net.Cast(gate, to=1), net.Dropout(x))


def silu_through_transposes(net, x):
    gate = net.Sigmoid(net.Transpose(x, perm=[1, 0]))
    return net.Transpose(net.Mul(gate, net.Transpose(x, perm=[1, 0])), perm=[1, 0])


def silu_of_mirrored_entries(net, x):
    square = net.Reshape(net.dense(x, net.weights(36, 6)), ints(-1, 6, 6))
    product = net.Mul(square, net.Sigmoid(net.Transpose(square, perm=[0, 2, 1])))
    return net.dense(net.Flatten(product), net.weights(6, 36))


OPERATORS = {
    "gelu": lambda net, x: net.Gelu(x),
    "gelu_tanh": lambda net, x: net.Gelu(x, approximate="tanh"),
    "silu": silu,
    "mish": lambda net, x: net.Mish(x),
    "softplus": lambda net, x: net.Softplus(x),
    "hard_swish": lambda net, x: net.HardSwish(x),
    "hard_sigmoid": lambda net, x: net.HardSigmoid(x, alpha=1 / 6),
    "celu": lambda net, x: net.Celu(x, alpha=0.5),
    "abs": lambda net, x: net.Abs(x),
    "relu": lambda net, x: net.Relu(x),
    "leaky_relu": lambda net, x: net.LeakyRelu(x, alpha=0.25),
    "clip": lambda net, x: net.Clip(x, -1.0, 2.0),
}
SPELLINGS = [
    ("gelu", gelu),
    ("gelu", lambda net, x: net.Mul(net.Mul(net.Sub(1.0, net.Erf(net.Mul(net.Neg(x), 0.70710678))), 0.5), x)),
    ("gelu_tanh", gelu_tanh),
    ("silu", lambda net, x: net.Div(x, net.Add(net.Exp(net.Neg(x)), 1.0))),
    ("silu", lambda net, x: net.Mul(net.Reciprocal(net.Add(net.Exp(net.Neg(x)), net.CastLike(np.array(1.0), x))), x)),
    ("silu", silu_through_views),
    ("silu", silu_through_transposes),
    ("mish", lambda net, x: net.Mul(x, net.Tanh(net.Softplus(x)))),
    ("mish", lambda net, x: net.Mul(x, net.Tanh(log1p_exp(net, x)))),
    ("softplus", log1p_exp),
    ("softplus", lambda net, x: net.Where(net.Greater(x, 20.0), x, net.Softplus(x))),
    ("softplus", lambda net, x: net.Add(net.Relu(x), log1p_exp(net, net.Neg(net.Abs(x))))),
    ("hard_swish", lambda net, x: net.Mul(x, net.HardSigmoid(x, alpha=1 / 6))),
    ("hard_swish", lambda net, x: net.Div(net.Mul(x, relu6_of_shifted(net, x)), 6.0)),
    ("hard_swish", lambda net, x: net.Mul(x, net.Mul(relu6_of_shifted(net, x), 1 / 6))),
    ("hard_sigmoid", lambda net, x: net.Div(relu6_of_shifted(net, x), 6.0)),
    ("hard_sigmoid", lambda net, x: net.Max(net.Min(net.Add(net.Div(x, 6.0), 0.5), 1.0), 0.0)),
    ("celu", lambda net, x: net.Mul(net.Elu(net.Div(x, 0.5)), 0.5)),
    ("celu", lambda net, x: net.Add(net.Relu(x), net.Min(0.0, net.Mul(net.Sub(net.Exp(net.Mul(x, 2.0)), 1.0), 0.5)))),
    ("abs", lambda net, x: net.Max(x, net.Neg(x))),
    ("abs", lambda net, x: net.Mul(x, net.Sign(x))),
    ("relu", lambda net, x: net.Max(net.ConstantOfShape(net.Shape(x)), x)),
    ("relu", lambda net, x: net.Where(net.Greater(x, 0.0), x, net.Expand(0.0, net.Shape(x)))),
    ("leaky_relu", lambda net, x: net.Where(net.Less(x, 0.0), net.Mul(x, 0.25), x)),
    ("clip", lambda net, x: net.Min(net.Max(x, -1.0), 2.0)),
    ("clip", lambda net, x: net.Transpose(net.Min(net.Transpose(net.Max(x, -1.0), perm=[1, 0]), 2.0))),
    ("clip", lambda net, x: net.Max(-1.0, net.Flatten(net.Min(x, 2.0)))),
]


@pytest.mark.parametrize(("kind", "spelling"), [*OPERATORS.items(), *SPELLINGS])
@pytest.mark.parametrize("last", [False, True])
def test_each_spelling_is_one_layer_with_the_same_numbers(kind, spelling, last):
    model = network(spelling, last)
    assert kinds(model) == ([kind] if last else [kind, "linear"])
    assert numbers(model) == pytest.approx(numbers(network(OPERATORS[kind], last)), rel=1e-6)
    assert_runs_like_onnxruntime(model)


@pytest.mark.parametrize(("kind", "spelling"), [("gelu", gelu), ("gelu_tanh", gelu_tanh)])
def test_constants_in_half_precision(kind, spelling):
    assert kinds(network(spelling, dtype=np.float16)) == [kind, "linear"]


@pytest.mark.parametrize(
    ("spelling", "kind", "before", "after"),
    [
        (lambda net, x: net.Mul(x, net.Sigmoid(net.Mul(x, 1.702))), "silu", 1.702, 1 / 1.702),
        (lambda net, x: gelu(net, x, root=2.0), "gelu", 0.5**0.5, 2**0.5),
        (lambda net, x: net.Mul(x, net.Add(net.Erf(net.Div(x, 2**0.5)), 1.0)), "gelu", 1.0, 2.0),
        (
            lambda net, x: net.Where(net.Greater(x, 5.0), x, net.Div(net.Softplus(net.Mul(x, 4.0)), 4.0)),
            "softplus",
            4.0,
            0.25,
        ),
    ],
)
def test_a_scaled_form_is_scales_around_the_known_one(spelling, kind, before, after):
    plain = network(lambda net, x: net.Mul(OPERATORS[kind](net, net.Mul(x, before)), after))
    assert numbers(network(spelling)) == pytest.approx(numbers(plain), rel=1e-5)
    assert_runs_like_onnxruntime(network(spelling))


@pytest.mark.parametrize("alpha", [1.0, 1.5])
def test_swish(alpha):
    model = network(lambda net, x: net.Swish(x, alpha=alpha), opset=24)
    assert kinds(model) == ["silu", "linear"]
    assert_runs_like_onnxruntime(model)


def window(net, x, low, high):
    return net.And(net.Greater(x, low), net.Less(x, high))


def step(net, x, height, steepness):
    return net.Mul(net.Erf(net.Mul(x, steepness)), height)


def bump(net, x, position, steepness):
    return net.Exp(net.Mul(net.Pow(net.Sub(x, position), 2.0), -steepness))


@pytest.mark.parametrize(
    "near_miss",
    [
        lambda net, x: gelu(net, x, one=1.001),
        lambda net, x: gelu_tanh(net, x, cubic=0.045),
        lambda net, x: net.Mul(x, net.Clip(net.Add(x, 3.01), 0.0, 6.0)),
        lambda net, x: net.Mul(x, net.Tanh(x)),
        lambda net, x: net.Sub(silu(net, x), step(net, x, 3e-6, 1e9)),
        lambda net, x: net.Sub(silu(net, x), step(net, x, 1e-25, 1e30)),
        lambda net, x: net.Add(gelu(net, x), step(net, net.Add(x, 2.0), 1e-6, 1e7)),
        lambda net, x: net.Add(log1p_exp(net, x), step(net, x, 1e-6, 1e9)),
        lambda net, x: net.Div(net.Add(x, 1e-6), net.Add(net.Exp(net.Neg(x)), 1.0)),
        lambda net, x: net.Where(net.Greater(x, 1.5), x, net.Where(net.Less(x, 1.5), net.Relu(x), -100.0)),
        lambda net, x: net.Min(x, net.Erf(x)),
        lambda net, x: net.Where(net.Greater(x, 5.0), x, net.Softplus(x)),
        lambda net, x: net.Where(net.Greater(x, 1e-4), x, 0.0),
        lambda net, x: net.Where(net.Greater(x, 1e25), 0.0, silu(net, x)),
        lambda net, x: net.Where(window(net, x, 50.3, 50.3001), 0.0, silu(net, x)),
        lambda net, x: net.Where(window(net, x, 0.7771, 0.77711), net.Mul(x, 1.01), net.Relu(x)),
        lambda net, x: net.Add(silu(net, x), bump(net, x, 123.4, 1e6)),
        lambda net, x: net.Mul(x, net.Sigmoid(net.Add(x, bump(net, x, -2.345, 1e8)))),
        lambda net, x: net.Mul(net.Unsqueeze(x, ints(1)), net.Sigmoid(net.Unsqueeze(x, ints(2)))),
    ],
)
def test_a_near_miss_is_refused(near_miss):
    with pytest.raises(NetcapError, match=r"unsupported operators|does not fit"):
        graph_of(network(near_miss))


@pytest.mark.parametrize(
    "near_miss",
    [
        lambda net, x: net.Mul(x, net.Sigmoid(net.Add(x, 0.001))),
        lambda net, x: net.Mul(x, net.Sigmoid(net.Mul(x, [1, 1, 1, 1, 1, 2]))),
        silu_of_mirrored_entries,
        lambda net, x: net.Mul(net.Max(x, -1e4), net.Sigmoid(net.Min(x, net.Sub(1e9, x)))),
    ],
)
def test_a_near_miss_of_silu_is_a_gate(near_miss):
    found = kinds(network(near_miss))
    assert "gate" in found
    assert "silu" not in found
    assert_runs_like_onnxruntime(network(near_miss))


@pytest.mark.parametrize("like", [lambda net, x: ints(0), lambda net, x: net.Shape(x), lambda net, x: net.Less(x, 0.0)])
@pytest.mark.parametrize("last", [True, False])
def test_a_cast_to_integers_inside_an_activation_is_not_dropped(like, last):
    def truncated(net, x):
        return net.CastLike(net.CastLike(x, like(net, x)), x)

    with pytest.raises(NetcapError, match=r"a cast from float32|unsupported operators"):
        graph_of(network(lambda net, x: net.Mul(truncated(net, x), net.Sigmoid(truncated(net, x))), last))


def test_a_cast_like_a_float_stays_a_view_inside_an_activation():
    assert kinds(network(lambda net, x: net.Mul(net.CastLike(x, x), net.Sigmoid(net.CastLike(x, 1.0))))) == [
        "silu",
        "linear",
    ]


@pytest.mark.parametrize(("kind", "gated"), [("hard_sigmoid", False), ("hard_swish", True)])
def test_a_rounding_may_do_the_work_of_the_clip(kind, gated):
    def quantized(net, x):
        grid = np.array(6 / 255, np.float32), np.array(0, np.uint8)
        gate = net.Div(net.DequantizeLinear(net.QuantizeLinear(net.Add(x, 3.0), *grid), *grid), 6.0)
        return net.Mul(x, gate) if gated else gate

    assert numbers(network(quantized)) == pytest.approx(numbers(network(OPERATORS[kind])))
    assert_runs_like_onnxruntime(network(quantized))


def test_operators_that_can_be_read_one_by_one_stay_apart():
    assert kinds(network(lambda net, x: net.Clip(gelu(net, x), -10.0, 10.0))) == ["gelu", "clip", "linear"]
    assert kinds(network(lambda net, x: net.Clip(net.Mul(x, 0.3), 0.0, 1.0))) == ["clip", "linear"]
    assert kinds(network(lambda net, x: net.Add(net.Relu(x), net.Relu(net.Neg(x)))))[:2] == ["relu", "relu"]


def test_a_part_of_an_activation_that_is_also_read_elsewhere_stays():
    def both(net, x):
        gate = net.Sigmoid(x)
        return net.Add(net.Mul(x, gate), net.dense(gate, net.weights(6, 6)))

    assert sorted(kinds(network(both))) == ["linear", "linear", "sigmoid", "silu"]
    assert_runs_like_onnxruntime(network(both))


def test_a_sigmoid_that_is_spelled_out_is_a_head():
    model = network(lambda net, x: net.Div(1.0, net.Add(net.Exp(net.Neg(x)), 1.0)), last=True)
    assert numbers(model) == numbers(network(lambda net, x: x, last=True))


@pytest.mark.parametrize("operator", ["Max", "Min"])
def test_the_extreme_of_computed_tensors_is_a_pool_with_an_edge_from_each(operator):
    net = Net()
    x = net.input("n", 2)
    model = net.model(net.add(operator, x, net.dense(x, [[1, -2], [3, 4]]), net.dense(x, [[5, 0]])))
    assert kinds(model) == ["linear", "linear", "max_pool"]
    assert values_of(netcap.analyze(model))["phi"] == pytest.approx(2 + 10 + 2 * 5)
    assert_runs_like_onnxruntime(model)


@pytest.mark.parametrize(
    ("add", "words"),
    [
        (lambda net, x: net.Max(x, net.weights(6)), "several limits"),
        (lambda net, x: net.Celu(x, alpha=-1.0), "no bound"),
    ],
)
def test_what_has_no_one_function_or_no_largest_slope_is_refused(add, words):
    with pytest.raises(NetcapError, match=words):
        graph_of(network(add))


@pytest.mark.parametrize(
    ("name", "arguments", "kind"),
    [
        ("GELU", [], "gelu"),
        ("GELU", ["tanh"], "gelu_tanh"),
        ("SiLU", [], "silu"),
        ("Mish", [], "mish"),
        ("Softplus", [2.0], "softplus"),
        ("Hardswish", [], "hard_swish"),
        ("CELU", [0.5], "celu"),
    ],
)
def test_pytorch_exports_at_an_old_opset(name, arguments, kind):
    torch = pytest.importorskip("torch")
    layers = [torch.nn.Linear(4, 6), getattr(torch.nn, name)(*arguments), torch.nn.Linear(6, 3)]
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(torch.nn.Sequential(*layers), (torch.ones(1, 4),), file, opset_version=12, dynamo=False)
    model = onnx.load_from_string(file.getvalue())
    first, second = (np.abs(numpy_helper.to_array(t)) for t in model.graph.initializer if len(t.dims) == 2)
    assert kinds(model) == [kind, "linear"]
    assert values_of(netcap.analyze(model))["phi"] == pytest.approx((second @ first).sum(), rel=1e-5)
    assert_runs_like_onnxruntime(model)
