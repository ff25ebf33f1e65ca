import json
import shutil

import pytest

from tests.support.commands import FIXTURES, command, json_of, saved
from tests.support.nets import Net, chain

A = "models/a.onnx"
RATIO = 'baseline = "baselines.jsonl"', "max_ratio = { phi = 1.2 }"


def status(*arguments):
    return command("check", *arguments).exit_code


@pytest.mark.parametrize(("limit", "expected"), [("6", 0), ("5.99998", 0), ("5.9999", 1), ("0", 1), ("1e726", 0)])
def test_equality_passes_within_the_tolerance(project, limit, expected):
    assert status(A, "--max", f"phi={limit}") == expected


def test_limits_beyond_float64(project):
    huge = saved(project.root, chain(*[[[1e30]]] * 20))
    assert [status(huge, "--max", f"phi={limit}") for limit in ("1e601", "1e599")] == [0, 1]
    project.configure("max = { phi = 1e599 }", models='"model.onnx"')
    assert status() == 1


def test_the_json(project):
    result = json_of("check", A, "--max", "phi=3", "--max", "path_norm=100", status=1)
    assert (result["model"]["path"], result["passed"]) == (A, False)
    first, second = result["budgets"]
    assert (first["name"], first["kind"], first["value"]["value"], first["limit"]["value"]) == ("phi", "max", 6, 3)
    assert (first["passed"], second["passed"]) == (False, True)


def test_pass_fail_and_pass_after_an_update(project):
    project.configure("max_ratio = { phi = 1, xw_proposition_2 = 1 }", RATIO[0])
    assert (status("--update-baseline"), status()) == (0, 0)
    project.train(A, 1.5)
    result = command("check")
    assert result.exit_code == 1
    assert "FAIL: 50% over" in result.stdout
    assert "t2 (depth 2) x1.5" in result.stdout
    assert (status("--update-baseline"), status()) == (0, 0)


def test_an_update_changes_only_the_line_of_a_changed_model(project):
    project.configure(*RATIO)
    status("--update-baseline")
    before = project.baseline.read_text().splitlines()
    status("--update-baseline")
    assert project.baseline.read_text().splitlines() == before
    project.train(A, 3)
    project.train("models/b.onnx", 3)
    status("./models/../models/a.onnx", "--update-baseline")
    after = project.baseline.read_text().splitlines()
    assert (len(after), after[0] == before[0], after[1] == before[1]) == (2, False, True)
    assert [json.loads(line)["model"]["path"] for line in after] == [A, "models/b.onnx"]


def test_an_update_is_whole_or_not_at_all(project):
    project.configure(*RATIO)
    status("--update-baseline")
    before = project.baseline.read_bytes()
    project.train(A, 3)
    (project.root / "models/b.onnx").write_text("")
    assert (status("--update-baseline"), project.baseline.read_bytes()) == (2, before)
    project.baseline.write_text("{ damaged")
    assert (status(A, "--update-baseline"), project.baseline.read_text()) == (2, "{ damaged")


def test_one_model_under_two_budgets_with_one_baseline(project):
    project.configure(*RATIO, "[[budget]]", f'models = ["{A}"]', "p = 2", 'q = "inf"', *RATIO)
    assert (status("--update-baseline"), status()) == (0, 0)
    assert [budget["p"] for budget in json_of("check", A)["budgets"]] == [1, 2]


@pytest.mark.parametrize(
    ("name", "table"), [("netcap.toml", "[[budget]]"), ("pyproject.toml", "[[tool.netcap.budget]]")]
)
def test_the_nearest_configuration_above_with_paths_relative_to_it(project, monkeypatch, name, table):
    for fixture in ("cnn.safetensors", "cnn.toml"):
        shutil.copy(FIXTURES / fixture, project.root)
    project.configure(*RATIO, 'arch = "cnn.toml"', models='"cnn.safetensors"', name=name, table=table)
    (project.root / "models/pyproject.toml").write_text("[tool.other]")
    monkeypatch.chdir("models")
    assert (status("--update-baseline"), status("../cnn.safetensors")) == (0, 0)
    assert json.loads(project.baseline.read_text())["model"]["path"] == "cnn.safetensors"
    monkeypatch.chdir(FIXTURES)
    assert status("--config", project.root / name) == 0


def test_a_baseline_on_the_command_line(project):
    arguments = "--baseline", project.baseline, "--max-ratio", "phi=1"
    project.baseline.write_text(command("analyze", A, "--format", "json").stdout)
    assert (status(A, *arguments), status("models/b.onnx", *arguments)) == (0, 1)
    project.baseline.write_text(command("analyze", "./models/*", "--format", "json").stdout)
    assert (status("models/*", *arguments), status(project.train("c.onnx"), *arguments)) == (0, 2)


def test_ratios_to_zero(project):
    project.train(A, 0)
    project.baseline.write_text(command("analyze", A, "--format", "json").stdout)
    arguments = "--baseline", project.baseline, "--max-ratio", "phi=1e999"
    assert "its phi is 0" in fails_closed(A, *arguments)
    assert json_of("check", "models/b.onnx", *arguments, status=1)["budgets"][0]["value"] is None


@pytest.mark.parametrize("as_array", [False, True])
def test_files_as_windows_and_jq_save_them(project, as_array):
    project.configure(*RATIO, models=r"'models\*.onnx'")
    status("--update-baseline")
    reports = [json.loads(line) for line in project.baseline.read_text().splitlines()]
    project.baseline.write_text(
        "\n".join(json.dumps(r, indent=2, sort_keys=True) for r in ([reports] if as_array else reports))
    )
    for path in (project.baseline, project.root / "netcap.toml"):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert status() == 0
    project.train(A, 2)
    assert status() == 1


def fails_closed(*arguments):
    result = command("check", *arguments)
    assert result.exit_code == 2
    assert "internal error" not in result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([A], "there is no budget"),
        (["--max", "phi=9"], "no model"),
        ([A, "--max", "phi_wiht_bias=9"], "Did you mean 'phi_with_bias'?"),
        ([A, "--max", "phi"], "NAME=LIMIT"),
        *(([A, "--max", f"phi={limit}"], "not a finite number") for limit in ("-1", "inf", "nan", "", "1,5")),
        ([A, "nothing/*.onnx", "--max", "phi=9"], "no file matches"),
        ([FIXTURES / "xor.npz", A, "--max", "phi=1"], "netcap reads"),
        ([FIXTURES / "chain.safetensors", "--max", "phi=1e9"], "only assumed"),
        ([A, "--max", "nts_theorem_12=1e9"], "does not apply"),
        ([FIXTURES / "chain.onnx", "--max", "nu=1e9"], "not defined"),
        ([A, "--max-ratio", "phi=2"], "needs a baseline"),
        ([A, "--max", "phi=9", "--reference", "models/b.onnx"], "no limit compares with the reference"),
        ([A, "--max-ratio", "phi=2", "--baseline", "missing.json"], "does not exist"),
        ([A, "--max", "phi=9", "--update-baseline"], "no baseline to update"),
        ([A, "--max", "phi=9", "--config", "netcap.toml"], "both"),
        (["--config", "missing.toml"], "no such file"),
    ],
)
def test_the_command_line_fails_closed(project, arguments, words):
    assert words in fails_closed(*arguments)


@pytest.mark.parametrize(
    ("lines", "arguments", "words"),
    [
        (["max = { phi = 99 }"], [FIXTURES / "chain.onnx"], "no budget's pattern matches"),
        ([], [], "sets no limit"),
        (["max = {}"], [], "sets no limit"),
        (["max = { phi = 99 }", "max_ration = { phi = 1 }"], [], "Did you mean 'max_ratio'?"),
        (["max = { phi = 99 }", "[[budgets]]"], [], "Did you mean 'budget'?"),
        (["max = { gama = 99 }"], [], "Did you mean 'gamma'?"),
        *(([f"max = {{ phi = {limit} }}"], [], "not a finite number") for limit in ("-1", "inf", "nan", "true")),
        (["max = { phi = 99 }", "[[budget]]", 'models = "gone/*"', "max = { phi = 99 }"], [], "no file matches"),
        (["max_ratio = { phi = 2 }"], [], "needs a baseline"),
        (["max = { phi = 99 }", "p = 2"], ["--p", 1], "contradicts its p"),
        (["max = { phi = 99"], [], "not valid TOML"),
    ],
)
def test_a_configuration_fails_closed(project, lines, arguments, words):
    project.configure(*lines)
    assert words in fails_closed(*arguments)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("p = 2", "p = 1, not 2"),
        ("q = 2", "q = inf, not 2"),
        ("input_bound = 2", "input_bound = 1, not 2"),
        ("input_norm = 1", "input_norm = None, not 1"),
        ("input_shape = [1, 4]", "the input shape"),
    ],
)
def test_a_baseline_with_other_settings_fails_closed(project, setting, words):
    net = Net()
    saved(project.root, net.model(net.Relu(net.input(1, "width"))))
    project.configure(*RATIO, "input_shape = [1, 3]", models='"model.onnx"')
    assert status("--update-baseline") == 0
    project.configure(*RATIO, setting, *["input_shape = [1, 3]"] * ("shape" not in setting), models='"model.onnx"')
    assert words in fails_closed()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda report: report["model"].update(path="other.onnx"), "has no report for models/a.onnx"),
        (lambda report: report["measures"].pop("phi"), "no valid phi"),
        (lambda report: report["measures"]["phi"].update(log10=float("nan")), "no valid phi"),
        (lambda report: report["measures"]["phi"].update(value=1), "no valid phi"),
        (lambda report: report.update(schema_version=2), "schema version 2"),
        (lambda report: report.update(error="no such file"), "an error in place"),
    ],
)
def test_a_baseline_without_this_models_numbers_fails_closed(project, spoil, words):
    report = json_of("analyze", A)
    spoil(report)
    project.baseline.write_text(json.dumps(report))
    project.configure(*RATIO)
    assert words in fails_closed(A)
