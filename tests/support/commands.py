"""Runs the command line, in this process or as a program."""

import json
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from netcap.cli import main

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"
PROGRAM = [sys.executable, "-m", "netcap"]


def command(*arguments):
    return CliRunner().invoke(main, [str(each) for each in arguments], prog_name="netcap", catch_exceptions=False)


def program(*arguments, **options):
    return subprocess.run([*PROGRAM, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


def json_of(*arguments, status=0):
    result = command(*arguments, "--format", "json")
    assert result.exit_code == status, result.stderr
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    return lines[0] if len(lines) == 1 else lines


def refusal(*arguments):
    """The message of a command that must end with status 2, a few lines and no result."""
    result = command(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "internal error" not in result.stderr
    assert 0 < len(result.stderr.splitlines()) <= 10
    return result.stderr


def saved(folder, model, name="model.onnx"):
    path = Path(folder) / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path
