import pytest

from netcap.lipschitz_bounds.lower import search


@pytest.fixture(autouse=True)
def _short_search(monkeypatch):
    monkeypatch.setattr(search, "_PASSES_PER_ENTRY", 2)
    monkeypatch.setattr(search, "_CLIMBING_STEPS", 10)
    monkeypatch.setattr(search, "_ENOUGH_STARTS", 32)
    monkeypatch.setattr(search, "_RANDOM_STEPS", 5)


@pytest.fixture
def full_search(_short_search, monkeypatch):
    monkeypatch.undo()
