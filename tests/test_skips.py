import shutil
import subprocess
import sys

import pytest

from tests.support.commands import ROOT

SKIP = 'pytest.importorskip("no_such_package")'


@pytest.mark.parametrize("source", [SKIP, f"def test_it():\n    {SKIP}"])
@pytest.mark.parametrize(("allowed", "passes"), [("", False), ("torch,no_such_package", True)])
def test_a_run_fails_if_it_lacks_a_package_that_it_is_meant_to_have(tmp_path, source, allowed, passes):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "test_skipped.py").write_text(f"import pytest\n{source}\n")
    (tmp_path / "test_other.py").write_text("def test_other():\n    assert 1 + 1 == 2\n")
    command = [sys.executable, "-m", "pytest", f"--may-lack={allowed}"]
    assert (subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).returncode == 0) == passes
