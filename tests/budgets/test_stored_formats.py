"""Files in each released format must keep working. They are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support.commands import FIXTURES, json_of, refusal, saved
from tests.support.folders import write_folder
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


def large_weights():
    """From closed forms, since a generator's stream may change. The first spans several blocks of a sketch."""
    wave = np.sin(np.arange(300_000) ** 2 % 1009).reshape(1000, 300)
    mask = np.triu(np.full(6, -np.inf))[2]
    return {"embed.weight": wave.astype(np.float32), "norm.gamma": np.arange(5000, dtype=np.float16), "mask": mask}


def test_sketches_and_the_keys_of_version_3(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "version_3", tmp_path / "tests" / "budgets" / "version_3")
    shutil.copytree(FIXTURES, tmp_path / "fixtures")
    save_file({f"body.{name}": values for name, values in large_weights().items()}, folder / "tuned.safetensors")
    results = json_of("check", "--config", folder / "netcap.toml")
    ratios = [each["value"]["value"] for result in results for each in result["budgets"] if "ratio" in each["kind"]]
    assert (ratios, [len(result["budgets"]) for result in results]) == (pytest.approx([1] * 3), [4, 2, 2])


def base_folder():
    """With a weak row, codes, a subfolder, a long and a secret setting, and a text file."""
    wave = large_weights()["embed.weight"] * np.where(np.arange(1000) == 7, 0.01, 1)[:, None].astype(np.float32)
    tensors = {"embed.weight": wave, "mix.weight": wave[:9, :9].copy(), "lm.bias": np.ones(3, np.float32)}
    return {
        "model.safetensors": tensors | {"qweight": (np.arange(600_000, dtype=np.int32) % 1009).reshape(600, 1000)},
        "2_Dense/model.safetensors": {"linear.weight": wave[10:20].copy()},
        "config.json": {"act": "gelu", "sizes": list(range(200)), "api_key": "abc", "id2label": {"0": "a"}},
        "vocab.txt": "one\ntwo\n",
    }


@pytest.mark.parametrize(("zeroed_row", "status"), [(7, 0), (8, 1)])
def test_settings_units_codes_graphs_and_probes_of_version_4(tmp_path, zeroed_row, status):
    folder = shutil.copytree(Path(__file__).parent / "version_4", tmp_path / "tests" / "budgets" / "version_4")
    shutil.copytree(FIXTURES, tmp_path / "fixtures")
    files = base_folder()
    tensors, files["config.json"]["id2label"] = files["model.safetensors"], {"0": "b"}
    tensors["head.weight"], tensors["embed.weight"][zeroed_row] = tensors.pop("lm.bias"), 0
    write_folder(folder / "tuned", files)
    results = json_of("check", "--config", folder / "netcap.toml", status=status)
    assert [len(result["budgets"]) for result in results] == [7, 4, 3]
    assert ("dead_units" in [each["name"] for each in results[0]["budgets"] if not each["passed"]]) == bool(status)


@pytest.mark.parametrize("name", ["changes", "median_drift", "dead_units", "unchanged"])
def test_a_new_limit_with_an_old_baseline_says_to_record_again(name, monkeypatch):
    monkeypatch.chdir(Path(__file__).parent / "version_3")
    message = refusal("check", FIXTURES / "chain.onnx", "--baseline", "baselines.jsonl", "--max", f"{name}=0.5")
    assert "earlier netcap" in message
    assert "--update-baseline" in message


def test_an_old_baseline_holds_codes_by_their_sketch_and_knows_no_subfolder(tmp_path):
    files = {"model.safetensors": base_folder()["model.safetensors"]}
    line = json_of("analyze", write_folder(tmp_path / "model", files), "--arch", "none")
    del line["format_version"], line["tensors"][-1]["integers"]
    (tmp_path / "old.json").write_text(json.dumps(line))
    arguments = "check", tmp_path / "model", "--baseline", tmp_path / "old.json", "--max", "drift=0.3"
    assert json_of(*arguments)["passed"]
    write_folder(tmp_path / "model", base_folder())
    assert "did not read subfolders" in refusal(*arguments)
    files["model.safetensors"]["qweight"] += 1
    write_folder(tmp_path / "model", files)
    assert "other codes" in refusal(*arguments)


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
