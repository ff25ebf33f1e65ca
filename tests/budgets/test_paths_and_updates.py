import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

import netcap
from netcap import limits
from netcap.budgets import baseline
from netcap.commands import models
from tests.support.commands import ROOT, command, json_of, refusal
from tests.support.nets import chain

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
    assert {"  always_run: true", "  pass_filenames: false", "  verbose: true"} <= set(hook)


@pytest.mark.parametrize(
    ("actor", "critic"), [(("--prefix", "actor"), ("--prefix", "critic")), (("--ignore", "c*"), ("--ignore", "a*"))]
)
def test_two_networks_of_one_file_each_keep_their_line(project, actor, critic):
    def check(choice, *more):
        arguments = "--arch", "chain", "--baseline", project.baseline, "--max-ratio", "phi=1.1"
        return command("check", "ac.safetensors", *arguments, *choice, *more).exit_code

    def save(actors_weight):
        weights = {"actor.0.weight": np.full((1, 2), actors_weight), "critic.0.weight": np.full((1, 2), 9.0)}
        save_file(weights, "ac.safetensors")

    save(1.0)
    assert (check(critic, "--update-baseline"), check(actor)) == (0, 2)
    assert (check(actor, "--update-baseline"), check(critic, "--update-baseline")) == (0, 0)
    save(5.0)
    assert (check(actor), check(critic)) == (1, 0)


@pytest.mark.parametrize("other", [("--p", "2"), ("--q", "2"), ("--output", "t1"), ("--input-bound", "3")])
def test_an_update_keeps_the_lines_of_other_settings(project, other):
    arguments = "check", "models/a.onnx", "--baseline", project.baseline, "--max-ratio", "mu=1"
    for scale in (1, 2):
        project.train("models/a.onnx", scale)
        assert [command(*arguments, *own, "--update-baseline").exit_code for own in ((), other)] == [0, 0]
    assert [command(*arguments, *own).exit_code for own in ((), other)] == [0, 0]
    assert len(project.baseline.read_text().splitlines()) == 2


def test_a_model_that_was_just_recorded_gets_a_warning(project):
    project.configure('baseline = "baselines.jsonl"', "max_ratio.phi = 1.1")
    command("check", "models/a.onnx", "--update-baseline")
    assert "reference" in refusal("check", "models/b.onnx").splitlines()[1].partition("--update-baseline")[0]
    known, new = json_of("check", "--update-baseline")
    assert (known["warnings"], "compared with itself" in new["warnings"][0]) == ([], True)


def test_two_models_in_memory_of_one_type_are_not_recorded(project):
    with pytest.raises(netcap.NetcapError, match="cannot tell them apart"):
        netcap.check([chain([[1]]), chain([[2]])], max_ratio={"phi": 1}, baseline="b.json", update_baseline=True)
    assert not (project.root / "b.json").exists()


@pytest.mark.parametrize("keyword", ["baseline", "config", "reference"])
def test_a_path_of_another_type_is_refused(project, keyword):
    limits = {} if keyword == "config" else {"max_ratio": {"phi": 1}}
    with pytest.raises(netcap.NetcapError) as refused:
        netcap.check(["models/a.onnx"], **limits, **{keyword: 1})
    assert "internal error" not in str(refused.value)


def test_an_update_that_could_not_be_read_again_is_refused(project, monkeypatch):
    project.configure(*RATIO)
    command("check", "models/a.onnx", "--update-baseline")
    before = project.baseline.read_bytes()
    monkeypatch.setattr(limits, "TEXT_BYTES", replace(limits.TEXT_BYTES, most=len(before) + 100))
    assert "left as it is" in refusal("check", "--update-baseline")
    assert project.baseline.read_bytes() == before


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{}\r\n<<<<<<< HEAD\r\n{}\r\n=======\r\n{}\r\n>>>>>>> other\r\n", "merge conflict, from line 2"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    ],
)
def test_a_baseline_that_git_left_in_another_state_says_so(project, text, words):
    project.configure(*RATIO)
    project.baseline.write_text(text)
    assert words in refusal("check", "models/a.onnx")


def test_two_budgets_with_and_without_changes_read_the_tensors_once(project, monkeypatch):
    shared = 'reference = "models/b.onnx"', "max.drift = 0.9"
    project.configure(
        *shared, "[[budget]]", 'models = "models/a.onnx"', *shared, "max.changes = 0", models='"models/a.onnx"'
    )
    read, stored_tensors = [], models.stored_tensors
    monkeypatch.setattr(
        models, "stored_tensors", lambda model, options: read.append(model) or stored_tensors(model, options)
    )
    assert (command("check").exit_code, read.count("models/a.onnx")) == (0, 1)
