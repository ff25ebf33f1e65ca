"""The measures of a study come through every format, `compare` and budgets."""

import csv
import io

import numpy as np
import pytest

from tests.support.commands import command, json_of, saved
from tests.support.nets import chain, session
from tests.support.studies import by_formula

W, W0 = np.float32(np.random.default_rng(0).normal(size=(2, 3, 5)))
EXPECTED = by_formula([W], [W0])


@pytest.fixture
def arguments(tmp_path):
    x = np.float32(np.random.default_rng(1).normal(size=(100, 5)))
    np.savez(tmp_path / "data.npz", x=x, y=session(chain(W)).run(None, {"x": x})[0].argmax(axis=1))
    init = saved(tmp_path, chain(W0), "init.onnx")
    return [saved(tmp_path, chain(W)), "--init", init, "--data", tmp_path / "data.npz"]


def test_every_format_has_them(arguments):
    asked = ["analyze", *arguments, "--measure", "all"]
    measures = json_of(*asked)["measures"]
    (row,) = csv.DictReader(io.StringIO(command(*asked, "--format", "csv").stdout))
    pages = [command(*asked, "--format", name).stdout.replace("|", " ").splitlines() for name in ("table", "markdown")]
    for key, value in (EXPECTED | {"flatness": measures["flatness"]["value"]}).items():
        assert measures[key]["value"] == float(row[key]) == pytest.approx(value, rel=1e-6)
        for lines in pages:
            assert [key, f"{measures[key]['value']:.6g}"] in [line.split()[:2] for line in lines]


def test_compare_gives_their_ratios(arguments, tmp_path):
    doubled = saved(tmp_path, chain(2 * W), "doubled.onnx")
    output = command("compare", *arguments, doubled, "--measure", "all", "--format", "csv").stdout
    _, row = csv.DictReader(io.StringIO(output))
    assert float(row["spectral_product_ratio"]) == float(row["margin_ratio"]) == pytest.approx(2)
    assert float(row["flatness_ratio"]) == pytest.approx(2)
    assert float(row["distance_ratio"]) == pytest.approx(np.linalg.norm(2 * W - W0) / EXPECTED["distance"])


@pytest.mark.parametrize(("factor", "status"), [(1.01, 0), (0.99, 1)])
def test_a_budget_computes_the_measure_that_it_names(arguments, factor, status):
    limit = f"bartlett_2017={factor * EXPECTED['bartlett_2017']}"
    assert command("check", *arguments, "--max", limit).exit_code == status
