"""Files in each released format must keep working. They are never regenerated."""

from pathlib import Path

import pytest

from tests.support.commands import json_of


def test_a_budget_baseline_and_architecture_of_version_1():
    result = json_of("check", "--config", Path(__file__).parent / "version_1" / "netcap.toml")
    assert [each["value"]["value"] for each in result["budgets"] if each["kind"] == "max_ratio"] == pytest.approx(
        [1] * 4
    )
