"""Every command in the manual runs, and prints what is shown. A line "..." stands for any lines."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import FIXTURES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r'^```(?:console|toml title="(.*?)")\n(.*?)^```', re.MULTILINE | re.DOTALL)


def shell(command, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, shell=True, cwd=folder, env=environment, text=True, check=False, **streams).stdout


def as_pattern(shown):
    return "".join(r"(?:.*\n)*" if line == "..." else re.escape(line) + "\n" for line in shown.splitlines())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.name
)
def test_commands_print_what_is_shown(page, tmp_path):
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    for file, block in FENCE.findall(page.read_text()):
        if file:
            (tmp_path / file).write_text(block)
        for example in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, shown = example.partition("\n")
            output = shell(command, tmp_path)
            assert re.fullmatch(as_pattern(shown), output), f"$ {command}\n{output}"


def test_the_pages_and_tests_that_are_named_exist():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
        for name in re.findall(r"`(test_\w+)`", page.read_text()):
            assert f"def {name}(" in tests
