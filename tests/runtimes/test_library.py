"""onnxruntime is optional, and sends nothing."""

import os
import sys

import pytest

from tests.support.commands import FIXTURES, program

WITH_DATA = ("analyze", FIXTURES / "xor.onnx", "--data", FIXTURES / "xor.npz")


def with_stand_in(folder, source, **variables):
    """An environment in which importing onnxruntime runs this source."""
    (folder / "onnxruntime.py").write_text(source)
    kept = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    return kept | {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])} | variables


@pytest.mark.parametrize(
    ("source", "cause"),
    [("raise ModuleNotFoundError", "not installed"), ("__version__ = '1.9.0'", "1.9.0 is too old")],
)
def test_without_a_fit_one_only_work_that_needs_it_stops(source, cause, tmp_path):
    environment = with_stand_in(tmp_path, source)
    result = program(*WITH_DATA, env=environment)
    assert (result.returncode, cause in result.stderr, "pip install" in result.stderr) == (2, True, True)
    assert program(*WITH_DATA, "--runtime", "netcap", env=environment).returncode == 0


@pytest.mark.parametrize(("variables", "seen"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_before_the_import_in_workers_too_unless_the_user_chose(variables, seen, tmp_path):
    source = "import os; __version__ = '0.' + os.environ.get('ORT_DISABLE_TELEMETRY', '9')"
    result = program(*WITH_DATA, FIXTURES / "xor.onnx", "--jobs", 2, env=with_stand_in(tmp_path, source, **variables))
    assert result.stderr.count(f"onnxruntime 0.{seen} is too old") == 2
