"""Fixtures that tests in several folders use."""

import pytest


@pytest.fixture
def older_exporter(monkeypatch):
    """As without onnxscript. It is also much faster."""
    monkeypatch.setattr("netcap.loaders.pytorch.export.find_spec", lambda name: None)


@pytest.fixture(params=["newer", "older"])
def each_exporter(request):
    if request.param == "older":
        request.getfixturevalue("older_exporter")
