import json
import shutil

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper
from safetensors.numpy import save_file

import netcap
from tests.support.commands import command, json_of, refusal, saved
from tests.support.nets import Net, chain, session
from tests.support.transformers import attention, fine_tuned, saved_weights, weights

QUERY, KEY = "encoder.0.query.weight", "encoder.0.key.weight"
X = np.random.default_rng(0).normal(size=(300, 5, 16)).astype(np.float32)


def verdict(model, reference, **keywords):
    return netcap.check([model], reference=reference, **{"arch": "none", "max": {"drift": 0.3}, **keywords})[0]


def drift(model, reference, **keywords):
    return verdict(model, reference, **keywords).findings[0].value


def status(*arguments):
    return command("check", *arguments).exit_code


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_fine_tuning_passes_in_any_type(dtype):
    tuned = {name: w.astype(dtype) for name, w in fine_tuned(weights(), 0.1).items()}
    assert 0.07 < drift(tuned, weights()) < 0.17


@pytest.mark.parametrize(
    "change", [np.zeros_like, np.transpose, np.negative, lambda w: np.roll(w, 1, 0), lambda w: weights()[KEY]]
)
def test_a_broken_matrix_fails_by_name_though_the_old_weights_are_gone(project, change):
    project.configure('arch = "none"', 'baseline = "baselines.jsonl"', "max.drift = 0.3", models='"model"')
    saved_weights("model", weights())
    assert status("--update-baseline") == 0
    saved_weights("model", weights() | {QUERY: change(weights()[QUERY])})
    result = json_of("check", status=1)
    assert result["budgets"][0]["tensor"] == result["moved_tensors"][0]["name"] == QUERY
    for output_format in ("table", "markdown", "csv", "github"):
        assert QUERY in command("check", "--format", output_format).stdout.replace("\\", "")


def test_the_divisor_has_a_floor_except_for_a_matrix_that_is_not_zero():
    small = {"bias": np.full(4, 1e-4), "zeros": np.zeros((2, 2)), "matrix": np.full((2, 2), 1e-4), "none": np.ones(0)}
    moved = verdict({name: w + 1e-3 for name, w in small.items()}, small).moved_tensors
    expected = {"matrix": 10, "bias": 0.1, "zeros": 0.1}
    assert {move.name: move.drift.value for move in moved} == pytest.approx(expected, rel=0.25)


def test_names_are_normalized_and_ties_resolved(project):
    table, scale = np.arange(6.0).reshape(2, 3), np.ones(3)
    save_file({"embed.weight": table, "norm.gamma": scale}, "old.safetensors", metadata={"head.weight": "embed.weight"})
    new = {"module.embed.weight": table, "module.head.weight": table.copy(), "module.norm.weight": scale}
    assert drift(new, "old.safetensors") == drift("old.safetensors", new) == 0
    assert drift(new | {"module.head.weight": 0 * table}, "old.safetensors") == 1
    assert drift("old.safetensors", new | {"module.head.weight": 2 * table}).value == pytest.approx(0.5, rel=0.25)


def test_an_exporters_numbered_names_are_matched_by_their_place():
    renamed = attention(weights(), rename=lambda name: f"val_{list(weights()).index(name)}")
    assert drift(renamed, attention(weights())) == 0
    with pytest.raises(netcap.NetcapError, match=r"`layers`, or `output_drift`"):
        verdict(renamed, weights())


@pytest.mark.parametrize(
    ("changed", "named"),
    [
        ({"head.weight": np.ones(2)}, "new: 'head.weight'"),
        ({QUERY: None}, f"missing: '{QUERY}'"),
        ({QUERY: weights()[QUERY].reshape(8, 32)}, f"another shape: '{QUERY}'"),
        ({QUERY: weights()[QUERY] * np.nan}, f"'{QUERY}' holds NaN"),
        ({QUERY: weights()[QUERY] * 1e35}, f"'{QUERY}'.*±1e30.*diverged"),
        ({QUERY: np.full((16, 16), "text")}, f"text.*'{QUERY}'"),
        ({QUERY: object()}, f"cannot read tensor '{QUERY}'"),
    ],
)
def test_what_cannot_be_compared_is_named_and_never_passes(changed, named):
    model = {name: w for name, w in (weights() | changed).items() if w is not None}
    for limits in ({"max": {"drift": 9}}, {"max": None, "max_ratio": {"tensors": 9}}):
        with pytest.raises(netcap.NetcapError, match=named):
            verdict(model, weights(), **limits)


def test_the_may_change_line_in_the_message_settles_a_new_head_even_against_a_recorded_reference(project):
    lines = ['arch = "none"', 'reference = "base"', 'baseline = "baselines.jsonl"', "max.drift = 0.3"]
    project.configure(*lines, models='"tuned"')
    saved_weights("base", weights() | {"mlm.[0].weight": np.ones(3)})
    saved_weights("tuned", weights() | {f"encoder.{i}.adapter.weight": np.ones(2) for i in range(3)})
    assert status("--update-baseline") == 2
    shutil.rmtree("base")
    line = refusal("check").partition(" set ")[2].partition(" (or ")[0]
    assert line == 'may_change = ["encoder.*.adapter.*", "shape:mlm.*"]'
    project.configure(*lines, line, models='"tuned"')
    assert (status(), status("--update-baseline")) == (0, 0)


def test_a_mask_must_stay_in_place_and_rules_out_limits_on_measures():
    masked = weights() | {"mask": np.triu(np.full((4, 4), -np.inf), 1)}
    assert verdict(masked | {"mask": np.triu(np.full((4, 4), -3e38), 1)}, masked).passed
    with pytest.raises(netcap.NetcapError, match="'mask'"):
        verdict(masked | {"mask": masked["mask"].T.copy()}, masked)
    with pytest.raises(netcap.NetcapError, match="diverged"):
        netcap.check([masked], arch="none", max={"frobenius": 1e9})
    assert netcap.check([masked], arch="none", max={"frobenius": 1e9}, ignore="mask")[0].passed


def test_text_must_be_equal_and_is_nothing_to_compare_by_itself():
    def labelled(*labels):
        return weights() | {"labels": np.array(labels)}

    assert verdict(labelled("cat", "dog"), labelled("cat", "dog")).passed
    with pytest.raises(netcap.NetcapError, match="text"):
        verdict(labelled("dog", "cat"), labelled("cat", "dog"))
    with pytest.raises(netcap.NetcapError, match="no stored tensor"):
        verdict({"labels": np.array(["a"])}, {"labels": np.array(["a"])})


def test_weights_in_an_operators_attributes_count():
    def linear(*coefficients):
        net = Net()
        net.LinearRegressor(net.input("n", 2), coefficients=coefficients, domain="ai.onnx.ml")
        return net.model()

    assert not verdict(linear(2.0, 1.0), linear(1.0, 2.0)).passed


def test_quantized_weights_count_as_what_they_stand_for_even_behind_a_slice():
    integers = np.random.default_rng(0).integers(120, 137, size=(8, 16)).astype(np.uint8)

    def positions(table):
        net = Net()
        x = net.input("n", "length", 16)
        rows = net.Slice(table, np.array([0]), net.Shape(x, start=1, end=2))
        net.Add(x, net.DequantizeLinear(rows, np.array(0.1, np.float32), np.array(128, np.uint8)))
        return net.model()

    assert drift(positions(integers[::-1]), positions(integers)) > 1
    with pytest.raises(netcap.NetcapError, match="other codes"):
        verdict({"w": integers[::-1]}, {"w": integers})


def test_running_statistics_alone_get_the_line_that_allows_them(project):
    norm = {f"1.{part}": np.ones(2) for part in ("weight", "bias", "running_mean", "running_var")}
    state = {"0.weight": np.eye(2), **norm, "3.weight": np.ones((1, 2))}
    tuned = {name: 3 * w if "running_" in name else w for name, w in state.items()}
    result = verdict(tuned, state, arch="chain")
    assert (result.passed, 'may_change = ["*.running_*"]' in result.findings[0].remedy) == (False, True)
    assert verdict(tuned, state, may_change="*.running_*").passed


def test_the_ratio_of_tensors_is_the_worst_matrixs():
    changed = weights() | {QUERY: 2 * weights()[QUERY], KEY: weights()[KEY] / 4, "encoder.0.norm.bias": np.ones(16)}
    high, low = verdict(changed, weights(), max=None, max_ratio={"tensors": 3}, min_ratio={"tensors": 0.5}).findings
    assert [(round(each.value.value, 9), each.tensor, each.passed) for each in (high, low)] == [
        (2, QUERY, True),
        (0.25, KEY, False),
    ]


def test_output_drift_is_near_the_true_one_and_needs_the_same_data(project):
    models = [attention(weights()), attention(fine_tuned(weights(), 0.05))]
    before, after = (session(model).run(None, {"x": X})[0] for model in models)
    limits = {"max": {"output_drift": 0.01}, "data": {"x": X}}
    result = verdict(models[1], models[0], **limits)
    assert result.findings[0].value.value == pytest.approx(
        np.linalg.norm(after - before) / np.linalg.norm(before), 0.25
    )
    assert not result.passed
    assert netcap.check([models[0]], arch="none", baseline="b.json", update_baseline=True, **limits)[0].passed
    with pytest.raises(netcap.NetcapError, match="on other data"):
        netcap.check([models[0]], arch="none", baseline="b.json", **limits | {"data": {"x": X[::-1]}})
    with pytest.raises(netcap.NetcapError, match="not finite"):
        verdict(attention(weights(), "Log"), models[0], **limits)


def test_with_a_graph_drift_sees_what_moves_no_norm(project):
    np.savez("inputs.npz", x=np.eye(2))
    flipped = saved(".", chain([[1, 2]], [[-2]]), "flipped.onnx")
    arguments = flipped, "--reference", "models/a.onnx"
    assert status(*arguments, "--max-ratio", "phi=1") == 0
    assert status(*arguments, "--max", "drift=0.3") == 1
    assert status(*arguments, "--max", "output_drift=0.3", "--data", "inputs.npz") == 1
    assert "tensors" not in json_of("analyze", flipped)


def test_the_reference_alone_is_recorded_and_then_serves_from_the_baseline(project):
    project.configure('reference = "v1.onnx"', 'baseline = "baselines.jsonl"', "max.drift = 0.3")
    project.train("v1.onnx")
    assert [each["passed"] for each in json_of("check", status=1)] == [True, False]
    assert status("--update-baseline") == 1
    assert [json.loads(line)["model"]["path"] for line in project.baseline.read_text().splitlines()] == ["v1.onnx"]
    project.train("v1.onnx", 2)
    assert status("models/b.onnx") == 1
    (project.root / "v1.onnx").unlink()
    assert (status("models/a.onnx"), status("models/a.onnx", "--update-baseline")) == (0, 0)
    project.baseline.unlink()
    assert "the reference v1.onnx: no such file" in refusal("check", "models/a.onnx")


def test_a_file_against_itself_is_a_warning_or_as_the_only_model_an_error(project):
    project.configure('reference = "./models/a.onnx"', "max.drift = 0.9")
    assert "the reference itself" in json_of("check", "models/a.onnx")["warnings"][0]
    project.configure('reference = "model"', 'arch = "none"', "max.drift = 0.9", models='"model/*.safetensors"')
    saved_weights("model", weights())
    assert "proves nothing" in refusal("check")


def test_a_reference_with_nothing_under_the_prefix_is_taken_whole():
    wrapped = {f"bert.{name}": w for name, w in weights().items()} | {"classifier.weight": np.ones(2)}
    assert drift(wrapped, weights(), prefix="bert") == 0
    with pytest.raises(netcap.NetcapError, match="no tensor lies under"):
        drift(weights(), wrapped, prefix="bert")


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"min": {"drift": 0.1}}, "only from above"),
        ({"max_ratio": {"output_drift": 1}}, "only from above"),
        ({"max": {"tensors": 2}}, "only in a ratio"),
        ({"max": {"disagreement": 0.1}}, "needs --data"),
        ({"max": {"frobenius": 1}, "ignore": "*.weight"}, "stores none"),
        ({"max": {"phi": 1}}, "needs a graph"),
        ({"max": {"path_norm": 1}}, "needs a graph"),
        ({"max_ratio": {"layers": 1}}, "needs a graph"),
    ],
)
def test_a_limit_that_cannot_be_checked_is_refused(limits, cause):
    with pytest.raises(netcap.NetcapError, match=cause):
        verdict(weights(), weights(), **limits)


def test_a_baseline_serves_only_for_what_it_holds(project):
    saved(".", chain(np.eye(2), np.eye(2)), "models/a.onnx")

    def refused(options, *limit):
        project.baseline.write_text(command("analyze", "models/a.onnx", "--format", "json", *options).stdout)
        return refusal("check", "models/a.onnx", "--baseline", project.baseline, *limit)

    assert "no sketches" in refused([], "--max", "drift=0.3")
    assert "no graph" in refused(["--arch", "none"], "--max-ratio", "frobenius=2")
    assert status("models/a.onnx", "--baseline", project.baseline, "--max", "drift=0") == 0
    assert "missing: 'w0'" in refused(
        ["--arch", "none"], "--max-ratio", "frobenius=2", "--arch", "none", "--ignore", "w0"
    )
    project.baseline.write_text(project.baseline.read_text().replace('"sketch": "', '"sketch": "A', 1))
    assert "damaged" in refusal("check", "models/a.onnx", "--baseline", project.baseline, "--max", "drift=0.3")


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.float8_e4m3fn])
def test_the_small_scale_of_a_quantized_weight_counts_in_full(dtype):
    state = {"weight": np.ones((4, 4), dtype), "weight_scale": np.full(4, 1e-4)}
    assert drift(state | {"weight_scale": np.zeros(4)}, state) == 1


def test_a_matrix_of_integers_in_a_constant_node_counts():
    def model(sign):
        net = Net()
        codes = net.Constant(value=numpy_helper.from_array(sign * np.ones((2, 2), np.int8)))
        net.MatMul(net.input("n", 2), net.Mul(net.Cast(codes, to=1), [0.5]))
        return net.model()

    with pytest.raises(netcap.NetcapError, match="other codes"):
        verdict(model(-1), model(1))


def test_classes_in_another_order_never_pass():
    def model(*classes):
        net = Net()
        scores = net.dense(net.input("n", 2), [[1, 0], [0, 5]])
        net.ZipMap(scores, classlabels_strings=classes, domain="ai.onnx.ml")
        return net.model()

    models = model("dog", "cat"), model("cat", "dog")
    assert not verdict(*models, max={"output_drift": 0.25}, data={"x": np.eye(2)}).passed
    with pytest.raises(netcap.NetcapError, match="classlabels_strings"):
        verdict(*models)


def test_a_new_head_in_place_of_a_tied_one_leaves_the_embedding_checked():
    table = np.ones((4, 3))
    reference = {"embed.weight": table, "head.weight": table, "body.weight": np.eye(3)}
    with pytest.raises(netcap.NetcapError, match=r'may_change = \["shape:head.\*"\]'):
        verdict(reference | {"head.weight": np.ones((2, 3)), "body.weight": np.eye(3)}, reference)


def test_weights_in_a_subfolder_count(project):
    saved_weights("model/2_Dense", {"linear.weight": np.eye(2)})
    assert drift(saved_weights("model", weights()), weights() | {"2_Dense/linear.weight": np.eye(2)}, ignore="2_*") == 0
    with pytest.raises(netcap.NetcapError, match=r"new: '2_Dense/linear\.weight'"):
        verdict("model", weights())


def test_an_update_records_a_reference_for_all_the_budgets_that_share_it(project):
    shared = ['arch = "none"', 'reference = "base"', 'baseline = "baselines.jsonl"', "max.drift = 0.3"]
    project.configure(*shared, "[[budget]]", 'models = "other"', 'ignore = "output.*"', *shared, models='"tuned"')
    for name in ("base", "tuned", "other"):
        saved_weights(name, weights())
    assert status("other", "--update-baseline") == 0
    shutil.rmtree("base")
    assert status() == 0


@pytest.mark.parametrize("reference", [[], ['reference = "model"']])
def test_a_record_still_serves_after_the_model_moved_under_a_prefix(project, reference):
    lines = ['arch = "none"', 'baseline = "baselines.jsonl"', "max.drift = 0.3", *reference]
    project.configure(*lines, models='"model"')
    saved_weights("model", weights())
    assert status("--update-baseline") == 0
    saved_weights("model", {f"bert.{name}": -w for name, w in weights().items()})
    assert status() == 1
    project.configure(*lines, 'prefix = "bert"', models='"model"')
    assert status() == 1


def test_an_update_with_fewer_ignored_tensors_leaves_no_stale_line(project):
    arguments = "model", "--arch", "none", "--baseline", project.baseline, "--max", "drift=0.3"
    for seed, ignored in ((0, ["--ignore", "output.*"]), (1, [])):
        saved_weights("model", weights(seed))
        assert status(*arguments, *ignored, "--update-baseline") == 0
    assert status(*arguments, "--ignore", "output.*") == 0


def test_a_reference_in_memory_is_never_replaced_by_a_recorded_one(project):
    assert verdict(weights(0), weights(0), baseline=project.baseline, update_baseline=True).passed
    assert not verdict(weights(0), weights(1), baseline=project.baseline).passed
