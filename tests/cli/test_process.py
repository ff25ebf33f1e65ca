"""Whatever happens to the process or its streams, a failure never looks like a verdict and loses nothing."""

import json
import os
import shlex
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from netcap.cli import main
from netcap.commands import workers
from tests.support.commands import FIXTURES, PROGRAM, saved
from tests.support.nets import chain

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full, signals and ulimit")
CHAIN = FIXTURES / "chain.onnx"


def in_shell(line):
    script = line.format(netcap=shlex.join(PROGRAM), model=shlex.quote(str(CHAIN)))
    return subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("{netcap} check {model} --max phi=1e9 >/dev/full 2>&1", ""),
        ("{netcap} check {model} --max phi=1 --format github >/dev/full", "standard output cannot be written"),
        ("{netcap} check {model} --max phi=1e9 >&-", "standard output is closed"),
        ("{netcap} check gone.onnx --max phi=1e9 2>/dev/full", ""),
        ("{netcap} check gone.onnx --max phi=1e9 --debug 2>&-", ""),
        ("{netcap} check --no-such-option 2>/dev/full", ""),
        ("{netcap} --help >/dev/full", ""),
    ],
)
def test_a_stream_that_fails_is_status_2(line, words):
    result = in_shell(line)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr
    assert "internal error" not in result.stderr


def test_a_verdict_needs_no_standard_error():
    assert in_shell("{netcap} check {model} --max phi=1 2>&-").returncode == 1


def test_under_a_memory_limit_only_a_verdict_is_status_1():
    exits_as_openblas_does = "import ctypes, netcap.cli, netcap.commands.check as check; "
    exits_as_openblas_does += "check.prepare_gate = lambda *a, **k: ctypes.CDLL(None).exit(1); netcap.cli.main()"
    limit = "ulimit -v 8000000; "
    assert in_shell(f"{limit} {shlex.join([sys.executable, '-c', exits_as_openblas_does])} check").returncode == 2
    assert [in_shell(f"{limit} {{netcap}} check {{model}} --max phi={most}").returncode for most in (1, 1e9)] == [1, 0]


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGHUP"])
def test_a_signal_while_a_file_is_written_leaves_nothing(tmp_path, ending):
    script = f"import os, signal, netcap.cli; signal.signal(signal.{ending}, signal.SIG_DFL); "
    script += f"os.fsync = lambda file: signal.raise_signal(signal.{ending}); netcap.cli.main()"
    arguments = ["rewrite", CHAIN, "--to", "unit", "-o", tmp_path / "out.onnx"]
    assert subprocess.run([sys.executable, "-c", script, *arguments], check=False).returncode == -signal.Signals[ending]
    assert list(tmp_path.iterdir()) == []


def test_a_killed_worker_fails_only_its_own_model():
    arguments = [*PROGRAM, "analyze", *[str(CHAIN)] * 100, "--format", "json", "--jobs", "2"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        lines = [process.stdout.readline()]
        children = psutil.Process(process.pid).children()
        next(child for child in children if "spawn_main" in " ".join(child.cmdline())).kill()
        lines += process.stdout.readlines()
    errors = [report["error"] for report in map(json.loads, lines) if "error" in report]
    # A worker that is killed between two models fails none.
    assert (len(lines), len(errors), process.returncode) in [(100, 1, 2), (100, 0, 0)]
    assert all("a worker ended abruptly" in error for error in errors)


def test_windows_gets_no_more_workers_than_it_can_wait_for(monkeypatch):
    monkeypatch.setattr(workers, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(workers, "_MOST_ON_WINDOWS", 2)
    assert len(set(workers.in_processes(os.getpid, [()] * 5, 100))) == 2


def test_click_does_not_expand_patterns_on_windows(tmp_path, monkeypatch, capsys):
    for epoch in (2, 10):
        saved(tmp_path, chain([[epoch]]), f"epoch{epoch}.onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["netcap", "analyze", "*.onnx", "--ignore", "*.onnx", "--format", "csv"])
    monkeypatch.setattr("click.core.os", type("Windows", (), vars(os) | {"name": "nt"}))
    monkeypatch.setattr("netcap.cli.process.pin_exit_status", lambda status: None)
    with pytest.raises(SystemExit, match="0"):
        main()
    assert [row.split(",")[0] for row in capsys.readouterr().out.splitlines()] == [
        "model",
        "epoch2.onnx",
        "epoch10.onnx",
    ]
