"""Keras's layouts, each against the same arithmetic done with channels last, and the lines that convert a file."""

import sys
import textwrap
import tomllib
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file

import netcap
from netcap.graph.walk import run
from tests.support.checkpoints import arch_file, assert_same_network
from tests.support.commands import command, refusal
from tests.support.nets import chain, graph_of, random_layers

FLATTEN_AND_DENSE = 'op = "flatten"', 'op = "linear", weights = "d"'


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


IMAGE = normal(4, 5, 3)


def assert_computes(features, state, folder, *steps):
    """The steps must turn the image into these features, which a dense layer then reads."""
    dense = normal(features.size, 2)
    arch = arch_file(folder, *steps, *FLATTEN_AND_DENSE, input_shape=[1, 3, 4, 5])
    (scores,) = run(graph_of(state | {"d/kernel": dense}, arch=arch), [np.moveaxis(IMAGE, -1, 0)])
    assert scores.ravel() == pytest.approx(features.ravel() @ dense)


def test_flatten_puts_channels_last_without_a_convolution(tmp_path):
    assert_computes(IMAGE / [1, 0.1, 0.01], {}, tmp_path, 'op = "normalize", std = [1, 0.1, 0.01]')


def test_a_dense_layer_acts_on_the_channels_of_the_input(tmp_path):
    kernel = normal(3, 6)
    assert_computes(IMAGE @ kernel, {"a/kernel": kernel}, tmp_path, 'op = "linear", weights = "a"')


@pytest.mark.parametrize("leaf", ["kernel", "depthwise_kernel"])
@pytest.mark.parametrize("multiplier", [1, 2, 3])
def test_a_depthwise_kernel(tmp_path, leaf, multiplier):
    kernel, bias = normal(2, 2, 3, multiplier), normal(3 * multiplier)
    features = np.einsum("hwcij,ijcm->hwcm", sliding_window_view(IMAGE, (2, 2), (0, 1)), kernel).reshape(3, 4, -1)
    state = {f"c/{leaf}": kernel, "c/bias": bias}
    assert_computes(features + bias, state, tmp_path, 'op = "conv", weights = "c", groups = 3')


def test_the_starter_file_has_the_groups_of_a_depthwise_kernel(tmp_path):
    shapes = {"c1/kernel": (2, 2, 3, 2), "c1/bias": (6,), "c2/kernel": (1, 1, 6, 4)}
    save_file({name: normal(*shape) for name, shape in shapes.items()}, tmp_path / "m.safetensors")
    steps = tomllib.loads(command("arch", tmp_path).stdout)["layers"]
    assert [step.get("groups") for step in steps if step["op"] == "conv"] == [3, None]


def test_a_depthwise_kernel_is_never_read_as_a_full_one(tmp_path):
    arch = arch_file(tmp_path, 'op = "conv", weights = "c"', input_shape=[1, 3, 4, 5])
    with pytest.raises(netcap.NetcapError, match="groups = 3"):
        netcap.analyze({"c/depthwise_kernel": normal(2, 2, 3, 1)}, arch=arch)


@pytest.mark.parametrize(
    ("leaf", "shape"), [("alpha", (4, 5, 3)), ("alpha", (1, 1, 3)), ("alpha", (4, 1, 1)), ("negative_slope", ())]
)
def test_prelu(tmp_path, leaf, shape):
    slopes = normal(*shape, 1)[..., 0]
    features = np.where(IMAGE < 0, slopes * IMAGE, IMAGE)
    assert_computes(features, {f"p/{leaf}": slopes}, tmp_path, 'op = "prelu", weights = "p"')


def test_the_conversion_keeps_layers_that_share_a_name(tmp_path, monkeypatch):
    """As when a loaded model gets a new head: Keras then calls two layers dense."""

    def dense(weight, bias):
        def variable(name, values):
            return SimpleNamespace(name=name, path=f"dense/{name}", numpy=values.copy)

        return SimpleNamespace(weights=[variable("kernel", weight.T), variable("bias", bias)])

    def model(*layers):
        return SimpleNamespace(layers=layers, weights=[weight for layer in layers for weight in layer.weights])

    layers = random_layers(0, 4, 4, 4, 4)
    first, second, head = (dense(*layer) for layer in layers)
    loaded = model(SimpleNamespace(weights=[]), model(first, second), head)
    keras = SimpleNamespace(models=SimpleNamespace(load_model=lambda path, **keywords: loaded))
    monkeypatch.setitem(sys.modules, "keras", keras)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.keras").touch()
    exec(textwrap.dedent(refusal("analyze", "model.keras").partition("Convert it:\n")[2]), {})
    assert_same_network("model.safetensors", chain(*layers))
