import re
import shutil
import tomllib
from decimal import Decimal

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from tests.support.commands import FIXTURES, command, json_of, refusal, saved
from tests.support.nets import Net, chain
from tests.support.transformers import attention, fine_tuned, saved_weights, weights

DEFAULTS = {"changes": 0, "drift": Decimal("0.3"), "median_drift": Decimal("0.15"), "dead_units": 0}


def started(project, *arguments):
    result = command("budget", *arguments)
    assert result.exit_code == 0, result.stderr
    (project.root / "netcap.toml").write_text(result.stdout, encoding="ascii")
    budgets = tomllib.loads(result.stdout, parse_float=Decimal)["budget"]
    assert "\n#" * 3 not in re.sub(r"(?m)^#.*", "#", result.stdout.partition("[[budget]]")[2])
    return budgets[0] if len(budgets) == 1 else budgets


def labelled(path, examples, wrong):
    x = np.where(np.arange(examples) < examples // 2, 1.0, -1.0)[:, None] * np.ones(2)
    y = (x[:, 0] > 0).astype(int)
    y[:wrong] = 0
    np.savez(path, x=x, y=y)


def classifier(offset, sign=1):
    """Its class is 1 where both inputs are 1, and 0 where they are -1, if the offset is small."""
    return chain([[1, 2]], ([[2 * sign]], [offset * sign]))


def status(*arguments):
    return command("check", *arguments).exit_code


def test_the_band_lies_a_factor_beyond_the_good_models(project):
    budget = started(project, "models/*.onnx", "--models", "new/*.onnx")
    assert budget == {"models": "new/*.onnx", "min": {"phi_with_bias": 4}, "max": {"phi_with_bias": 18}}
    assert [status(project.train("new/a.onnx", scale)) for scale in (0, 0.6, 0.7, 2.9, 3.1)] == [1, 1, 0, 0, 1]


def test_one_good_model_is_enough_and_is_the_default_pattern(project):
    assert started(project, "models/b*")["models"] == "models/b.onnx"
    assert status() == 0


@pytest.mark.parametrize("weight", [1.234e30, 1.234e-30])
def test_limits_beyond_float64(project, weight):
    started(project, saved(".", chain(*[[[weight]]] * 20)))
    assert status() == 0
    # Twenty matrices widen the band to 1.5^5, which is 7.6.
    assert [status(saved(".", chain(*[[[weight]]] * 19, [[factor * weight]]))) for factor in (7, 8)] == [0, 1]


def test_only_data_stops_flipped_signs(project):
    labelled("data.npz", 100, wrong=4)
    saved(".", classifier(-1), "models/a.onnx")
    saved(".", classifier(-1, sign=-1), "flipped.onnx")
    started(project, "models/a.onnx", "--models", "flipped.onnx")
    assert status() == 0
    budget = started(
        project, "models/a.onnx", "--models", "flipped.onnx", "--models", "models/a*", "--data", "data.npz"
    )
    # 0.04 + 0.03 + 3 · √(0.04 · 0.96 / 100), rounded up.
    assert budget["max"]["sample_error"] == Decimal("0.129")
    assert (status("models/a.onnx"), status("flipped.onnx")) == (0, 1)
    # 7 · 10 · 1.5⁴, rounded up.
    assert budget["max"]["phi_with_bias"] == 355


def test_the_limit_on_the_error_stays_below_guessing(project):
    labelled("data.npz", 20, wrong=2)
    saved(".", classifier(-1), "models/a.onnx")
    # 2 of 20 are wrong, and the rarer class has 8.
    assert started(project, "models/a.onnx", "--data", "data.npz")["max"]["sample_error"] == Decimal("0.25")


def test_with_a_rare_class_a_constant_model_is_neither_good_nor_passed(project):
    np.savez("data.npz", x=[[1.0, 1.0]] * 3 + [[-1.0, -1.0]] * 97, y=[1] * 3 + [0] * 97)
    good, constant = (saved(".", classifier(offset), f"at{offset}.onnx") for offset in (-1, -100))
    assert started(project, good, "--models", "*.onnx", "--data", "data.npz")["max"]["sample_error"] == Decimal("0.015")
    assert (status(good), status(constant)) == (0, 1)
    assert "no better than guessing" in refusal("budget", constant, "--data", "data.npz")


@pytest.mark.parametrize(("noise", "limit"), [(0.1, "0.15"), (2.5, "2.95")])
def test_a_regression_gets_a_limit_on_its_rmse(project, noise, limit):
    x = np.array([[0.25, 0.0], [0.25, 0.0], [2.65, 0.0], [2.65, 0.0]])
    # The model gives 2 · x, whose spread is 2.4.
    np.savez("data.npz", x=x, y=2 * x[:, 0] + noise * np.array([1, -1, 1, -1]))
    found = started(project, "models/a.onnx", "--data", "data.npz")["max"]["rmse"]
    assert float(found) == pytest.approx(float(limit), rel=0.02)
    assert (status(), status(project.train("models/a.onnx", 2))) == (0, 1)


def test_options_and_odd_names_stand_as_typed(project):
    name = 'né "1"\n😀.safetensors'
    shutil.copy(FIXTURES / "cnn.safetensors", name)
    shutil.copy(FIXTURES / "cnn.toml", ".")
    typed = {"arch": "./cnn.toml", "q": "inf", "input_shape": "1,1,8,8", "input_bound": ".5"}
    flags = [word for key, value in typed.items() for word in (f"--{key.replace('_', '-')}", value)]
    budget = started(project, name, *flags, "--p", "2", "--ignore", "a", "--ignore", "b")
    assert budget.items() >= (typed | {"models": name, "p": 2}).items()
    assert (budget["ignore"], status()) == (["a", "b"], 0)


def test_a_pattern_without_a_file_is_pointed_out(project):
    assert "matches no file yet" in command("budget", "models/a.onnx", "--models", "new/*").stderr


def test_a_model_that_cannot_be_good_is_refused(project):
    np.savez("wrong.npz", x=np.ones((10, 2)), y=[0] * 9 + [1])
    np.savez("one_class.npz", x=np.ones((10, 2)), y=[1] * 10)
    np.savez("scores.npz", x=[[1.0, 1.0]], scores=[[6.0]])
    assert "zero.onnx: this is no good model" in refusal("budget", "models/*", project.train("zero.onnx", 0))
    assert "no better than guessing" in refusal("budget", "models/*", "--data", "wrong.npz")
    assert "only one class" in refusal("budget", "models/*", "--data", "one_class.npz")
    assert "no labels" in refusal("budget", "models/a.onnx", "--data", "scores.npz")
    assert "only assumed" in refusal("budget", FIXTURES / "chain.safetensors", "--data", "wrong.npz")
    assert "no such file" in refusal("budget", "models/*", "gone.onnx")


def test_without_a_graph_the_first_good_model_is_the_reference(project):
    saved_weights("model", weights())
    budget = started(project, "model")
    expected = {"reference": "model", "baseline": "baselines.jsonl", "max": DEFAULTS}
    assert budget == {"models": "model", **expected}
    assert "--update-baseline" in refusal("check")
    assert (status("--update-baseline"), status()) == (0, 0)
    saved_weights("model", weights() | {"encoder.0.query.weight": weights()["encoder.0.query.weight"].T})
    assert status() == 1


def test_models_that_were_trained_apart_get_a_band_on_their_tensors(project):
    paths = [saved_weights(f"seed{seed}", weights(seed)) for seed in range(3)]
    budget = started(project, *paths, "--models", "seed*")
    assert 1.5 <= budget["max_ratio"]["tensors"] < 2
    assert (0.5 < budget["min_ratio"]["tensors"] < 0.67, status()) == (True, 0)
    saved_weights("seed2", weights(2) | {"encoder.0.key.weight": np.zeros((16, 16))})
    assert status() == 1
    assert started(project, "seed1", "--reference", "seed0")["max"] == {"changes": 0, "dead_units": 0}


def test_a_reference_gets_the_lines_that_its_fine_tunings_need(project):
    statistics = {"norm.running_mean": np.ones(16)}
    saved_weights("base", weights() | statistics | {"mlm.weight": np.ones((3, 16))})
    tuned = fine_tuned(weights(), 0.3) | {"norm.running_mean": np.full(16, 3.0), "head.weight": np.ones((2, 16))}
    of_base, of_first = started(project, saved_weights("tuned", tuned), "--reference", "base")
    assert of_base["may_change"] == ["head.*", "shape:mlm.*", "*.running_*"]
    assert (0.45 < of_base["max"]["drift"] < 0.7, of_base["max"]["unchanged"]) == (True, Decimal("0.05"))
    assert (of_first["reference"], of_first["max"]) == ("tuned", {"changes": 0, "dead_units": 0})
    assert ("changes" in of_base["max"], "may_change" in of_first) == (False, False)
    assert status("--update-baseline") == 0
    shutil.rmtree("base")
    assert status() == 0
    saved_weights("tuned", tuned | {"head.weight": np.full((2, 16), 9.0)})
    assert status() == 1


def test_a_reference_needs_no_more_than_a_guess_of_the_graph(project):
    budget = started(project, FIXTURES / "chain.safetensors", "--reference", FIXTURES / "chain.safetensors")
    assert budget["max"] == DEFAULTS


def test_data_without_labels_gives_a_limit_on_the_outputs_and_labels_one_on_the_error(project):
    x = np.random.default_rng(0).normal(size=(200, 5, 16)).astype(np.float32)
    good = saved(".", attention(weights()), "good.onnx")
    np.savez("inputs.npz", x=x)
    assert started(project, good, "--data", "inputs.npz")["max"] == DEFAULTS | {"output_drift": Decimal("0.25")}
    session = onnxruntime.InferenceSession(good)
    np.savez("data.npz", x=x, y=session.run(None, {"x": x})[0].argmax(axis=1))
    budget = started(project, good, "--data", "data.npz")
    assert (set(budget["max"]), status("--update-baseline")) == ({*DEFAULTS, "sample_error"}, 0)


def test_with_a_graph_a_reference_takes_the_place_of_the_band(project):
    budget = started(project, project.train("tuned.onnx", 1.1), "--reference", "models/a.onnx")
    assert ("arch" in budget, budget["max"], status()) == (False, DEFAULTS, 0)


def test_a_converted_copy_is_held_to_its_outputs(project):
    def converted(state):
        model = attention(state)
        model.graph.node[-1].output[0] = "scores"
        model.graph.node.append(helper.make_node("Max", ["scores"], [model.graph.output[0].name]))
        return saved(".", model, "copy.onnx")

    models = converted(weights()), "--reference", saved(".", attention(weights()), "float.onnx")
    assert (started(project, *models)["max"], status()) == ({"output_drift": Decimal("0.05")}, 0)
    np.savez("inputs.npz", x=np.random.default_rng(0).normal(size=(200, 5, 16)))
    assert (set(started(project, *models, "--data", "inputs.npz")["max"]), status()) == (
        {"output_drift", "disagreement"},
        0,
    )
    converted(weights() | {"output.weight": -weights()["output.weight"]})
    assert [each["passed"] for each in json_of("check", status=1)["budgets"]] == [False, False]
    assert re.search("copy.onnx: its output_drift.*--data", refusal("budget", *models), re.DOTALL)


def test_a_limit_on_the_outputs_that_a_constant_model_passes_is_refused(project):
    arguments = "check", "models/b.onnx", "--reference", "models/a.onnx", "--max"
    assert "always gives the reference's mean" in refusal(*arguments, "output_drift=1")


def test_an_adapter_that_starts_at_zero_must_be_trained_and_not_blow_up(project):
    def adapter(name, size):
        return saved_weights(
            name,
            {
                "q.lora_A.weight": fine_tuned(weights(), size / 10)["output.weight"],
                "q.lora_B.weight": size * weights(1)["output.weight"],
            },
        )

    of_base, _ = started(project, adapter("good", 1), "--reference", adapter("start", 0), "--models", "new")
    assert "drift" in of_base["max"]
    assert [status(adapter("new", size)) for size in (1.2, 0, 2)] == [0, 1, 1]


def test_a_copy_in_float16_is_also_run(project):
    def model(dtype, size):
        net = Net(dtype=dtype)
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        hidden = net.Relu(
            net.dense(
                net.Cast(net.input("n", 2, dtype=np.float32), to=code), size * np.array([[1, 1], [1, 0.5]], dtype)
            )
        )
        net.Cast(net.dense(hidden, np.array([[1, -1], [1, 2]], dtype) / 1024), to=1)
        return saved(".", net.model(), f"{np.dtype(dtype)}.onnx")

    assert "output_drift" in started(project, model(np.float16, 1), "--reference", model(np.float32, 1))["max"]
    assert "float16" in refusal("budget", model(np.float16, 6e4), "--reference", model(np.float32, 6e4))
