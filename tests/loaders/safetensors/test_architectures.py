"""Architecture files, starter files and known models."""

import json
import tomllib

import numpy as np
import pytest
from safetensors.numpy import save_file

import netcap
from netcap import NetcapError
from netcap.graph.walk import run
from tests.support.checkpoints import arch_file, assert_same_network, norm_state
from tests.support.commands import FIXTURES, command, json_of, refusal
from tests.support.nets import Net, graph_of, session

CNN = FIXTURES / "cnn.safetensors"
STEPS = ['op = "conv", weights = "conv"', 'op = "relu"', 'op = "max_pool", kernel = 6', 'op = "flatten"']
STEPS.append('op = "linear", weights = "fc"')


def test_a_network_with_every_op_is_the_same_in_both_formats(tmp_path):
    net = Net()
    state = {"c1.weight": net.weights(4, 1, 3, 3), "c1.bias": net.weights(4), "c2.weight": net.weights(4, 4, 2, 2)}
    state |= {"slope.weight": net.weights(8), "fc.weight": net.weights(3, 8), "out.weight": net.weights(2, 3)}
    state |= norm_state("bn", 4)
    x = net.Div(net.Sub(net.input(1, 2, 15, 15), [[[0.5]], [[0.25]]]), 2.0)
    x = net.Conv(x, state["c1.weight"], state["c1.bias"], strides=[2, 1], pads=[1] * 4, dilations=[2, 2], group=2)
    stem = net.Relu(net.BatchNormalization(x, *norm_state("bn", 4).values(), epsilon=0.01))
    x = net.Clip(net.Add(stem, net.Relu(net.Conv(stem, state["c2.weight"], auto_pad="SAME_UPPER"))), 0.0, 6.0)
    x = net.PRelu(net.Concat(x, net.Elu(stem), axis=1), state["slope.weight"][:, None, None])
    x = net.LeakyRelu(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), alpha=0.2)
    x = net.Sigmoid(net.AveragePool(x, kernel_shape=[2, 2], pads=[1] * 4, count_include_pad=1))
    x = net.Tanh(net.dense(net.Flatten(net.GlobalAveragePool(x)), state["fc.weight"]))
    reference = net.model(net.Sigmoid(net.dense(x, state["out.weight"])))
    arch = arch_file(
        tmp_path,
        'op = "normalize", mean = [0.5, 0.25], std = 2',
        'op = "conv", weights = "c1", stride = [2, 1], padding = 1, dilation = 2, groups = 2',
        'op = "batch_norm", weights = "bn", eps = 0.01',
        'op = "relu", name = "stem"',
        'op = "conv", weights = "c2", padding = "same"',
        'op = "relu", name = "branch"',
        'op = "add", inputs = ["stem", "branch"]',
        'op = "relu6", name = "left"',
        'op = "elu", input = "stem", name = "right"',
        'op = "concat", inputs = ["left", "right"]',
        'op = "prelu", weights = "slope"',
        'op = "max_pool", kernel = 2',
        'op = "leaky_relu", slope = 0.2',
        'op = "avg_pool", kernel = 2, stride = 1, padding = 1',
        *(f'op = "{op}"' for op in ("sigmoid", "global_avg_pool", "flatten")),
        'op = "linear", weights = "fc"',
        'op = "tanh"',
        'op = "linear", weights = "out"',
        'op = "sigmoid"',
        input_shape=[8, 2, 15, 15],
    )
    save_file(state, tmp_path / "m.safetensors")
    report = assert_same_network(tmp_path / "m.safetensors", reference, arch=arch)
    assert (report.network.graph, report.network.layered) == ("arch", False)
    x = net.weights(1, 2, 15, 15)
    assert run(graph_of(state, arch=arch), [x])[0] == pytest.approx(run(graph_of(reference), [x])[0], rel=1e-5)


def test_flatten_after_a_kernel_puts_channels_last(tmp_path):
    net = Net()
    kernel, dense = net.weights(2, 3, 2, 4), net.weights(24, 2)
    x = net.Relu(net.Conv(net.input(1, 2, 4, 4), kernel.transpose(3, 2, 0, 1)))
    reference = net.model(net.MatMul(net.Flatten(net.Transpose(x, perm=[0, 2, 3, 1])), dense))
    arch, state = (
        arch_file(tmp_path, *STEPS[:2], *STEPS[3:], input_shape=[1, 2, 4, 4]),
        {"conv/kernel": kernel, "fc/kernel": dense},
    )
    assert_same_network(state, reference, arch=arch)
    x = net.weights(1, 2, 4, 4)
    assert run(graph_of(state, arch=arch), [x])[0][0] == pytest.approx(session(reference).run(None, {"x": x})[0], 1e-4)


def test_outputs_ignore_prefix_and_input_shape(tmp_path):
    state = {"net.a.weight": np.full((1, 2), 2.0), "net.ab.weight": np.full((3, 2), 3.0), "net.step": np.array(1)}
    steps = 'op = "linear", weights = "a", name = "a"', 'op = "linear", weights = "ab.", input = "input", name = "b"'
    with pytest.raises(NetcapError, match=r"uses the tensors net\.step"):
        netcap.analyze(state, arch=arch_file(tmp_path, *steps), prefix="net")
    arch = arch_file(tmp_path, *steps, ignore=["*.step"], outputs=["a", "b"])
    assert netcap.analyze(state, arch=arch, prefix="net").measures["phi"].value == 4 + 18
    assert netcap.analyze(state, arch=arch, prefix="net", input_shape=(1, 5, 2)).measures["phi"].value == 5 * 22
    report = netcap.analyze(state, arch=arch_file(tmp_path, *steps, ignore=["*.step"]), prefix="net")
    assert report.measures["phi"].value == 18
    assert "Steps that reach no output were dropped: a." in report.notes


def test_output_names_a_step_or_its_weights(tmp_path):
    state = {"a.weight": np.full((2, 2), 2.0), "b.weight": np.full((1, 2), 3.0)}
    first, last = ('op = "linear", weights = "a"', 'op = "relu", name = "hidden"'), 'op = "linear", weights = "b"'
    arch = arch_file(tmp_path, *first, last)
    for output, phi, kind in [("a", 8, "linear"), ("hidden", 8, "relu"), ("b #3", 24, "linear")]:
        report = netcap.analyze(state, arch=arch, output=output)
        assert (report.measures["phi"].value, report.layers[-1].kind) == (pytest.approx(phi), kind)
        assert f"measured up to {output!r}" in " ".join(report.notes)
    assert netcap.analyze(state, output=["a", "b"]).network.outputs == 3
    with pytest.raises(NetcapError, match="Did you mean 'hidden'"):
        netcap.analyze(state, arch=arch, output="hiden")
    with pytest.raises(NetcapError, match="one of 'a #1', 'a #3'"):
        netcap.analyze(state, arch=arch_file(tmp_path, *first, first[0], last), output="a")


@pytest.mark.parametrize("tail", ['op = "normalize", std = -1', 'op = "abs"', 'op = "batch_norm", weights = "bn"'])
def test_steps_after_a_head_may_change_the_predictions(tmp_path, tail):
    state, data = {"fc.weight": np.eye(2)} | norm_state("bn", 2), (np.eye(2), np.arange(2))
    steps, ignore = ('op = "linear", weights = "fc"', 'op = "tanh"'), [] if "bn" in tail else "bn.*"
    plain = netcap.analyze(state, arch=arch_file(tmp_path, *steps, 'op = "flatten"'), ignore="bn.*", data=data)
    assert (plain.measures["sample_error"].value, plain.warnings) == (0, ())
    options = {"arch": arch_file(tmp_path, *steps, tail), "ignore": ignore}
    assert "cut off, with what follows it" in netcap.analyze(state, **options).warnings[0]
    with pytest.raises(NetcapError, match=r"may change the predictions.*--output 'fc #1'"):
        netcap.analyze(state, data=data, **options)
    assert netcap.analyze(state, data=data, output="fc #1", **options).measures["sample_error"].value == 0


def test_a_scale_and_an_average_after_a_tanh_are_weights(tmp_path):
    steps = 'op = "conv", weights = "c"', 'op = "tanh"', 'op = "normalize", std = [0.5, 0.25]', 'op = "global_avg_pool"'
    arch = arch_file(tmp_path, *steps, input_shape=[1, 1, 3, 3])
    assert netcap.analyze({"c.weight": np.ones((2, 1, 1, 1))}, arch=arch).measures["phi"].value == pytest.approx(6)


@pytest.mark.parametrize(
    ("number", "step", "words"),
    [
        (2, 'op = "rleu"', "Did you mean 'relu'?"),
        (1, 'op = "conv", weights = "cnov"', "Did you mean 'conv'?"),
        (1, 'op = "conv", weights = "conv", paddng = 1', "Did you mean 'padding'?"),
        (2, 'op = "relu", input = "inptu"', "Did you mean 'input'?"),
        (3, 'op = "max_pool"', "needs the key 'kernel'"),
        (3, 'op = "max_pool", kernel = "2"', "whole number"),
        (3, 'op = "max_pool", kernel = "?"', 'kernel is still "?"'),
        (2, 'op = "add"', "two or more inputs"),
        (2, 'op = "relu", name = "input"', "is taken"),
        (5, 'op = "linear", weights = "conv"', 'Use op = "conv"'),
    ],
)
def test_a_mistake_is_reported_with_its_step(tmp_path, number, step, words):
    arch = arch_file(tmp_path, *STEPS[: number - 1], step, *STEPS[number:], input_shape=[1, 1, 8, 8])
    message = refusal("analyze", CNN, "--arch", arch)
    assert f"arch.toml, step {number}" in message
    assert words in message


def test_mistakes_outside_the_steps(tmp_path):
    assert "Did you mean 'resnet18'?" in refusal("analyze", CNN, "--arch", "resnet-18")
    assert "Choose from: chain, none, resnet18" in refusal("analyze", CNN, "--arch", "vgg")
    assert "Did you mean 'input_shape'?" in refusal("analyze", CNN, "--arch", arch_file(tmp_path, *STEPS, inputshape=1))
    assert "needs an input shape" in refusal("analyze", CNN, "--arch", arch_file(tmp_path, *STEPS))
    (tmp_path / "arch.toml").write_text("layers = [\n{ op = relu }]")
    assert "line 2" in refusal("analyze", CNN, "--arch", tmp_path / "arch.toml")


def test_a_file_saved_on_windows(tmp_path):
    text = (FIXTURES / "cnn.toml").read_text().replace("\n", "\r\n")
    (tmp_path / "arch.toml").write_bytes(text.encode("utf-8-sig"))
    assert_same_network(CNN, FIXTURES / "cnn.onnx", arch=tmp_path / "arch.toml")
    (tmp_path / "arch.toml").write_bytes(text.encode("utf-16"))
    assert "not UTF-8" in refusal("analyze", CNN, "--arch", tmp_path / "arch.toml")


def test_a_starter_file_runs_only_once_it_is_filled_in(tmp_path):
    assert "netcap arch" in refusal("analyze", CNN)
    text, arch = command("arch", CNN).stdout, tmp_path / "arch.toml"
    assert [step["op"] for step in tomllib.loads(text)["layers"]] == ["conv", "?", "flatten", "linear"]
    for undecided, value in [
        ('"?", "?"', "8, 8"),
        ('stride = "?", padding = "?"', "stride = 1"),
        ('  { op = "?" },', '{ op = "relu" }, { op = "max_pool", kernel = 6 },'),
    ]:
        arch.write_text(text)
        assert 'still "?"' in refusal("analyze", CNN, "--arch", arch)
        text = text.replace(undecided, value)
    arch.write_text(text)
    assert_same_network(CNN, FIXTURES / "cnn.onnx", arch=arch)


class ResNet:
    """A ResNet with random weights, as a state dict and as ONNX."""

    def __init__(self, names, depths, widths, layers, stem=64, channels=3, first_stride=1, size=32):
        self.net, self.state = Net(), {}
        net = self.net
        x = net.Relu(self.conv_norm(net.input(1, channels, size, size), names["stem"], channels, stem, 7, 2))
        x, inputs = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), stem
        for stage, (depth, width) in enumerate(zip(depths, widths, strict=True)):
            for index in range(depth):
                stride = 1 if index else 2 if stage else first_stride
                y, before = x, inputs
                for i, (outputs, kernel, step) in enumerate(layers(width, stride)):
                    y = self.conv_norm(
                        net.Relu(y) if i else y, names["layer"](stage, index, i), before, outputs, kernel, step
                    )
                    before = outputs
                if stride > 1 or inputs != width:
                    x = self.conv_norm(x, names["shortcut"](stage), inputs, width, 1, stride)
                x, inputs = net.Relu(net.Add(x, y)), width
        head = {f"{names['head']}.weight": net.weights(7, inputs), f"{names['head']}.bias": net.weights(7)}
        self.state |= head
        self.model = net.model(net.dense(net.Flatten(net.GlobalAveragePool(x)), *head.values()))

    def conv_norm(self, x, names, inputs, outputs, kernel, stride):
        weight, norm = self.net.weights(outputs, inputs, kernel, kernel), norm_state(names[1], outputs)
        self.state |= {f"{names[0]}.weight": weight} | norm
        x = self.net.Conv(x, weight, strides=[stride] * 2, pads=[kernel // 2] * 4)
        return self.net.BatchNormalization(x, *norm.values())


def basic(width, stride):
    return [(width, 3, stride), (width, 3, 1)]


@pytest.fixture(scope="module")
def resnet18():
    names = {
        "stem": ("conv1", "bn1"),
        "layer": lambda stage, index, i: [f"layer{stage + 1}.{index}.{kind}{i + 1}" for kind in ("conv", "bn")],
        "shortcut": lambda stage: [f"layer{stage + 1}.0.downsample.{i}" for i in (0, 1)],
        "head": "fc",
    }
    return ResNet(names, [2] * 4, [64, 128, 256, 512], basic, channels=1)


def test_a_known_name_takes_any_classes_and_input_channels(resnet18):
    assert_same_network(resnet18.state, resnet18.model, arch="resnet18", input_shape="1,1,32,32")
    report = netcap.analyze(resnet18.state, arch="resnet18")
    assert report.input_shapes == {"input": (1, 1, 224, 224)}
    assert "1,1,224,224 (the default)" in " ".join(report.notes)


@pytest.mark.parametrize(
    ("arch", "change", "words"),
    [
        ("resnet18", {"conv1.weight": np.ones((64, 3, 3, 3))}, "'conv1.weight' has the shape"),
        ("resnet18", {"conv1.bias": np.ones(64)}, "has no tensors conv1.bias"),
        ("resnet34", {}, "'layer1.2.conv1.weight' is missing"),
    ],
)
def test_a_known_name_needs_that_models_tensors(resnet18, arch, change, words):
    with pytest.raises(NetcapError, match=words):
        netcap.analyze(resnet18.state | change, arch=arch)


def test_timms_config(tmp_path, resnet18):
    save_file(resnet18.state, tmp_path / "model.safetensors")
    config = {"architecture": "resnet18", "pretrained_cfg": {"input_size": [1, 32, 32]}, "model_args": {"in_chans": 1}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert assert_same_network(tmp_path, resnet18.model).network.graph == "config"
    for change in ({"architecture": "resnet18d"}, {"global_pool": "max"}, {"model_args": {"output_stride": 8}}):
        (tmp_path / "config.json").write_text(json.dumps(config | change))
        assert "variant" in refusal("analyze", tmp_path)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"architecture": "resnetblur18"}, "'resnetblur18', not resnet18"),
        ({"architecture": "my_net", "pretrained_cfg": {}}, "'my_net', not resnet18"),
        ({"architecture": "resnet18", "model_args": {"act_layer": "silu"}}, "act_layer = 'silu'"),
        ({"global_pool": "max"}, "global_pool = 'max'"),
        ({"model": {"activation": "GELU"}}, "activation = 'GELU'"),
        ({"architecture": "ResNet-18", "activation": "relu"}, None),
    ],
)
def test_a_known_name_must_agree_with_the_config(tmp_path, resnet18, config, words):
    save_file(resnet18.state, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config))
    arguments = "analyze", tmp_path, "--arch", "resnet18", "--input-shape", "1,1,32,32"
    assert words in refusal(*arguments) if words else command(*arguments).exit_code == 0


@pytest.mark.parametrize(
    ("settings", "layers"),
    [
        ({"layer_type": "basic", "downsample_in_first_stage": True}, basic),
        ({}, lambda width, stride: [(width // 4, 1, 1), (width // 4, 3, stride), (width, 1, 1)]),
        ({"downsample_in_bottleneck": True}, lambda w, stride: [(w // 4, 1, stride), (w // 4, 3, 1), (w, 1, 1)]),
    ],
)
def test_transformers_config(tmp_path, settings, layers):
    def pair(module):
        return f"resnet.{module}.convolution", f"resnet.{module}.normalization"

    names = {
        "stem": pair("embedder.embedder"),
        "layer": lambda stage, index, i: pair(f"encoder.stages.{stage}.layers.{index}.layer.{i}"),
        "shortcut": lambda stage: pair(f"encoder.stages.{stage}.layers.0.shortcut"),
        "head": "classifier.1",
    }
    resnet = ResNet(names, [1, 2], [8, 16], layers, stem=8, first_stride=1 + ("layer_type" in settings))
    save_file(resnet.state, tmp_path / "model.safetensors")
    config = {"model_type": "resnet", "depths": [1, 2], "hidden_sizes": [8, 16], "embedding_size": 8} | settings
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_same_network(tmp_path, resnet.model, input_shape="1,3,32,32")
    (tmp_path / "arch.toml").write_text(command("arch", tmp_path).stdout)
    assert_same_network(tmp_path, resnet.model, input_shape="1,3,32,32", arch=tmp_path / "arch.toml")
    (tmp_path / "config.json").write_text(json.dumps(config | {"hidden_act": "silu"}))
    assert "hidden_act = 'silu'" in refusal("analyze", tmp_path)


def test_tensors_lists_any_file(tmp_path):
    wide = np.ones((2, 2**19), np.float16)
    state = {"m": np.array([[3.0, 4], [0, -12]]), "v": np.array([1, -2]), "bad": np.array([np.inf]), "wide": wide}
    save_file(state | {"empty": np.ones((0, 2))}, tmp_path / "m.safetensors")
    listing = {each.pop("name"): each for each in json_of("tensors", tmp_path, "--p", 2, "--q", 1)["tensors"]}
    norms = {name: each["norm"] and each["norm"]["value"] for name, each in listing.items()}
    assert norms == {"m": 17, "v": 3, "bad": None, "empty": 0, "wide": pytest.approx(2 * 2**9.5)}
    assert (listing["v"]["dtype"], listing["v"]["shape"]) == ("int64", [2])
    in_both = [json_of("tensors", FIXTURES / f"cnn.{kind}")["tensors"] for kind in ("onnx", "safetensors")]
    assert sorted(in_both[0], key=lambda each: each["name"]) == in_both[1]


def test_a_bare_resnet_is_told_its_name(tmp_path, resnet18):
    save_file(resnet18.state, tmp_path / "a.safetensors")
    for arch in (None, "chain", "resnet50"):
        with pytest.raises(NetcapError, match=r"give --arch resnet18\."):
            netcap.analyze(tmp_path, arch=arch)
    assert "--arch resnet18." in command("arch", tmp_path).stdout.replace("\n# ", " ")
    assert "resnet" not in refusal("analyze", CNN)
