"""Files in each released format must keep working. They are never regenerated."""

from pathlib import Path

import pytest

from tests.support.commands import FIXTURES, json_of, saved
from tests.support.nets import Net


def test_a_budget_baseline_and_architecture_of_version_1():
    result = json_of("check", "--config", Path(__file__).parent / "version_1" / "netcap.toml")
    assert [each["value"]["value"] for each in result["budgets"] if each["kind"] == "max_ratio"] == pytest.approx(
        [1] * 4
    )


def test_lower_limits_layers_data_init_and_output_of_version_2():
    result = json_of("check", "--config", Path(__file__).parent / "version_2" / "netcap.toml")
    ratios = [each["value"]["value"] for each in result["budgets"] if each["kind"].endswith("_ratio")]
    assert (ratios, len(result["budgets"]), result["warnings"]) == (pytest.approx([1] * 8), 11, [])


@pytest.fixture
def passing_through(tmp_path):
    """The model of which the first release wrote passed_through.json."""
    net = Net()
    scores = net.dense(net.Relu(net.dense(net.input("n", 2), [[1, 2]])), [[2]])
    model = saved(tmp_path, net.model(scores, net.Identity(net.input("n", 3))))
    return "check", model, "--baseline", Path(__file__).parent / "passed_through.json"


def test_a_baseline_that_counts_a_passed_input_is_compared_with_a_warning(passing_through):
    result = json_of(*passing_through, "--max-ratio", "phi=1", "--min-ratio", "layers=1")
    assert [each["value"]["value"] for each in result["budgets"]] == pytest.approx([6 / 9, 1])
    assert "still counts the input 'x1'" in result["warnings"][0]


def test_a_baseline_from_before_output_is_compared_with_a_warning():
    old = Path(__file__).parent / "version_1"
    options = "--p", 2, "--q", 2, "--input-bound", 1, "--input-norm", 4, "--baseline", old / "baselines.jsonl"
    result = json_of("check", FIXTURES / "cnn.onnx", *options, "--output", "fc", "--max-ratio", "phi=1")
    assert "taken without --output" in result["warnings"][0]
