import csv
import io
import os
import re
import sys
import tomllib
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from safetensors.numpy import save_file

from netcap.analyzers.measures import ALWAYS
from netcap.report import BOUNDS
from tests.support.commands import FIXTURES, PROGRAM, command, json_of, refusal, saved
from tests.support.nets import chain

CHAIN, XOR = FIXTURES / "chain.onnx", FIXTURES / "xor.onnx"
NAMES = ["=1+1", "[red]x", "a|b", "two\nlines", "<b>*x*_y_`z`", "$\\frac$", "\x1b[31m", "a,b::%0A"]


def shown(name):
    return name.replace("\n", "\\n").replace("\x1b", "\\x1b")


@pytest.fixture
def oddly_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [saved(".", chain([[1]], [[2 + i]]), f"{name}.onnx").name for i, name in enumerate(NAMES)]


def markdown_texts(source):
    inline = [token for token in MarkdownIt().enable("table").parse(source) if token.type == "inline"]
    assert {child.type for token in inline for child in token.children} <= {"text", "strong_open", "strong_close"}
    return ["".join(child.content for child in token.children) for token in inline]


@pytest.mark.parametrize("arguments", [["analyze"], ["compare"], ["check", "--max", "phi=1"]])
def test_file_names_stay_text(oddly_named, arguments):
    def output(name):
        return command(*arguments, *oddly_named, "--format", name).stdout

    assert all(shown(name) in output("table") for name in oddly_named)
    assert set(map(shown, oddly_named)) <= set(markdown_texts(output("markdown")))
    cells = ["'=1+1.onnx", *(name.replace("\x1b", "\\x1b") for name in oddly_named[1:])]
    assert [row["model"] for row in csv.DictReader(io.StringIO(output("csv")))] == cells


def test_tensor_names_stay_text(tmp_path):
    save_file({name: np.ones(2) for name in NAMES}, tmp_path / "m.safetensors")
    assert set(map(shown, NAMES)) <= set(markdown_texts(command("tensors", tmp_path, "--format", "markdown").stdout))
    assert "'=1+1," in command("tensors", tmp_path, "--format", "csv").stdout
    assert "\x1b" not in command("tensors", tmp_path).stdout + refusal("analyze", tmp_path)
    assert "\x1b" not in command("tensors", tmp_path, "--format", "csv").stdout


def test_a_name_cannot_turn_a_line_of_csv_around(tmp_path):
    save_file({"a\u202eb": np.ones(2)}, tmp_path / "m.safetensors")
    assert "a\\u202eb," in command("tensors", tmp_path, "--format", "csv").stdout


def test_annotations(oddly_named, monkeypatch):
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    *lines, summary = command("check", *oddly_named, "gone", "--max", "phi=2", "--format", "github").stdout.splitlines()
    assert len(lines) == len(NAMES)
    assert all(line.startswith("::error file=") for line in lines)
    assert lines[2].startswith(
        "::error file=two%0Alines.onnx,title=netcap::two%0Alines.onnx: phi is 5, and the limit is 2"
    )
    assert lines[-2].startswith("::error file=a%2Cb%3A%3A%250A.onnx,")
    assert summary == "netcap: 1 passed, 7 over budget, 1 could not be checked."
    assert command("check", CHAIN, "--max", "what=1", "--format", "github").stdout.startswith("::error title=netcap::")


@pytest.mark.parametrize("kind", ["analyze", "compare"])
def test_plots_keep_names_as_text(oddly_named, kind):
    assert command(kind, *oddly_named, "--plot", "plot.svg").exit_code == 0
    assert set(map(shown, oddly_named)) <= {
        re.sub(r"^[0-9]: ", "", text.strip()) for text in ElementTree.parse("plot.svg").getroot().itertext()
    }


def test_a_plot_of_values_beyond_float64(tmp_path):
    paths = [saved(tmp_path, chain(*[[[weight]]] * 20), f"{i}.onnx") for i, weight in enumerate([1e30, 0, 1e-30])]
    assert command("compare", *paths, "--plot", tmp_path / "run.svg").exit_code == 0
    assert re.search(r">1e\+[4-6]00<", (tmp_path / "run.svg").read_text())
    assert command("analyze", paths[1], "--plot", tmp_path / "zero.png").exit_code == 0
    assert (tmp_path / "zero.png").read_bytes().startswith(b"\x89PNG")


def test_a_plot_that_cannot_be_made_is_refused_before_any_work(tmp_path, monkeypatch):
    assert "PDF" in refusal("analyze", "missing.onnx", "--plot", tmp_path / "plot.gif")
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "netcap[plot]" in refusal("analyze", "missing.onnx", "--plot", tmp_path / "plot.png")


def test_csv_has_each_quantity_and_a_row_for_an_error():
    good, bad = csv.DictReader(io.StringIO(command("analyze", CHAIN, "gone.onnx", "--format", "csv").stdout))
    names = [*ALWAYS, *BOUNDS]
    assert list(good) == ["model", "p", "q", *names, *(f"{name}_log10" for name in names), "error"]
    assert float(good["phi"]) == json_of("analyze", CHAIN)["measures"]["phi"]["value"]
    assert (good["q"], good["nu"], good["error"], bad["model"], bad["phi"]) == ("inf", "", "", "gone.onnx", "")
    assert "no such file" in bad["error"]


def test_spectra_have_columns_of_their_own(tmp_path):
    save_file({"bias": np.ones(2), "weight": np.diag([3.0, 4.0])}, tmp_path / "m.safetensors")
    bias, weight = csv.DictReader(io.StringIO(command("tensors", tmp_path, "--spectra", "--format", "csv").stdout))
    assert (bias["spectral_norm"], weight["alpha"], float(weight["spectral_norm"])) == ("", "", pytest.approx(4))
    assert "[2, 2] 4 4 1.5625 -" in words("tensors", tmp_path, "--spectra")


def test_the_line_that_a_remedy_offers_can_be_copied(tmp_path):
    names = [f"a name with many blanks in it {i}" for i in range(5)]
    for file, value in (("a", 1.0), ("b", 3.0)):
        save_file({name: np.full((2, 2), value) for name in names}, tmp_path / f"{file}.safetensors")
    text = command("check", tmp_path / "b.safetensors", "--reference", tmp_path / "a.safetensors").stdout
    assert sorted(tomllib.loads(re.search(r"may_change\s[^]]*]", text)[0])["may_change"]) == names


def test_annotations_are_relative_to_the_workspace(tmp_path, monkeypatch):
    saved(tmp_path, chain([[2]]), "project/models/a.onnx")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    output = command("check", "models/a.onnx", "--max", "phi=1", "--format", "github").stdout
    assert output.startswith("::error file=project/models/a.onnx,")


def test_a_row_in_a_pipe_is_one_line(tmp_path):
    path = saved(tmp_path, chain([[7]]), "long_name_" * 12 + ".onnx")
    assert [str(path), "7"] in [line.split()[:2] for line in command("analyze", path, CHAIN).stdout.splitlines()]
    assert command("analyze", path).stdout.startswith(f"{path}\n")


def test_tables_fit_a_terminal_of_80_columns_whatever_the_names(tmp_path, monkeypatch):
    monkeypatch.setattr("netcap.reporters.terminal._on_terminal", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("NO_COLOR", "1")
    huge = saved(tmp_path, chain(*[[[1.2345678e30]]] * 100), "long_name_" * 12 + ".onnx")
    for arguments in [
        ["analyze", huge, "--samples", 10**12],
        ["analyze", huge, CHAIN],
        ["compare", CHAIN, huge],
        ["check", huge, "--max", "phi_max_with_bias=1.2345678e-500"],
        ["tensors", FIXTURES / "cnn.safetensors"],
        ["certify", FIXTURES / "xor.onnx", "--data", FIXTURES / "xor.npz"],
        ["analyze", "--help"],
        ["analyze", *[XOR] * 2, "--data", FIXTURES / "xor.npz", "--measure", "phi_max_with_bias_over_margin"],
        ["analyze", XOR, "--data", FIXTURES / "xor.npz", "--measure", "phi_max_with_bias_over_margin"],
    ]:
        assert max(map(len, command(*arguments).stdout.splitlines())) <= 80, arguments


def words(*arguments):
    return " ".join(command(*arguments).stdout.split())


def test_examples_needed_are_given_only_over_the_margin(tmp_path):
    np.savez(data := tmp_path / "data.npz", x=np.array([[0.5], [-0.5]], np.float32), y=[1, 0])
    for weight in (10, 1e-4):
        model = saved(tmp_path, chain([[weight]]))
        assert "It takes" not in words("analyze", model)
        assert "only against the margin" in words("analyze", model)
        # The coefficient is weight · √(2 ln 2), and the margin is weight / 2.
        assert "It takes 6 examples to bring that below 1" in words("analyze", model, "--data", data)
    assert "The margin is 0" in words("analyze", saved(tmp_path, chain([[-1]])), "--data", data)
    assert "For 10,000 examples that is 0.1177." in words("analyze", saved(tmp_path, chain([[10]])), "--samples", 10**4)
    assert "only against the margin" in words("analyze", XOR, CHAIN)
    assert "that 75% of the examples reach" in words("analyze", model, "--data", data, "--margin-quantile", 0.25)


def test_the_report_leads_with_the_measures_and_ends_with_what_applies_to_the_model():
    text = words("analyze", XOR)
    assert text.index("weights only") < text.index("Rademacher") < text.index("try next")

    def steps(*arguments):
        return set(re.findall(r"netcap (\w+)", words("analyze", *arguments).partition("try next")[2]))

    assert steps(XOR) == {"explain", "lipschitz", "check"}
    assert steps(XOR, "--p", "inf", "--data", FIXTURES / "xor.npz") == {"certify", "lipschitz", "check"}
    assert steps(XOR, "--arch", "none") == {"compare", "check"}
    assert "arch" in steps(FIXTURES / "chain.safetensors")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("no_color", ["", "1"])
def test_styles_only_on_a_terminal_and_without_no_color(no_color):
    import pty
    import subprocess

    reader, writer = pty.openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run([*PROGRAM, "tensors", CHAIN], stdout=writer, env=environment, check=True)
    assert (b"\x1b[" in os.read(reader, 4096)) == (not no_color)
    assert "\x1b" not in command("tensors", CHAIN).stdout
