"""Fixtures that tests in several folders use, and the rule for tests that are skipped."""

import os
import re

import pytest

# Tests import onnxruntime themselves.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


@pytest.fixture
def older_exporter(monkeypatch):
    """As without onnxscript. It is many times faster, so a long sweep takes it, beside one test with the newer."""
    monkeypatch.setattr("netcap.loaders.pytorch.export.find_spec", lambda name: None)


@pytest.fixture(params=["newer", "older"])
def each_exporter(request):
    if request.param == "older":
        request.getfixturevalue("older_exporter")


def pytest_addoption(parser):
    parser.addoption(
        "--may-lack",
        metavar="PACKAGES",
        help="Fail where a test is skipped for want of any package but these, which are separated by commas.",
    )


def _fail_if_a_package_lacks(report, config):
    allowed = config.getoption("--may-lack")
    lacking = report.skipped and re.search(r"could not import '(\w+)", str(report.longrepr))
    if allowed is not None and lacking and lacking[1] not in allowed.split(","):
        report.outcome, report.longrepr = "failed", f"This run is meant to have the package {lacking[1]}."
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_a_package_lacks((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_a_package_lacks((yield), item.config)
