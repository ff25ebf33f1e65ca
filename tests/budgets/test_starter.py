import shutil
import tomllib
from decimal import Decimal

import numpy as np
import pytest

from tests.support.commands import FIXTURES, command, refusal, saved
from tests.support.nets import chain


def started(project, *arguments):
    result = command("budget", *arguments)
    assert result.exit_code == 0, result.stderr
    (project.root / "netcap.toml").write_text(result.stdout, encoding="ascii")
    (budget,) = tomllib.loads(result.stdout, parse_float=Decimal)["budget"]
    return budget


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
    assert status(saved(".", chain(*[[[weight]]] * 19, [[2 * weight]]))) == 1


def test_only_data_stops_flipped_signs(project):
    np.savez("data.npz", x=np.ones((100, 2)), y=[1] * 96 + [0] * 4)
    saved(".", chain([[1, 2]], [[-2]]), "flipped.onnx")
    started(project, "models/a.onnx", "--models", "flipped.onnx")
    assert status() == 0
    budget = started(
        project, "models/a.onnx", "--models", "flipped.onnx", "--models", "models/a*", "--data", "data.npz"
    )
    # 0.04 + 0.03 + 3 · √(0.04 · 0.96 / 100), rounded up.
    assert budget["max"]["sample_error"] == Decimal("0.129")
    assert (status("models/a.onnx"), status("flipped.onnx")) == (0, 1)


def test_the_limit_on_the_error_stays_below_guessing(project):
    np.savez("data.npz", x=np.ones((10, 2)), y=[1] * 6 + [0] * 4)
    assert started(project, "models/a.onnx", "--data", "data.npz")["max"]["sample_error"] == Decimal("0.45")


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
    np.savez("wrong.npz", x=np.ones((10, 2)), y=[0] * 10)
    np.savez("scores.npz", x=[[1.0, 1.0]], scores=[[6.0]])
    assert "zero.onnx: this is no good model" in refusal("budget", "models/*", project.train("zero.onnx", 0))
    assert "no better than guessing" in refusal("budget", "models/*", "--data", "wrong.npz")
    assert "no labels" in refusal("budget", "models/a.onnx", "--data", "scores.npz")
    assert "only assumed" in refusal("budget", FIXTURES / "chain.safetensors")
    assert "no such file" in refusal("budget", "models/*", "gone.onnx")
