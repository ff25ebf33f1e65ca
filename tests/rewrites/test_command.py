import os
from dataclasses import replace

import onnx
import pytest

from netcap import rewrites
from tests.support.commands import FIXTURES, command, json_of, refusal, saved
from tests.support.nets import chain, random_layers

CHAIN = FIXTURES / "chain.onnx"


def test_the_measures_after_are_those_of_the_written_file(tmp_path):
    result = json_of("rewrite", CHAIN, "--to", "balanced", "-o", tmp_path / "out.onnx")
    assert result["after"]["measures"] == json_of("analyze", tmp_path / "out.onnx")["measures"]
    assert result["before"]["measures"] == json_of("analyze", CHAIN)["measures"]
    assert 0 < result["largest_difference"] < 0.01
    assert os.listdir(tmp_path) == ["out.onnx"]


def test_only_o_names_the_file(tmp_path):
    result = command("rewrite", CHAIN, "--to", "unit", "--output", tmp_path / "unit.onnx")
    assert (result.exit_code, os.listdir(tmp_path)) == (2, [])
    assert "'-o'" in result.stderr


def test_an_existing_file_needs_force(tmp_path):
    target = tmp_path / "out.onnx"
    target.write_text("mine")
    assert "--force" in refusal("rewrite", CHAIN, "--to", "unit", "-o", target)
    assert target.read_text() == "mine"
    assert command("rewrite", CHAIN, "--to", "unit", "-o", target, "--force").exit_code == 0
    onnx.checker.check_model(target)


@pytest.mark.parametrize("name", ["model.onnx", "link.onnx", "weights.data"])
def test_an_input_is_never_overwritten(tmp_path, name):
    onnx.save(
        chain(*random_layers(0, 30, 30, 1)),
        tmp_path / "model.onnx",
        save_as_external_data=True,
        location="weights.data",
    )
    os.symlink("model.onnx", tmp_path / "link.onnx")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "never overwritten" in refusal(
        "rewrite", tmp_path / "model.onnx", "--to", "unit", "-o", tmp_path / name, "--force"
    )
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_result_that_differs_is_not_written(tmp_path, monkeypatch):
    def slightly_wrong(network, p):
        *hidden, last = network.layers
        return replace(network, layers=[*hidden, replace(last, bias=last.bias + 0.1)])

    monkeypatch.setattr(rewrites, "unit", slightly_wrong)
    assert "differs from the original" in refusal("rewrite", CHAIN, "--to", "unit", "-o", tmp_path / "out.onnx")
    assert os.listdir(tmp_path) == []


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    target = saved(tmp_path, chain([[1]]))
    before = target.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    assert "no space left" in refusal("rewrite", CHAIN, "--to", "unit", "-o", target, "--force")
    assert (os.listdir(tmp_path), target.read_bytes()) == (["model.onnx"], before)
