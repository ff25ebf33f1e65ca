"""Lower limits, limits on each layer and on measures from data, and what a gate points out."""

import csv
import io
import json

import numpy as np
import pytest

import netcap
from netcap.analyzers.measures import ENTRIES, Measure
from tests.support.commands import FIXTURES, command, json_of, saved
from tests.support.nets import Net, chain

A, B = "models/a.onnx", "models/b.onnx"
BASELINE = "--baseline", "baselines.jsonl"


def status(*arguments):
    return command("check", *arguments).exit_code


def record(project, *arguments):
    project.baseline.write_text(json.dumps(json_of("analyze", *arguments)))


def fails_closed(*arguments):
    result = command("check", *arguments)
    assert result.exit_code == 2
    assert "internal error" not in result.stderr
    return result.stderr


@pytest.fixture
def data(project):
    """The project's models get the last example wrong."""
    arrays = {"x": np.array([[1.0, 0], [0, 1], [2, 3], [-1, 0]] + [[1, 1]] * 16), "y": np.ones(20, int)}
    np.savez("data.npz", **arrays)
    return arrays


@pytest.mark.parametrize(("limit", "expected"), [("6", 0), ("6.00002", 0), ("6.0001", 1), ("0", 0), ("1e726", 1)])
def test_a_lower_limit_has_the_same_tolerance(project, limit, expected):
    assert status(A, "--min", f"phi={limit}") == expected


@pytest.mark.parametrize(("scale", "words"), [(0.6, "25% under"), (0.08, "x10 under"), (0, "down to 0")])
def test_a_failure_says_which_way_and_by_how_much(project, scale, words):
    project.configure('baseline = "baselines.jsonl"', "min_ratio = { phi = 0.8 }", "max_ratio = { phi = 1.2 }")
    assert status("--update-baseline") == 0
    project.train(A, scale)
    for output_format in ("table", "markdown", "github"):
        assert words in command("check", "--format", output_format).stdout.replace("%25", "%")
    budgets = json_of("check", A, status=1)["budgets"]
    assert [(each["kind"], each["passed"]) for each in budgets] == [("max_ratio", True), ("min_ratio", False)]


def test_layers_holds_the_worst_layer_where_phi_does_not_move(project):
    record(project, A)
    moved = saved(project.root, chain([[4, 8]], [[0.5]]))
    limits = "--max-ratio", "layers=2", "--min-ratio", "layers=0.2", "--max-ratio", "phi=1", "--min-ratio", "phi=1"
    results = json_of("check", moved, *BASELINE, *limits, status=1)["budgets"]
    assert [(round(each["value"]["value"], 9), each.get("layer"), each["passed"]) for each in results] == [
        (4, "t1", False),
        (1, None, True),
        (0.25, "t2", True),
        (1, None, True),
    ]
    assert "x2 over, in t1" in command("check", moved, *BASELINE, *limits).stdout


def test_a_layer_that_was_0(project):
    record(project, project.train("zero.onnx", 0))
    assert [status(model, *BASELINE, "--max-ratio", "layers=1e99") for model in ("zero.onnx", A)] == [2, 1]
    for name in ("layers", "phi"):
        for model in ("zero.onnx", A):
            assert "is 0 in the baseline" in fails_closed(model, *BASELINE, "--min-ratio", f"{name}=0.5")


@pytest.mark.parametrize("layers", [([[1, 2]], [[1]], [[2]]), ([[1, 2], [0, 0]], [[2, 0]])])
def test_other_layers_are_a_warning_unless_they_are_limited(project, layers):
    record(project, A)
    other = saved(project.root, chain(*layers))
    assert "layers differ" in json_of("check", other, *BASELINE, "--max-ratio", "phi=1")["warnings"][0]
    assert "layers cannot be compared" in fails_closed(other, *BASELINE, "--max-ratio", "layers=9")


def test_another_number_of_outputs_fails_closed(project):
    record(project, A)
    other = saved(project.root, chain([[1, 2]], [[1], [1]]))
    assert "number of outputs: 1, not 2" in fails_closed(other, *BASELINE, "--max-ratio", "phi=9")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--max", "layers=2"], "only in a ratio"),
        (["--min", "phi=-1"], "not a finite number"),
        (["--min-ratio", "phi=0.5"], "needs a baseline"),
        (["--min", "sample_eror=0.5"], "'sample_error'?"),
        (["--max", "sample_error=0.5"], "needs --data"),
        (["--max", "mu_over_margin=9"], "needs --data"),
        (["--max", "phi=9", "--data", "gone.npz"], "gone.npz: no such file"),
        (["--max", "sample_error=0.5", "--data", "scores.npz"], "no labels"),
        (["--max", "mu_over_margin=9", "--data", "wrong.npz"], "the margin is 0"),
    ],
)
def test_a_limit_that_cannot_be_checked_fails_closed(project, arguments, words):
    np.savez("scores.npz", x=[[1.0, 1.0]], scores=[[6.0]])
    np.savez("wrong.npz", x=[[1.0, 1.0]], y=[0])
    assert words in fails_closed(A, *arguments)


def test_a_budget_has_its_measures_computed_on_its_own_data(project, data, monkeypatch):
    project.configure('data = "data.npz"', "max = { sample_error = 0.05, mu_over_margin = 1.5 }")
    monkeypatch.chdir("models")
    assert [each["value"]["value"] for each in json_of("check", "a.onnx")["budgets"]] == [0.05, 1.5]
    assert status("a.onnx", "--data", project.root / "data.npz") == 0
    assert "contradicts its data" in fails_closed("a.onnx", "--data", FIXTURES / "xor.npz")
    saved(".", chain([[1, 2]], [[-2]]), "flipped.onnx")
    assert status("flipped.onnx", "--data", "../data.npz", "--max", "sample_error=0.05") == 1


@pytest.mark.parametrize(
    "save",
    [
        lambda file, x, y: np.savez_compressed(file, x=x, y=y),
        lambda file, x, y: np.savez(file, x=x.astype(np.int8), y=y.astype(np.uint8)),
        lambda file, x, y: np.savez(file, x=x.astype(np.float16), y=y.astype(np.float32)),
        lambda file, x, y: np.savez(file, y=y[:, None], x=np.asfortranarray(x), ids=np.array(["a"])),
        lambda file, x, y: np.savez(file, x=x.astype(">f4"), y=y.astype(bool)),
    ],
    ids=["compressed", "integers", "float16", "a column and more arrays", "big-endian and booleans"],
)
def test_data_is_the_same_however_it_is_saved(project, data, save):
    record(project, A, "--data", "data.npz")
    save("other name.npz", **data)
    limits = "--max-ratio", "sample_error=1", "--min-ratio", "sample_error=1", "--min-ratio", "margin=1"
    assert status(A, *BASELINE, "--data", "other name.npz", *limits) == 0


def test_data_in_memory_is_the_same_too(project, data):
    record(project, A, "--data", "data.npz")
    options = {"baseline": project.baseline, "data": (data["x"], data["y"]), "max_ratio": {"margin": 1}}
    assert [bool(verdict) for verdict in netcap.check([A, B], **options)] == [True, False]


@pytest.mark.parametrize("changed", ["x", "y"])
def test_a_baseline_on_other_data_serves_only_measures_of_the_weights(project, data, changed):
    record(project, A, "--data", "data.npz")
    data[changed][-1] = 0
    np.savez("data.npz", **data)
    assert "on other data" in fails_closed(A, *BASELINE, "--data", "data.npz", "--max-ratio", "sample_error=9")
    assert status(A, *BASELINE, "--data", "data.npz", "--max-ratio", "phi=1") == 0


def test_a_baseline_that_lacks_the_measure_fails_closed(project, data):
    record(project, A)
    assert "no valid margin" in fails_closed(A, *BASELINE, "--data", "data.npz", "--min-ratio", "margin=0.5")


@pytest.mark.parametrize("init", [[], ["--init", B]])
def test_a_baseline_with_another_init_fails_closed(project, monkeypatch, init):
    monkeypatch.setitem(ENTRIES, "new", Measure("new", "may read the initial model", lambda subject: 0.0))
    record(project, A, "--init", A, "--measure", "new")
    assert "another --init" in fails_closed(A, *BASELINE, *init, "--max-ratio", "new=9")
    assert status(A, *BASELINE, "--init", project.train("copy.onnx"), "--max-ratio", "new=1") == 0


def test_two_budgets_on_different_data_share_a_baseline(project, data):
    np.savez("second.npz", x=3 * data["x"], y=data["y"])
    ratio = 'baseline = "baselines.jsonl"', "max_ratio = { margin = 1 }", "min_ratio = { margin = 1, layers = 1 }"
    project.configure('data = "data.npz"', *ratio, "[[budget]]", f'models = "{A}"', 'data = "second.npz"', *ratio)
    assert (status("--update-baseline"), status()) == (0, 0)


def test_a_baseline_that_kept_both_sides_of_a_merge_fails_closed(project):
    lines = [json_of("analyze", model) | {"model": {"path": A}} for model in (A, B)]
    project.baseline.write_text("\n".join(map(json.dumps, lines)))
    assert "different reports" in fails_closed(A, *BASELINE, "--max-ratio", "phi=9")


def warnings_shown(*arguments):
    """The warnings of the JSON, once each other format has shown them."""
    warnings = json_of("check", *arguments)["warnings"]
    texts = {
        name: command("check", *arguments, "--format", name).stdout for name in ("table", "markdown", "github", "csv")
    }
    for warning in warnings:
        assert f"Warning: {warning}" in " ".join(texts["table"].split())
        assert f"**Warning: {warning}**" in texts["markdown"].replace("\\", "")
        assert warning in next(csv.DictReader(io.StringIO(texts["csv"])))["warnings"]
    assert texts["github"].count("::warning file=") == len(warnings)
    return " ".join(warnings)


def test_a_phi_of_0_never_passes(project):
    assert warnings_shown(A, "--max", "phi=9") == ""
    assert "phi is 0" in fails_closed(project.train("zero.onnx", 0), "--max", "phi=9")
    assert "phi is 0" in fails_closed("zero.onnx", "--max", "mu=9")
    assert "frobenius is 0" in fails_closed(
        saved(".", chain(np.zeros((2, 2)))), "--arch", "none", "--max", "frobenius=9"
    )


def test_a_pattern_without_a_file_is_a_warning_when_a_model_is_named(project):
    project.configure("max = { phi = 99 }", "[[budget]]", 'models = "gone/*"', "max = { phi = 99 }")
    assert "'gone/*' of budget 2 matches no file" in warnings_shown(A)


def test_a_percentage_as_the_limit_on_a_share_is_refused(project, data):
    for limit in ("sample_error=5", "sample_error=1", "disagreement=2", "unchanged=1"):
        assert "write 5%" in fails_closed(A, "--data", "data.npz", "--reference", B, "--max", limit)


def test_no_limit_rests_on_a_graph_that_is_not_what_ran(project, data):
    net = Net()
    net.Sub(net.Add(net.dense(net.input("n", 2), [[1, 2]]), [1e9]), [1e9])
    arguments = saved(".", net.model()), "--data", "data.npz"
    assert "not the model that ran" in fails_closed(*arguments, "--max", "phi=9")
    assert status(*arguments, "--max", "sample_error=0.5") == 1


def test_a_baseline_with_another_output_fails_closed(project):
    project.configure('baseline = "baselines.jsonl"', "max_ratio = { phi = 9 }", 'output = "t1"')
    assert status("--update-baseline") == 0
    assert json.loads(project.baseline.read_text().splitlines()[0])["measures"]["phi"]["value"] == 3
    project.configure('baseline = "baselines.jsonl"', "max_ratio = { phi = 9 }")
    assert "another --output: t1, not none" in fails_closed()


def test_a_tail_that_was_cut_off_is_a_warning(project):
    net = Net()
    probabilities = net.Softmax(net.dense(net.input(1, 2), [[1, 2], [3, 4]]))
    assert warnings_shown(saved(".", net.model(probabilities)), "--max", "phi=99") == ""
    assert "Neg" in warnings_shown(saved(".", net.model(net.Neg(probabilities))), "--max", "phi=99")


@pytest.mark.parametrize(("step", "expected"), [(0.02, 0), (0.04, 1)])
def test_a_float_baseline_gates_its_int8_twin(project, step, expected):
    def rounded(values, scale):
        zero = np.array(0, np.int8)
        return net.DequantizeLinear(net.QuantizeLinear(values, scale, zero), scale, zero)

    def weights(*integers):
        return net.DequantizeLinear(np.array([integers], np.int8), step)

    record(project, A)
    net = Net()
    hidden = net.Relu(net.dense(rounded(net.input(1, 2), 0.1), weights(50, 100)))
    twin = saved(".", net.model(net.dense(rounded(hidden, 0.1), weights(100))))
    result = json_of("check", twin, *BASELINE, "--max-ratio", "layers=1.01", "--min-ratio", "phi=0.99", status=expected)
    assert not any("baseline" in warning for warning in result["warnings"])
