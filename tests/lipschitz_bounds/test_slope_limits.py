"""A limit on a slope passes only if it is true of the file."""

import numpy as np
import pytest

import netcap
from tests.support.commands import FIXTURES, command, refusal, saved
from tests.support.nets import Net, session

SLOPES = ["lipschitz", "lipschitz_2", "lipschitz_2_on_box", "lipschitz_on_box"]


def saturating():
    """Its two units cancel, until the rounding holds the first at 6."""
    net, grid = Net(), (np.array(6 / 255, np.float32), np.array(0, np.uint8))
    units = net.dense(net.input("n", 1), [[1.0], [0.25]])
    return net.model(net.dense(net.DequantizeLinear(net.QuantizeLinear(units, *grid), *grid), [[1.0, -4.0]]))


@pytest.mark.parametrize("name", SLOPES)
def test_no_limit_holds_for_a_file_that_quantizes_activations(tmp_path, name):
    (y,) = session(saturating()).run(None, {"x": np.float32([[8], [20]])})
    assert y[0, 0] - y[1, 0] == pytest.approx(12, rel=0.01)
    assert "quantized" in refusal("check", saved(tmp_path, saturating()), "--box", "8:20", "--max", f"{name}=100")


def test_a_quantized_file_has_no_bracket(tmp_path):
    assert "quantized" in refusal("lipschitz", saved(tmp_path, saturating()), "--box", "8:20")


def test_quantized_weights_alone_are_exact():
    net = Net()
    weight = net.DequantizeLinear(np.int8([[3, 4]]), np.array(0.5, np.float32))
    assert netcap.lipschitz(net.model(net.dense(net.input("n", 2), weight))).slopes["2"].upper.value == pytest.approx(
        2.5
    )


@pytest.mark.parametrize("name", SLOPES)
def test_a_limit_does_not_pass_over_a_factor_that_was_cut_off(tmp_path, name):
    net = Net()
    scores = net.dense(net.input("n", 1), [[1.0]])
    net.Mul(net.Tanh(scores), 10.0)
    check = "check", saved(tmp_path, net.model()), "--box", "-1:1", "--max", f"{name}=2"
    assert f"--output {scores}" in refusal(*check)
    assert command(*check, "--output", scores).exit_code == 0


def test_a_limit_holds_for_the_scores_before_a_plain_head(tmp_path):
    net = Net()
    model = net.model(net.Softmax(net.dense(net.input("n", 1), [[1.0], [-1.0]])))
    assert command("check", saved(tmp_path, model), "--max", "lipschitz_2=1.5").exit_code == 0


def test_a_limit_on_one_point_cannot_fail():
    assert "fixes every input" in refusal("check", FIXTURES / "xor.onnx", "--box", "1:1", "--max", "lipschitz_on_box=1")
