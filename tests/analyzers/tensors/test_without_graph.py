import csv
import math

import numpy as np
import pytest
from safetensors.numpy import save_file

import netcap
from tests.support.commands import FIXTURES, command, json_of, refusal, saved
from tests.support.nets import Net, session
from tests.support.transformers import attention, fine_tuned, saved_weights, weights

X = np.random.default_rng(0).normal(size=(300, 5, 16)).astype(np.float32)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outputs(model):
    return session(model).run(None, {"x": X})[0]


def test_a_refusal_offers_a_report_without_the_graph():
    model = saved(".", attention(weights()))
    assert refusal("analyze", model, "--input-shape", "1,5,16").rstrip().endswith("--arch none.")
    report = json_of("analyze", model, "--arch", "none")
    assert report["network"] == dict.fromkeys(["inputs", "outputs", "depth", "layered", "has_bias"]) | {"graph": "none"}
    assert [key for key, value in report["measures"].items() if value] == ["parameters", "frobenius"]
    assert (len(report["measures"]), report["layers"]) == (12, [])
    assert not any(bound["applies"] for bound in report["bounds"].values())
    assert [each["name"] for each in report["tensors"]][:6] == list(weights())


@pytest.mark.parametrize("form", [dict, attention, lambda state: saved_weights("model", state)])
def test_the_matrix_measures_are_those_of_numpy(form):
    state, initial = weights(0), weights(1)
    own, old = ([w.astype(float) for w in each.values() if w.ndim == 2] for each in (state, initial))
    frobenius, spectral = (np.array([np.linalg.norm(w, order) for w in own]) for order in ("fro", 2))
    moved = [w - w0 for w, w0 in zip(own, old, strict=True)]
    expected = {
        "parameters": 3 * 256 + 64,
        "frobenius": np.linalg.norm(frobenius),
        "frobenius_product": frobenius.prod(),
        "spectral_product": spectral.prod(),
        "stable_rank": ((frobenius / spectral) ** 2).sum(),
        "distance": math.hypot(*map(np.linalg.norm, moved)),
        "spectral_distance": math.hypot(*(np.linalg.norm(w, 2) for w in moved)),
        "neyshabur_2018": spectral.prod() * np.linalg.norm([np.linalg.norm(w) for w in moved] / spectral),
    }
    report = netcap.analyze(form(state), arch="none", measure="all", init=dict(reversed(initial.items())))
    assert {key: value.value for key, value in report.measures.items() if value} == pytest.approx(expected, rel=1e-6)


def test_a_matrix_is_of_floats_and_has_two_long_axes():
    state = {
        "row": np.ones((1, 9)),
        "ids": np.ones((3, 3), int),
        "kernel": np.ones((1, 2, 3)),
        "none": np.ones((0, 2, 2)),
    }
    report = netcap.analyze(state | {"norm.num_batches_tracked": np.array(5), "note": "text"}, arch="none")
    assert (report.measures["parameters"], report.measures["frobenius"].value) == (6, pytest.approx(6**0.5))
    assert [each.name for each in report.tensors] == sorted([*state, "note"])


def test_a_tied_weight_counts_once():
    weight = np.ones((2, 3))
    save_file({"embed.weight": weight}, "tied.safetensors", metadata={"head.weight": "embed.weight"})
    for model in ({"embed.weight": weight, "head.weight": weight}, "tied.safetensors"):
        assert netcap.analyze(model, arch="none").measures["parameters"] == 6


def test_a_mask_counts_as_zero_and_a_nan_is_refused():
    report = netcap.analyze(
        {"mask": np.array([[0, -np.inf], [-3e38, 0]]), "w": np.diag([3.0, 4])}, arch="none", measure="stable_rank"
    )
    assert (report.measures["frobenius"], report.measures["stable_rank"].value) == (5, pytest.approx(25 / 16))
    assert any("'mask'" in note for note in report.notes)
    with pytest.raises(netcap.NetcapError, match="'bias' holds NaN"):
        netcap.analyze({"bias": np.array([np.inf, np.nan])}, arch="none")


def test_results_on_data_are_those_of_onnxruntime():
    model = attention(weights())
    scores = outputs(model)
    y = scores.argmax(axis=1)
    y[:15] = (y[:15] + 1) % 4
    own = scores[np.arange(300), y]
    margins = np.sort(own - np.where(np.eye(4, dtype=bool)[y], -np.inf, scores).max(axis=1))
    report = netcap.analyze(model, arch="none", data=(X, y))
    assert (report.measures["sample_error"], report.data.runtime) == (0.05, "onnxruntime")
    assert report.measures["margin"].value == pytest.approx(margins[29], rel=1e-4)
    squashed = netcap.analyze(attention(weights(), "Softmax"), arch="none", data=(X, y)).measures
    assert (squashed["sample_error"], squashed["margin"]) == (0.05, None)
    assert netcap.analyze(model, arch="none", data=(X, scores + 0.25)).measures["rmse"].value == pytest.approx(
        0.25, 1e-5
    )
    certificate = netcap.certify(model, (X, y), held_out=True, arch="none").certificate
    assert (certificate.sample_error, 0.05 < certificate.error_bound < 0.08) == (0.05, True)


def test_a_single_number_needs_a_known_threshold():
    x, y = np.array([[-2.0], [-1.0], [1.0], [3.0]], np.float32), [0, 0, 1, 1]

    def error(*operators):
        net = Net()
        result = net.dense(net.input("n", 1), [[1.0]])
        for operator in operators:
            result = net.add(operator, result)
        return netcap.analyze(net.model(), arch="none", data=(x, y)).measures["sample_error"]

    assert (error(), error("Sigmoid")) == (0, 0)
    with pytest.raises(netcap.NetcapError, match="ambiguous"):
        error("Sigmoid", "Sqrt")


def test_what_needs_a_graph_or_a_runtime_says_so():
    np.savez("data.npz", x=X, y=np.zeros(300))
    model = saved(".", attention(weights()))
    assert "nothing can run" in refusal(
        "analyze", saved_weights("m", weights()), "--arch", "none", "--data", "data.npz"
    )
    assert "--held-out" in refusal("certify", model, "--arch", "none", "--data", "data.npz")
    for name in ("explain", "lipschitz"):
        assert "needs a graph" in refusal(name, FIXTURES / "chain.onnx", "--arch", "none")


def test_compare_gives_each_tensors_drift_and_that_of_the_outputs():
    np.savez("inputs.npz", x=X)
    changed = weights() | {"output.weight": -weights()["output.weight"], "encoder.0.norm.bias": np.full(16, 0.005)}
    models = [saved(".", attention(state), f"{i}.onnx") for i, state in enumerate((weights(), changed))]
    arguments = "compare", *models, "--arch", "none", "--data", "inputs.npz"
    first, second = json_of(*arguments)
    assert (first["drift"]["value"], first["moved_tensors"], first["output_drift"]["value"]) == (0, [], 0)
    moved = {each["name"]: each["drift"]["value"] for each in second["moved_tensors"]}
    assert moved == {"output.weight": pytest.approx(2, rel=0.25), "encoder.0.norm.bias": pytest.approx(0.5)}
    assert second["drift"]["value"] == moved["output.weight"]
    assert second["output_drift"]["value"] == pytest.approx(2, rel=0.25)
    rows = list(csv.DictReader(command(*arguments, "--format", "csv").stdout.splitlines()))
    assert float(rows[1]["drift"]) == second["drift"]["value"]
    assert "2 of 6 tensors moved" in command(*arguments).stdout


def test_of_hundreds_of_tensors_the_table_shows_those_that_moved_most_and_the_plot_all(tmp_path):
    base = {f"layer{i}.weight": np.ones((4, 4)) for i in range(300)}
    tuned = {f"bert.{name}": w * (1 + i / 1000) for i, (name, w) in enumerate(base.items())}
    models = saved_weights("base", base), saved_weights("tuned", tuned)
    table = command("compare", *models, "--arch", "none", "--plot", "drift.svg").stdout
    assert ("bert.layer299.weight" in table, "bert.layer5.weight" in table) == (True, False)
    assert "drift from base" in (tmp_path / "drift.svg").read_text()


@pytest.mark.parametrize("output_format", ["table", "markdown", "csv"])
def test_one_model_or_several_print_in_every_format(output_format, tmp_path):
    models = saved_weights("a", weights()), saved_weights("b", fine_tuned(weights(), 0.1))
    frobenius = netcap.analyze("a", arch="none").measures["frobenius"].text(4)[:-1]
    for arguments in (("analyze", "a", "--plot", "a.png"), ("analyze", *models), ("compare", *models, "a")):
        result = command(*arguments, "--arch", "none", "--format", output_format)
        assert (result.exit_code, frobenius in result.stdout) == (0, True)
    assert (tmp_path / "a.png").stat().st_size


@pytest.mark.parametrize("classes", [2, 3])
def test_time_is_never_taken_for_the_batch(classes):
    net = Net()
    _, last = net.RNN(net.input("time", "n", 16), net.weights(1, 6, 16), net.weights(1, 6, 6), hidden_size=6, outputs=2)
    net.dense(net.Squeeze(last, np.array([0])), net.weights(classes, 6))
    y = session(net.model()).run(None, {"x": X.transpose(1, 0, 2)})[0].argmax(axis=1)
    with pytest.raises(netcap.NetcapError, match=r"\[m, time, 1, features\]"):
        netcap.analyze(net.model(), arch="none", data=(X, y))
    assert netcap.analyze(net.model(), arch="none", data=(X[:, :, None], y)).measures["sample_error"] == 0


def test_a_scale_that_the_graph_computes_never_comes_from_other_examples():
    net, x = Net(), np.tile(np.array([[1.0, 2.0]], np.float32), (50, 1))
    given = net.input("n", 2)
    scale = net.Div(net.ReduceMax(given, keepdims=0), np.array(200, np.float32))
    net.DequantizeLinear(net.QuantizeLinear(given, scale), scale)
    x[7] *= 1e4
    assert netcap.analyze(net.model(), arch="none", data=(x, np.ones(50))).measures["sample_error"] == 0


def test_one_nan_does_not_make_a_probability_a_score():
    net = Net()
    net.Sqrt(net.input("n", 1))
    with pytest.raises(netcap.NetcapError, match="ambiguous"):
        netcap.analyze(net.model(), arch="none", data=([[0.01], [0.9], [-1.0]], [0, 1, 1]))
