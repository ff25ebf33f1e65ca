"""What onnxruntime's and PyTorch's quantizers write, each against its float model, and on data against onnxruntime."""

import io
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnxruntime.quantization import QuantFormat, QuantType

import netcap
from netcap import NetcapError
from tests.support.commands import FIXTURES
from tests.support.deployed import (
    DeployedNet,
    both_runs,
    examples,
    operators,
    optimized,
    quantized,
    share_that_differs,
)
from tests.support.nets import ints, session, values_of


def dense(net, x, inputs, outputs):
    return net.dense(x, net.weights(outputs, inputs) / inputs**0.5, net.weights(outputs) / 4)


def conv(net, x, inputs, outputs, **attributes):
    weight = net.weights(outputs, inputs, 3, 3) / (3 * inputs**0.5)
    return net.Conv(x, weight, net.weights(outputs) / 4, pads=[1] * 4, **attributes)


def mlp(net, prepare=lambda x: x, activation="Relu"):
    x = net.add(activation, dense(net, prepare(net.input("n", 8)), 8, 16))
    x = net.Relu(net.Add(net.MatMul(x, net.weights(16, 12) / 4), net.weights(12) / 4))
    return dense(net, x, 12, 4)


def residual(net):
    x = net.Relu(conv(net, net.input("n", 3, 8, 8), 3, 8))
    x = net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.Relu(net.Add(x, conv(net, net.Relu(conv(net, x, 8, 8)), 8, 8)))
    x = net.Concat(x, net.Relu(conv(net, x, 8, 4)), axis=1)
    return dense(net, net.Flatten(net.GlobalAveragePool(x)), 12, 4)


def smooth(net):
    x = net.LeakyRelu(conv(net, net.input("n", 3, 6, 6), 3, 8), alpha=0.1)
    x = net.Sigmoid(conv(net, net.AveragePool(x, kernel_shape=[3, 3], strides=[3, 3]), 8, 8))
    x = net.Mul(x, net.weights(8, 1, 1))
    return net.Softmax(dense(net, net.Flatten(x), 32, 4))


def moving(net):
    x = net.Relu(conv(net, net.input("n", 3, 4, 4), 3, 8))
    x = net.Resize(net.Pad(x, ints(0, 0, 1, 0, 0, 0, 0, 1)), "", [1, 1, 2, 2], mode="nearest")
    first, second = net.Split(net.Transpose(x, perm=[0, 1, 3, 2]), ints(4, 4), axis=1, outputs=2)
    x = net.Relu(net.Add(conv(net, first, 4, 4, strides=[4, 4]), conv(net, second, 4, 4, strides=[4, 4])))
    return dense(net, net.Reshape(x, ints(-1, 36)), 36, 4)


def pool_before_relu(net):
    x = net.MaxPool(conv(net, net.input("n", 3, 6, 6), 3, 8), kernel_shape=[2, 2], strides=[2, 2])
    return dense(net, net.Flatten(net.Relu(x)), 72, 4)


def built(network, opset=19, **options):
    net = DeployedNet(opset)
    return net.model(network(net, **options))


def layers(model):
    return [(layer["kind"], layer["level"], layer["units"]) for layer in netcap.analyze(model).to_dict()["layers"]]


def assert_same_network(model, twin, tolerance=0.03):
    assert layers(model) == layers(twin)
    assert values_of(netcap.analyze(model, 2, 2)) == pytest.approx(values_of(netcap.analyze(twin, 2, 2)), rel=tolerance)


def assert_rounds_like_onnxruntime(model, x, most=0.1):
    values, expected = both_runs(model, x)
    assert share_that_differs(values, expected) <= most
    assert np.abs(values - expected).max() < 0.03 * np.ptp(expected)


UNSIGNED = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
OPERATORS = {"quant_format": QuantFormat.QOperator}
FORMS = {
    "qdq": {},
    "qdq unsigned": UNSIGNED,
    "qdq per channel": {"per_channel": True},
    "qdq symmetric": {"extra_options": {"ActivationSymmetric": True}},
    "qdq keeping activations": {"extra_options": {"QDQKeepRemovableActivations": True}},
    "qdq with float weights": {"per_channel": True, "extra_options": {"AddQDQPairToWeight": True}},
    "qdq with a pair for each reader": {"extra_options": {"DedicatedQDQPair": True}},
    "qdq of com.microsoft": {"extra_options": {"UseQDQContribOps": True}},
    "qoperator": OPERATORS | UNSIGNED,
    "qoperator per channel": OPERATORS
    | {"per_channel": True, "reduce_range": True, "activation_type": QuantType.QUInt8},
    "qoperator signed": OPERATORS | {"reduce_range": True},
}


@pytest.mark.parametrize("network", [mlp, residual, smooth, moving, pool_before_relu])
@pytest.mark.parametrize("form", FORMS)
def test_a_static_model_is_its_float_model_and_rounds_on_data(tmp_path, network, form):
    twin = built(network)
    model = quantized(twin, tmp_path, examples(twin, 200), **FORMS[form])
    # In this form the quantizer drops a ReLU after a pool without moving the zero point, and so changes the network.
    if network is not pool_before_relu or "qoperator" not in form:
        assert_same_network(model, twin)
    if network is not smooth:
        # Beyond the range of the calibration, so that it saturates too.
        assert_rounds_like_onnxruntime(model, examples(twin, 30, -1.5, 1.5, seed=2))


@pytest.mark.parametrize("network", [mlp, residual])
@pytest.mark.parametrize(
    ("activations", "weights", "tolerance"),
    [("QUInt16", "QInt16", 1e-4), ("QInt16", "QInt8", 0.03), ("QUInt8", "QInt4", 0.3), ("QUInt8", "QUInt4", 0.3)],
)
def test_4_and_16_bits(tmp_path, network, activations, weights, tolerance):
    twin = built(network, 21)
    types = {"activation_type": QuantType[activations], "weight_type": QuantType[weights]}
    model = quantized(twin, tmp_path, examples(twin, 200), per_channel=True, **types)
    assert_same_network(model, twin, tolerance)
    assert_rounds_like_onnxruntime(model, examples(twin, 30, seed=2), 0.5 if "16" in activations else 0.1)


@pytest.mark.parametrize("network", [mlp, residual])
@pytest.mark.parametrize("fused", [False, True])
def test_the_dynamic_form(tmp_path, network, fused):
    twin = built(network)
    model = quantized(twin, tmp_path, weight_type=QuantType.QUInt8, per_channel=network is mlp)
    if fused:
        model = onnx.load(optimized(model, tmp_path))
    assert ("DynamicQuantizeMatMul" if fused else "MatMulInteger") in operators(model)
    assert_same_network(model, twin)
    assert_rounds_like_onnxruntime(
        model, examples(twin, 30) * np.arange(30, dtype=np.float32).reshape(-1, *[1] * (1 if network is mlp else 3))
    )


@pytest.mark.parametrize("network", [mlp, residual, smooth])
@pytest.mark.parametrize("level", ["ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"])
def test_a_qdq_model_after_the_optimizer(tmp_path, network, level):
    twin = built(network)
    model = quantized(twin, tmp_path, examples(twin, 200), **UNSIGNED)
    assert_same_network(optimized(model, tmp_path, level), twin)


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
@pytest.mark.parametrize(
    ("prepare", "low", "high"),
    [
        (lambda net, x: x, 0, 1),
        (lambda net, x: net.Div(x, 255.0), 0, 255),
        (lambda net, x: net.Mul(x, 1 / 255), 0, 255),
        (lambda net, x: net.Div(net.Sub(x, 128.0), 64.0), 0, 255),
        (lambda net, x: net.Relu(net.Mul(x, 2.0)), -1, 1),
    ],
    ids=["unsigned", "x / 255", "x * (1 / 255)", "centred", "signed, then a ReLU"],
)
def test_only_a_signed_input_can_have_lost_a_relu(tmp_path, form, prepare, low, high):
    net = DeployedNet()
    twin = net.model(mlp(net, lambda x: prepare(net, x)))
    assert_same_network(quantized(twin, tmp_path, examples(twin, 200, low, high), **FORMS[form]), twin)


def spelled_gelu(net, x):
    return net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, 2**0.5)), 1.0)), 0.5)


ACTIVATIONS = {
    "gelu": lambda net, x: net.Gelu(x),
    "spelled gelu": spelled_gelu,
    "silu": lambda net, x: net.Mul(x, net.Sigmoid(x)),
    "hard swish": lambda net, x: net.Mul(x, net.HardSigmoid(x, alpha=1 / 6)),
    "tanh": lambda net, x: net.Tanh(x),
}


def with_activation(name):
    net = DeployedNet(20)
    return net.model(dense(net, ACTIVATIONS[name](net, dense(net, net.input("n", 8), 8, 16)), 16, 4))


@pytest.mark.parametrize("form", ["qdq", "qdq with a pair for each reader", "qoperator"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_roundings_inside_an_activation_are_views(tmp_path, form, activation):
    twin = with_activation(activation)
    model = quantized(twin, tmp_path, examples(twin, 200, -3, 3), **FORMS[form])
    assert_same_network(model, twin)
    assert_rounds_like_onnxruntime(model, examples(twin, 30, -3, 3, seed=2))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_after_the_optimizer(tmp_path, activation):
    twin = with_activation(activation)
    assert_same_network(optimized(twin, tmp_path), twin, 1e-6)


@pytest.mark.parametrize("network", [mlp, residual, smooth, moving])
def test_a_fused_float_model_has_the_same_numbers(tmp_path, network):
    model = onnx.load(optimized(built(network), tmp_path))
    assert operators(model) & {"FusedConv", "FusedGemm"}
    assert_same_network(model, built(network), 1e-6)


def test_onnxruntimes_own_format_and_layout_name_the_level_to_save(tmp_path):
    with pytest.raises(NetcapError, match="ORT_ENABLE_EXTENDED"):
        netcap.analyze(optimized(built(mlp), tmp_path, name="model.ort"))
    net = DeployedNet()
    net.add("ReorderInput", net.input(1, 8, 2, 2), domain="com.microsoft.nchwc")
    with pytest.raises(NetcapError, match=r"nchwc.*ORT_ENABLE_EXTENDED"):
        netcap.analyze(net.model())


def test_an_embedding_table_of_integers(tmp_path):
    net = DeployedNet()
    x = net.Flatten(net.Gather(net.weights(7, 4), net.input("n", 2, dtype=np.int64)))
    twin = net.model(dense(net, net.Relu(dense(net, x, 8, 16)), 16, 4))
    model = quantized(twin, tmp_path, weight_type=QuantType.QUInt8)
    assert [node.op_type for node in model.graph.node[:2]] == ["Gather", "DequantizeLinear"]
    assert_same_network(model, twin)
    assert_rounds_like_onnxruntime(model, np.random.default_rng(0).integers(0, 7, (30, 2)))


def test_a_budget_with_data_finds_the_error_that_onnxruntime_has():
    data = np.load(FIXTURES / "int8" / "validation.npz")
    path = FIXTURES / "int8" / "miscalibrated.onnx"
    (scores,) = session(onnx.load(path)).run(None, {"x": data["x"]})
    own = np.take_along_axis(scores, data["y"][:, None], 1)
    wrong_or_tied = np.mean((scores >= own).sum(1) > 1)
    assert wrong_or_tied > 0.4
    report = netcap.analyze(path, data=FIXTURES / "int8" / "validation.npz")
    assert values_of(report)["sample_error"] == pytest.approx(wrong_or_tied, abs=0.003)


def test_an_image_of_bytes_keeps_its_scale(tmp_path):
    net = DeployedNet()
    x = net.Div(net.Cast(net.input("n", 8, dtype=np.uint8), to=TensorProto.FLOAT), 255.0)
    twin = net.model(dense(net, net.Relu(dense(net, x, 8, 16)), 16, 4))
    assert_same_network(quantized(twin, tmp_path, examples(twin, 200, 0, 255).astype(np.uint8)), twin)


@pytest.mark.parametrize("stage", ["converted", "in training"])
def test_pytorchs_quantization(stage):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn, eager = torch.nn, torch.ao.quantization

    def exported(module):
        content = io.BytesIO()
        torch.onnx.export(module, x[:1], content, dynamo=False, opset_version=17)
        return onnx.load_from_string(content.getvalue())

    x = torch.randn(64, 2, 6, 6)
    steps = [
        nn.Conv2d(2, 8, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32, 16),
        nn.ReLU(),
        nn.Linear(16, 4),
    ]
    with warnings.catch_warnings(action="ignore"):
        module = nn.Sequential(eager.QuantStub(), *steps, eager.DeQuantStub()).eval()
        twin = exported(module)
        module = eager.fuse_modules(module, [["1", "2"], ["5", "6"]])
        if stage == "converted":
            module.qconfig = eager.get_default_qconfig("fbgemm")
            module = eager.prepare(module)
            module(x)
            module = eager.convert(module)
        else:
            module.qconfig = eager.get_default_qat_qconfig("fbgemm", version=0)
            module = eager.prepare_qat(module.train())
            module(x)
            module.apply(eager.disable_observer).eval()
        model = exported(module)
    assert "QuantizeLinear" in operators(model)
    assert_same_network(model, twin)
    assert_rounds_like_onnxruntime(model, x.numpy())
