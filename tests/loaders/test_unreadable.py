"""Which refusals are for want of a graph, and what they advise."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import netcap
from netcap.errors import ARCH_NONE, NetcapError, NoGraph
from tests.support.commands import command, saved
from tests.support.nets import Net, chain, ints

MATRIX, VECTOR = np.ones((4, 4), np.float32), np.ones(4, np.float32)


def refusal(model, **options):
    with pytest.raises(NetcapError) as caught:
        netcap.analyze(model, **options)
    return caught.value


def around(block, opset=19):
    net = Net(opset)
    x = net.Relu(net.dense(net.input("n", 4), MATRIX))
    return net.model(net.dense(block(net, x), MATRIX))


def assert_offers_arch_none(error):
    assert isinstance(error, NoGraph)
    assert error.remedy.endswith(ARCH_NONE)
    assert str(error).count("--arch none") == 1


@pytest.mark.parametrize(
    "model",
    [
        around(lambda net, x: net.LayerNormalization(x, VECTOR)),
        around(lambda net, x: net.Mul(x, net.dense(x, MATRIX))),
        around(lambda net, x: net.Cast(net.Cast(x, to=6), to=1)),
        around(lambda net, x: net.Dropout(x, 0.5, np.array(True))),
        around(lambda net, x: net.Celu(x, alpha=-1.0)),
        around(lambda net, x: net.Pad(x, ints(0, 0, 0, 0), mode="mirror")),
        around(lambda net, x: x, opset=5),
        {"conv.weight": np.ones((2, 2, 3, 3), np.float32)},
        {"a.weight": MATRIX, "b.weight": MATRIX},
        {"0.weight": MATRIX.astype(np.int8)},
    ],
)
def test_a_valid_model_without_a_graph_is_offered_arch_none(model):
    assert_offers_arch_none(refusal(model))


def test_the_offer_comes_after_that_of_an_earlier_output():
    net = Net()
    error = refusal(net.model(net.Sin(net.dense(net.input("n", 4), MATRIX))))
    assert error.remedy.endswith(f"give --output t0\n{ARCH_NONE}")


def test_a_network_of_depth_0_is_offered_it_too():
    net = Net()
    assert_offers_arch_none(refusal(net.model(net.Identity(net.input("n", 4)))))


def test_a_fault_in_the_file_or_the_options_is_not(tmp_path):
    free, cut_off = Net(), saved(tmp_path, chain(MATRIX))
    cut_off.write_bytes(cut_off.read_bytes()[:-20])
    errors = [
        refusal(cut_off),
        refusal(chain(MATRIX * np.nan)),
        refusal(around(lambda net, x: net.BatchNormalization(x, VECTOR, VECTOR, VECTOR, -VECTOR))),
        refusal(around(lambda net, x: net.Div(x, 0.0))),
        refusal(around(lambda net, x: net.Reshape(x, ints(-1, 3)))),
        refusal(free.model(free.dense(free.input("n", "width"), MATRIX))),
        refusal(chain(MATRIX), input_shape=(1, 5)),
        refusal(chain(MATRIX), output="nothing"),
        refusal({"0.weight": MATRIX}, arch="resnet18"),
        refusal({"0.weight": MATRIX}, arch="chian"),
        refusal({"0.weight_v": MATRIX * np.nan, "0.weight_g": VECTOR[:, None]}),
    ]
    assert not [str(error) for error in errors if isinstance(error, NoGraph) or "--arch none" in str(error)]


def checkpoint(folder, tensors, config=None, name="model.safetensors"):
    save_file(tensors, folder / name)
    if config:
        (folder / "config.json").write_text(json.dumps(config))
    return folder / name


CONVOLUTION = {"stem.weight": np.ones((4, 2, 3, 3), np.float32)}


@pytest.mark.parametrize(
    ("tensors", "config", "words"),
    [
        ({"layers.0.self_attn.q_proj.weight": MATRIX}, None, "shows attention"),
        ({"rnn.weight_hh_l0": MATRIX}, None, "a recurrent cell"),
        ({"norm.weight": VECTOR, "norm.bias": VECTOR}, None, "layer or group norm"),
        ({}, {"hidden_act": "gelu", "num_attention_heads": 2}, "num_attention_heads in config.json"),
        ({}, {"text_config": {"rms_norm_eps": 1e-6}}, "rms_norm_eps in config.json"),
    ],
)
def test_no_export_is_advised_that_would_be_refused(tmp_path, tensors, config, words):
    path = checkpoint(tmp_path, CONVOLUTION | tensors, config)
    error = refusal(path)
    assert_offers_arch_none(error)
    assert words in error.remedy
    starter = command("arch", path).stdout
    assert "would not help" in starter
    assert "torch.onnx.export" not in error.remedy + starter


def test_an_export_is_advised_for_channel_attention(tmp_path):
    error = refusal(checkpoint(tmp_path, CONVOLUTION | {"channel_attention.fc.weight": MATRIX}))
    assert "torch.onnx.export" in error.remedy


@pytest.mark.parametrize("arch", [None, "chain"])
@pytest.mark.parametrize(
    ("down", "up", "name"),
    [
        ("0.lora_A", "0.lora_B", "model.safetensors"),
        ("fc.lora_A.default", "fc.lora_B.default", "model.safetensors"),
        ("fc.lora_linear_layer.down", "fc.lora_linear_layer.up", "model.safetensors"),
        ("fc.loraA", "fc.loraB", "model.safetensors"),
        ("fc.adapter_down", "fc.adapter_up", "model.safetensors"),
        ("fc.lora_down", "fc.lora_up", "model.safetensors"),
        ("0", "1", "adapter_model.safetensors"),
    ],
)
def test_an_adapter_is_no_chain(tmp_path, down, up, name, arch):
    tensors = {f"{down}.weight": np.ones((2, 5), np.float32), f"{up}.weight": np.ones((3, 2), np.float32)}
    error = refusal(checkpoint(tmp_path, tensors, name=name), arch=arch)
    assert_offers_arch_none(error)
    assert "adapter" in error.cause
