"""A command offers --arch none only if it then takes it."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support.commands import command, refusal, saved
from tests.support.nets import Net


@pytest.fixture
def unreadable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = Net()
    saved(tmp_path, net.model(net.dense(net.Sin(net.input("n", 2)), net.weights(2, 2))))
    save_file({"a.weight": net.weights(3, 2), "b.weight": net.weights(5, 7)}, "model.safetensors")
    np.savez("data.npz", x=net.weights(6, 2), y=[0, 1] * 3)


@pytest.mark.parametrize("model", ["model.onnx", "model.safetensors"])
@pytest.mark.parametrize("words", ["lipschitz", "explain", "rewrite --to unit -o out.onnx", "certify --data data.npz"])
def test_a_command_that_needs_a_graph_does_not_offer_to_do_without(unreadable, model, words):
    assert "--arch none" in refusal("analyze", model)
    assert "--arch none" not in refusal(*words.split(), model)


def test_held_out_examples_need_no_graph_if_the_model_runs(unreadable):
    words = "certify", "--data", "data.npz", "--held-out"
    assert "--arch none" not in refusal(*words, "model.safetensors")
    assert "--arch none" in refusal(*words, "model.onnx")
    assert command(*words, "model.onnx", "--arch", "none").exit_code == 0
