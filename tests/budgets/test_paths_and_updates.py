import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import netcap
from netcap.budgets import baseline
from netcap.commands import models
from tests.support.commands import ROOT, command, json_of, refusal

RATIO = 'baseline = "baselines.jsonl"', "max_ratio = { phi = 1.2 }"


@pytest.fixture
def linked(project):
    """`ci/..` is `real`, and `models/a.onnx` beside the link is a decoy."""
    project.train("real/models/a.onnx", 100)
    (project.root / "real/ci").mkdir()
    (project.root / "ci").symlink_to("real/ci")
    return project


@pytest.mark.parametrize("named", [[], ["ci/../models/a.onnx"], ["real/models/a.onnx"]])
def test_dots_after_a_link_lead_where_the_system_goes(linked, named):
    linked.configure("max = { phi = 10 }", models='"../models/*.onnx"', name="ci/netcap.toml")
    assert json_of("check", *named, "--config", "ci/netcap.toml", status=1)["budgets"][0]["value"]["value"] == 600
    assert command("check", "models/a.onnx", "--config", "ci/netcap.toml").exit_code == 2


def test_dots_after_a_link_in_and_to_a_baseline(linked):
    lines = 'baseline = "../baselines.jsonl"', RATIO[1]
    linked.configure(*lines, models='"../models/*.onnx"', name="ci/netcap.toml")
    assert command("check", "--config", "ci/netcap.toml", "--update-baseline").exit_code == 0
    assert ((linked.root / "real/baselines.jsonl").exists(), linked.baseline.exists()) == (True, False)
    linked.baseline.write_text(command("analyze", "ci/../models/a.onnx", "models/b.onnx", "--format", "json").stdout)
    arguments = "--baseline", linked.baseline, "--max-ratio", "phi=1"
    assert [command("check", path, *arguments).exit_code for path in ("real/models/a.onnx", "models/a.onnx")] == [0, 2]


def test_a_model_on_another_drive_keeps_its_absolute_path(project, monkeypatch):
    def across_drives(path, start):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    monkeypatch.setattr(os.path, "relpath", across_drives)
    assert netcap.check(["models/a.onnx"], baseline=project.baseline, max_ratio={"phi": 1}, update_baseline=True)
    assert json.loads(project.baseline.read_text())["model"]["path"] == (project.root / "models/a.onnx").as_posix()


def test_each_path_of_a_baseline_is_resolved_once(project, monkeypatch):
    paths = [project.train(f"many/{number}.onnx") for number in range(30)]
    project.baseline.write_text(command("analyze", *paths, "--format", "json").stdout)
    calls, resolve = [], baseline.relative_path
    monkeypatch.setattr(baseline, "relative_path", lambda *arguments: calls.append(1) or resolve(*arguments))
    assert command("check", *paths, "--baseline", project.baseline, "--max-ratio", "phi=1").exit_code == 0
    assert len(calls) == 2 * len(paths)


def test_updates_at_once_are_all_kept(project, monkeypatch):
    project.configure(*RATIO)
    paths = [project.train(f"models/{name}.onnx") for name in "abcd"]
    write = baseline.write_whole
    monkeypatch.setattr(baseline, "write_whole", lambda *arguments: time.sleep(0.05) or write(*arguments))
    with ThreadPoolExecutor(len(paths)) as pool:
        list(pool.map(lambda path: netcap.check([path], update_baseline=True), paths))
    assert len(project.baseline.read_text().splitlines()) == len(paths)
    assert sorted(path.name for path in project.root.iterdir()) == ["baselines.jsonl", "models", "netcap.toml"]


def test_an_update_that_was_killed_does_not_block_the_next(project):
    project.configure(*RATIO)
    script = "import os, netcap; os.fsync = lambda file: os._exit(9); netcap.check(update_baseline=True)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    assert command("check", "--update-baseline").exit_code == 0


def test_a_model_that_is_saved_between_two_budgets_does_not_pass(project, monkeypatch):
    """The first version fails the second budget, and the second version the first."""
    second = "[[budget]]", 'models = "models/a.onnx"', "p = 2", "min = { phi = 100 }"
    project.configure("max = { phi = 10 }", *second, models='"models/a.onnx"')
    load = models.load

    def load_after_saving(source, options):
        if options.p == 2:
            project.train("newer.onnx", 100).replace("models/a.onnx")
        return load(source, options)

    monkeypatch.setattr(models, "load", load_after_saving)
    assert "changed while it was read" in refusal("check")


def test_the_hook_runs_whatever_files_a_commit_holds():
    hook = (ROOT / ".pre-commit-hooks.yaml").read_text().splitlines()
    assert {"  always_run: true", "  pass_filenames: false"} <= set(hook)
