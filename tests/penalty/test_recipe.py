"""The recipe of docs/training.md reaches a useful certificate."""

import importlib
from dataclasses import replace

import pytest

from tests.support.commands import ROOT

torch = pytest.importorskip("torch")


@pytest.fixture
def recipe(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    torch.set_flush_denormal(True)
    yield importlib.import_module("training")
    torch.set_flush_denormal(False)


def test_the_product_of_two_signs_is_certified(recipe, tmp_path):
    (result,) = recipe.results(replace(recipe.signs_task(), strengths=(0.02,)), tmp_path)
    assert result.test_error < 0.06
    assert result.test_error < result.path_norm.error_bound < 0.30
