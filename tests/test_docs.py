"""Every command in the manual runs, and prints what is shown. A line "..." stands for any lines.

Its status must be 0, unless a comment after it says "# status 1" or "# status 2".
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import FIXTURES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r'^```(?:console|\w+ title="(.*?)")\n(.*?)^```', re.MULTILINE | re.DOTALL)


def shell(command, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    bash = ["bash", "-o", "pipefail", "-c", command]
    return subprocess.run(bash, cwd=folder, env=environment, text=True, check=False, **streams)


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
            result = shell(command, tmp_path)
            assert re.fullmatch(as_pattern(shown), result.stdout), f"$ {command}\n{result.stdout}"
            assert result.returncode == int(command.partition("# status ")[2] or 0), command


def sections_of(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_pages_and_tests_that_are_named_exist():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    for page in PAGES:
        for file, section in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            assert not section or section in sections_of(target), f"{page.name} links to {file}#{section}"
        for name in re.findall(r"`(test_\w+)`", page.read_text()):
            assert f"def {name}(" in tests
