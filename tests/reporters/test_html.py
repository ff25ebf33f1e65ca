"""Each command's page, read by a parser: its numbers, its pictures, and names that stay text."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest
from safetensors.numpy import save_file

import netcap
from netcap.analyzers.tensors.result import TensorListing
from netcap.comparison.result import TensorMove
from netcap.options import Options
from netcap.parts import TensorReport
from netcap.quantity import Quantity, ln
from netcap.reporters import html
from netcap.reporters.document import Paragraph, Picture
from netcap.reporters.draw_drift import drift_map
from netcap.reporters.formats import FORMATS
from netcap.reporters.tensors import TensorsView
from tests.support.commands import FIXTURES, command, json_of, saved
from tests.support.nets import Net, chain

XOR, XOR_DATA = FIXTURES / "xor.onnx", FIXTURES / "xor.npz"
TAGS = re.compile(
    "html|meta|title|body|div|style|h1|h2|p|ul|li|table|tr|th|wbr|td|details|summary|figure|figcaption"
    "|svg|g|text|rect|circle|path"
)
ATTRIBUTES = re.compile(r"lang|charset|name|content|class|style|x|y|width|height|opacity|cx|cy|r|d|transform")
SCRIPT = "<script>"


class Page(HTMLParser):
    """Accepts only elements and attributes that cannot load or run anything, each closed in its turn."""

    def __init__(self, source):
        super().__init__()
        self.open, self.texts, self.elements = [], [], []
        self.feed(source)
        assert self.open == []
        assert not re.search(r"url\(|@import|//", source)

    def handle_starttag(self, tag, attributes):
        assert TAGS.fullmatch(tag)
        assert all(map(ATTRIBUTES.fullmatch, dict(attributes)))
        self.elements.append((tag, dict(attributes)))
        if tag not in ("meta", "wbr"):
            self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if data.strip() and self.open[-1] != "style":
            self.texts.append((self.open[-1], data))

    def within(self, *tags):
        return [text for tag, text in self.texts if tag in tags]

    def of_class(self, name):
        return [attributes for _, attributes in self.elements if attributes.get("class") == name]


def page_of(*arguments):
    source = command(*arguments, "--format", "html").stdout
    assert source.startswith("<!DOCTYPE html>")
    return Page(source)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "numbers"),
    [
        (["analyze", "a.onnx"], ["2", "7", "14"]),
        (["analyze", "a.onnx", "--arch", "none"], ["2", "7"]),
        (["analyze", "a.onnx", "b.onnx"], ["14", "42"]),
        (["compare", "a.onnx", "b.onnx"], ["3"]),
        (["check", "b.onnx", "--max", "phi=20"], ["42", "max 20"]),
        (["explain", "a.onnx"], ["100%"]),
        (["lipschitz", "a.onnx"], ["14"]),
        (["rewrite", "a.onnx", "--to", "unit", "-o", "unit.onnx"], ["7", "14"]),
        (["tensors", "a.onnx"], ["2", "7"]),
    ],
    ids=lambda each: "-".join(each),
)
def test_each_command_has_a_page_with_its_numbers(arguments, numbers):
    saved(".", chain([[2]], [[7]]), "a.onnx")
    saved(".", chain([[6]], [[7]]), "b.onnx")
    assert set(numbers) <= set(page_of(*arguments).within("td"))


def test_the_page_of_a_certificate():
    arguments = ("certify", XOR, "--data", XOR_DATA, "--held-out")
    assert f"{json_of(*arguments)['certificate']['confidence']:.4f}" in page_of(*arguments).within("td")


@pytest.mark.parametrize(
    "arguments",
    [
        ["tensors", "b.safetensors"],
        ["analyze", "b.safetensors", "--arch", "none"],
        ["compare", "a.safetensors", "b.safetensors", "--arch", "none"],
        ["check", "b.safetensors", "--arch", "none", "--reference", "a.safetensors", "--max", "drift=0.1"],
    ],
    ids=lambda each: each[0],
)
def test_a_tensors_name_stays_text(arguments):
    for file, value in (("a", 1.0), ("b", 3.0)):
        save_file({SCRIPT: np.full((2, 2), value), 'x"é': np.ones(2)}, f"{file}.safetensors")
    assert any(SCRIPT in text for text in page_of(*arguments).within("td", "li"))


@pytest.mark.parametrize("kind", ["analyze", "explain"])
def test_a_layers_and_a_files_name_stay_text(kind):
    model = chain([[2]], [[7]])
    model.graph.node[-1].output[0] = model.graph.output[0].name = SCRIPT
    page = page_of(kind, saved(".", model, "<b>é.onnx"))
    assert SCRIPT in page.within("text")
    assert page.within("h1") == ["<b>é.onnx"]


def test_a_model_that_fails_gives_no_page():
    result = command("analyze", "gone.onnx", "--format", "html")
    assert (result.exit_code, result.stdout) == (2, "")


def test_the_drawing_joins_each_layer_to_those_that_it_reads():
    net = Net()
    first = net.Relu(net.dense(net.input(1, 1), [[2]]))
    second = net.Relu(net.dense(first, [[3]]))
    page = page_of("explain", saved(".", net.model(net.Add(net.dense(second, [[5]]), first))))
    rows = [int(attributes["cy"]) for tag, attributes in page.elements if tag == "circle"]

    def joined(kind):
        curves = re.findall(r"M\d+ (\d+)c[^M]* (\d+)(?=M|$)", page.of_class(kind)[0]["d"])
        return [(rows.index(int(start)), rows.index(int(start) + int(drop))) for start, drop in curves]

    assert (joined("edge"), joined("skip")) == ([(0, 1), (1, 2), (2, 3)], [(1, 3)])
    # Of phi = 2 · 3 · 5 + 2, the second layer carries 30.
    assert {"93.8%", "2", "3", "6"} <= set(page.within("text"))


def test_the_margins_are_drawn_and_the_wrong_examples_stand_out():
    np.savez("data.npz", x=np.array([[-0.5], [0.25], [1], [1], [1]], np.float32), y=[1] * 5)
    page = page_of("analyze", saved(".", chain([[2]])), "--data", "data.npz")
    bars = [(bar["class"], int(bar["height"])) for tag, bar in page.elements if tag == "rect"]
    assert [bar for bar in bars if bar[1] > 10] == [("red", 30), ("blue", 30), ("blue", 90)]
    assert "1 of 5 examples" in page.within("figcaption")[0]


@pytest.mark.parametrize(
    ("arguments", "opening"),
    [(["check", "new", "--reference", "old"], "Failed."), (["compare", "old", "new"], "new: 1 of 2 tensors moved")],
)
def test_a_gate_opens_with_its_verdict_and_shows_the_settings_and_the_map(arguments, opening, tmp_path):
    for name, sign in (("old", 1), ("new", -1)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(f'{{"factor": {sign}}}')
        save_file({"h.0.w": np.eye(4), "h.1.w": sign * np.ones((4, 4))}, f"{name}/model.safetensors")
    page = page_of(*arguments, "--arch", "none")
    assert page.within("h1", "p", "td")[0].startswith(opening)
    assert "config.json:factor: was 1, and is -1" in page.within("li")
    assert "h.0.w: 0" in page.within("title")
    assert len(page.of_class("ring")) == 1


def test_one_result_of_a_comparison_does_not_pass_itself_off_as_the_first():
    text = str(netcap.compare([chain([[2]]), chain([[14]])])[1])
    assert (" 7 " in text, "14" in text) == (True, False)


def moves(drifts):
    return [TensorMove(name, Quantity(ln(drift))) for name, drift in drifts.items()]


def test_one_broken_matrix_among_a_thousand_stands_out():
    drifts = {f"model.layers.{block}.mlp.w{kind}.weight": 0.02 for block in range(100) for kind in range(10)}
    page = Page(drift_map(moves(drifts | {"model.layers.61.mlp.w3.weight": 2})))
    *cells, ring = [attributes for tag, attributes in page.elements if tag == "rect"][:1001]
    (broken,) = (cell for cell in cells if cell["class"] == "red")
    rows, columns = (sorted({cell[axis] for cell in cells}, key=lambda at: float(at.strip("%"))) for axis in "yx")
    assert (len(rows), len(columns), rows.index(broken["y"]), columns.index(broken["x"])) == (100, 10, 61, 3)
    assert (ring["class"], ring["x"], ring["y"]) == ("ring", broken["x"], broken["y"])


@pytest.mark.parametrize("form", ["layers.{0}.experts.{1}.w", "val_{0}_{1}", "a.k{0}x{1}y", "{0}.w{1}x" + "y" * 300])
def test_the_map_of_very_many_tensors_is_small_and_keeps_the_worst(form):
    drifts = {form.format(block, kind): 0.02 for block in range(256) for kind in range(124)}
    source = drift_map(moves(drifts | {form.format(77, 123): 2}))
    assert len(source) < 1_500_000
    assert [text[-3:] for text in Page(source).within("title")].count(": 2") == 1
    assert any("77" in label for label in Page(source).within("text"))


def test_a_picture_that_is_too_large_never_costs_the_verdict():
    source = "\n".join(html.page([Paragraph("Failed"), Picture(lambda: "x" * 2_000_000)]))
    assert Page(source).within("p", "figure") == ["Failed"]


def test_a_page_for_100_000_tensors_stays_under_2_mb():
    tensors = tuple(TensorReport(f"layers.{i}.{'é' * 40}", "float32", (2, 2), Quantity(0)) for i in range(100_000))
    source = "\n".join(FORMATS["html"](TensorsView(), TensorListing("m", Options(), tensors, ())))
    page = Page(source)
    assert len(source.encode()) < 2_000_000
    assert any(f"({100_000 - page.within('td').count('float32'):,})" in text for text in page.within("p"))


RESULTS = {
    "analyze": (lambda: netcap.analyze(XOR), []),
    "certify": (lambda: netcap.certify(XOR, XOR_DATA, held_out=True), ["--data", XOR_DATA, "--held-out"]),
    "check": (lambda: netcap.check([XOR], max={"phi": 0.1})[0], ["--max", "phi=0.1"]),
    "explain": (lambda: netcap.explain(XOR), []),
    "lipschitz": (lambda: netcap.lipschitz(XOR), []),
    "tensors": (lambda: netcap.tensors(XOR), []),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_shows_itself_as_its_command_does(name):
    call, flags = RESULTS[name]
    result = call()
    assert f"{result}\n" == command(name, XOR, *flags).stdout
    assert re.fullmatch(rf"<{type(result).__name__} {re.escape(str(XOR))}: .{{1,80}}>", repr(result))
    assert Page(result._repr_html_()).within("td") == page_of(name, XOR, *flags).within("td")
