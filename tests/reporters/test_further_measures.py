"""A measure that no reporter has heard of shows in every format."""

import csv
import io
import math

import numpy as np
import pytest

from netcap.analyzers.measures import ENTRIES, Measure
from tests.support.commands import command, json_of, refusal, saved
from tests.support.nets import Net, chain

MODELS = "a.onnx", "b.onnx"


@pytest.fixture(autouse=True)
def models_and_a_new_measure(tmp_path, monkeypatch):
    """Their `hidden_units` are 1 and 3."""
    monkeypatch.chdir(tmp_path)
    saved(".", chain([[1]], [[2]]), "a.onnx")
    saved(".", chain([[1]] * 3, [[2] * 3]), "b.onnx")
    np.savez("data.npz", x=[[1.0], [2.0], [3.0], [4.0]], y=[1, 1, 1, 0])
    entry = Measure("hidden_units", "how wide it is", lambda subject: math.log(subject.layering.computed[0].node.size))
    monkeypatch.setitem(ENTRIES, entry.key, entry)


def rows(*arguments):
    return list(csv.DictReader(io.StringIO(command(*arguments, "--format", "csv").stdout)))


def words(*arguments):
    return [line.replace("|", " ").split() for line in command(*arguments).stdout.splitlines()]


@pytest.mark.parametrize("kind", ["analyze", "compare"])
def test_new_csv_columns_follow_the_error(kind):
    usual = list(rows(kind, *MODELS)[0])
    failed, first, second = rows(kind, "gone.onnx", *MODELS, "--measure", "hidden_units", "--data", "data.npz")
    fixed = usual[: usual.index("error") + 1]
    assert list(failed)[: len(fixed)] == fixed
    assert (first["sample_error"], second["hidden_units"], failed["hidden_units"]) == ("0.25", "3.0", "")


def test_ratios():
    assert rows("compare", *MODELS, "--measure", "hidden_units")[1]["hidden_units_ratio"] == "3.0"
    assert json_of("compare", *MODELS, "--measure", "hidden_units")[1]["ratios"]["hidden_units"]["value"] == 3


@pytest.mark.parametrize("output_format", ["table", "markdown"])
def test_tables(output_format):
    options = "--measure", "hidden_units", "--format", output_format
    assert ["hidden_units", "3", "how", "wide", "it", "is"] in words("analyze", "b.onnx", *options)
    for kind in ("analyze", "compare"):
        by_name = {line[0]: line for line in words(kind, *MODELS, *options) if line}
        assert by_name["b.onnx"][by_name["model"].index("hidden_units")] == "3"


def test_a_narrow_terminal_gets_every_column(monkeypatch):
    monkeypatch.setattr("netcap.reporters.terminal._on_terminal", lambda: True)
    monkeypatch.setenv("COLUMNS", "50")
    monkeypatch.setenv("NO_COLOR", "1")
    lines = words("compare", *MODELS, "--measure", "hidden_units", "--data", "data.npz")
    titles, cells = (
        [each for line in lines if line[:1] == [name] for each in line[1:]] for name in ("model", "b.onnx")
    )
    assert (cells[titles.index("hidden_units")], cells[titles.index("sample_error")]) == ("3", "1")
    assert sum(line[:1] == ["b.onnx"] for line in lines) > 1


def test_the_plot(tmp_path):
    assert command("compare", *MODELS, "--measure", "hidden_units", "--plot", "run.svg").exit_code == 0
    assert "hidden_units" in (tmp_path / "run.svg").read_text()


def test_a_measure_that_cannot_be_had_is_one_error():
    assert refusal("analyze", *MODELS, "--measure", "margin").count("needs --data") == 1
    assert refusal("compare", *MODELS, "--measure", "hiden_units").count("'hidden_units'?") == 1


@pytest.mark.parametrize("option", ["--data", "--init"])
def test_a_fault_in_another_file_stands_in_each_models_row(option):
    results = rows("analyze", *MODELS, option, "gone")
    assert tuple(row["model"] for row in results) == MODELS
    assert all("gone: no such file" in row["error"] for row in results)


def test_the_box_of_a_uint8_input_is_named_beside_the_bound():
    net = Net()
    saved(".", net.model(net.dense(net.Cast(net.input(1, 1, dtype=np.uint8), to=1), [[2]])))
    text = " ".join(command("analyze", "model.onnx").stdout.split())
    assert text.index("Generalization bound") < text.index("--input-bound 255") < text.index("Layers")
    assert "--input-bound 255" in command("analyze", "model.onnx", "--format", "csv").stderr
