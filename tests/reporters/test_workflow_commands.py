"""No name from a user's file acts as a command in a CI log."""

import json
import re
import tomllib

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support.commands import command, saved
from tests.support.nets import chain

NAMES = ["::error::a", "  ::error::b", "##[error]c", "d ##[error]", "e\n::error::", "f\n\t::error::", "g\r::error::"]
NAMES += ["##vso[task.complete]"]
# One of these puts its command at the start of a wrapped line.
NAMES += [f"{'h' * length} ::error::i" for length in range(50, 80, 6)]


def commands_in(result):
    """GitHub's runner takes `::` at the start of a trimmed line, and `##[` anywhere."""
    lines = re.split(r"[\r\n]", f"{result.stdout}\n{result.stderr}")
    own = re.compile(r"::(error|warning) (file=[^:]*,)?title=netcap::")
    return [line for line in lines if re.search(r"^\s*::|##(vso)?\[", line) and not own.match(line)]


@pytest.fixture(autouse=True)
def _models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file, value in (("a", 1.0), ("b", 3.0), ("nan", np.nan)):
        save_file({name: np.full((2, 2), value) for name in NAMES}, f"{file}.safetensors")
    for name in NAMES:
        saved(".", chain([[2]]), f"{name}.onnx")


@pytest.mark.parametrize("output_format", ["table", "csv", "json", "markdown", "html"])
@pytest.mark.parametrize(
    "arguments",
    [
        ["tensors", "a.safetensors"],
        ["tensors", "nan.safetensors"],
        ["compare", "a.safetensors", "b.safetensors", "--arch", "none"],
        ["check", "b.safetensors", "--arch", "none", "--reference", "a.safetensors", "--max", "drift=0.1"],
        ["analyze", *(f"{name}.onnx" for name in NAMES), "##[error]gone"],
        ["check", *(f"{name}.onnx" for name in NAMES), "--max", "phi=1"],
    ],
    ids=["tensors", "warnings", "compare", "drift", "analyze", "check"],
)
def test_in_results(arguments, output_format):
    result = command(*arguments, "--format", output_format)
    assert "error" in result.stdout
    assert commands_in(result) == []


def test_in_annotations():
    result = command("check", "b.safetensors", "--reference", "a.safetensors", "--format", "github")
    assert (result.exit_code, commands_in(result), "##[" in result.stdout) == (1, [], False)


@pytest.mark.parametrize("name", NAMES[:8])
def test_on_standard_error(name):
    for arguments in (["analyze", f"{name}\n{name}", "--debug"], ["tensors", "a.safetensors", f"x\n{name}"]):
        result = command(*arguments)
        assert (result.exit_code, commands_in(result)) == (2, [])


def test_json_and_toml_keep_the_names():
    listing = json.loads(command("tensors", "a.safetensors", "--format", "json").stdout)
    assert {tensor["name"] for tensor in listing["tensors"]} == set(NAMES)
    budget = command("budget", "##[error]c.onnx")
    assert (commands_in(budget), tomllib.loads(budget.stdout)["budget"][0]["models"]) == ([], "##[error]c.onnx")
    assert commands_in(command("arch", "a.safetensors")) == []


def test_an_exporters_name_is_left_alone():
    save_file({"onnx::Conv_12": np.ones(2)}, "c.safetensors")
    assert "\nonnx::Conv_12 " in command("tensors", "c.safetensors").stdout
