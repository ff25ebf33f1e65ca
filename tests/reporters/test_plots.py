"""What the plots show, read from their SVG."""

from xml.etree import ElementTree

import numpy as np
import pytest
from safetensors.numpy import save_file

from netcap.reporters.figures import model_labels
from tests.support.commands import FIXTURES, command, saved
from tests.support.nets import chain

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plotted(*arguments):
    assert command(*arguments, "--plot", "plot.svg").exit_code == 0
    root = ElementTree.parse("plot.svg").getroot()
    return root, {text.text: text for text in root.iter(f"{SVG}text")}


def test_a_point_lies_beside_its_name_though_the_models_have_other_tensors():
    save_file({"aa": np.ones((2, 2)), "zz": np.full((2, 2), 2.0)}, "first.safetensors")
    save_file({"zz": np.full((2, 2), 3.0)}, "second.safetensors")
    root, texts = plotted("analyze", "first.safetensors", "second.safetensors", "--arch", "none")
    (point,) = [group for group in root.iter(f"{SVG}g") if "clip-path" in group.attrib][-1]
    assert float(point.get("y")) == pytest.approx(float(texts["zz"].get("y")), abs=4)
    assert "matrix's group norm (log scale)" in texts


def test_of_many_tensors_the_largest_are_named():
    save_file({f"w{i}": np.full((2, 2), 9.0 if i == 617 else 1.0) for i in range(1000)}, "m.safetensors")
    assert "w617" in plotted("analyze", "m.safetensors", "--arch", "none")[1]


def test_a_run_has_a_panel_for_each_measure_over_the_number_in_the_names():
    paths = [saved(".", chain([[step]]), f"step{step}.onnx") for step in (100, 200, 1000)]
    root, texts = plotted("compare", *paths)
    assert {"mu", "gamma", "phi", "phi_with_bias", "lipschitz", "N in stepN.onnx"} <= set(texts)
    assert sum(group.get("id", "").startswith("axes_") for group in root.iter(f"{SVG}g")) == 5


def test_long_paths_keep_the_part_in_which_they_differ():
    paths = [f"{'long/' * 20}{name}/{'deep/' * 20}model.onnx" for name in ("base", "tuned")]
    assert model_labels(paths) == ["base", "tuned"]


def test_a_pdf_has_real_fonts_and_the_same_bytes_each_time(tmp_path):
    for name in ("a.pdf", "b.pdf"):
        assert command("analyze", FIXTURES / "chain.onnx", "--plot", name).exit_code == 0
    content = (tmp_path / "a.pdf").read_bytes()
    assert content == (tmp_path / "b.pdf").read_bytes()
    assert (content[:4], b"/Type3" in content, b"CreationDate" in content) == (b"%PDF", False, False)
