from math import log, sqrt

import numpy as np
import pytest

import netcap
from tests.support.commands import FIXTURES, command, json_of, refusal, saved
from tests.support.nets import chain, random_layers, session

XOR = FIXTURES / "xor.onnx"
METHOD = "--method", "path_norm"
X, Y = np.load(FIXTURES / "xor.npz").values()


def data(folder, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return "--data", folder / "data.npz"


def certificate(model, *arguments):
    return json_of("certify", model, *arguments, *METHOD)["certificate"]


def test_the_xor_fixture_has_a_certificate_that_says_something():
    result = certificate(XOR, "--data", FIXTURES / "xor.npz")
    assert (result["vacuous"], result["sample_error"], result["samples"], result["delta"]) == (False, 0, 20_000, 0.05)
    assert result["error_bound"] <= 0.19


def test_random_labels_give_a_vacuous_certificate(tmp_path):
    arguments = data(tmp_path, x=X, y=np.random.default_rng(0).permutation(Y))
    result = certificate(XOR, *arguments)
    assert result["vacuous"]
    assert result["error_bound"] > 0.5
    assert "Vacuous" in command("certify", XOR, *arguments).stdout


def test_a_vacuous_result_says_how_many_examples_it_takes():
    few = netcap.certify(XOR, (X[:500], Y[:500]), method="path_norm").certificate
    assert few.vacuous
    copies = few.examples_needed // 500
    for count, vacuous in ((copies, True), (copies + 1, False)):
        repeated = np.tile(X[:500], (count, 1)), np.tile(Y[:500], count)
        assert netcap.certify(XOR, repeated, method="path_norm").certificate.vacuous == vacuous


def test_a_vacuous_result_shows_no_complexity_that_looks_small(tmp_path):
    text = command("certify", XOR, *data(tmp_path, x=X[:100], y=Y[:100]), *METHOD).stdout
    assert "Vacuous" in text
    assert "complexity" not in text
    assert "netcap.PathNorm" in text


def test_a_vacuous_result_shows_its_terms_where_the_margins_count(tmp_path):
    arguments = data(tmp_path, x=X[:1000], y=Y[:1000])
    result, text = certificate(XOR, *arguments), " ".join(command("certify", XOR, *arguments, *METHOD).stdout.split())
    assert result["constant_error"] < result["error_bound"] < 1
    assert f"margin loss {result['margin_loss']:.4f}" in text
    assert f"complexity {result['complexity']:.4f}" in text
    assert "Another strength of a penalty" in text


def test_a_bound_above_the_constant_predictions_error_is_vacuous(tmp_path):
    kept = (Y > 0) | (np.arange(len(Y)) % 20 == 0)
    result = certificate(XOR, *data(tmp_path, x=X[kept], y=Y[kept]))
    assert result["vacuous"]
    assert result["error_bound"] < 0.3


@pytest.mark.parametrize("classes", [1, 3])
def test_against_the_formula(tmp_path, classes):
    layers, random, box, delta, count = random_layers(0, 2, 4, classes), np.random.default_rng(0), 2, 0.01, 300_000
    model, x = chain(*layers), random.uniform(-box, box, (count, 2)).astype(np.float32)
    (scores,) = session(model).run(None, {"x": x})
    scores = np.c_[np.zeros(count), scores] if classes == 1 else scores
    y = np.where(random.random(count) < 0.9, scores.argmax(1), 0)
    margins = scores[np.arange(count), y] - np.where(np.eye(scores.shape[1])[y] > 0, -np.inf, scores).max(1)
    (w1, b1), (w2, b2) = layers
    kappa = (np.abs(w2) @ (box * np.abs(w1).sum(1) + np.abs(b1)) + np.abs(b2)).sum()
    expected = min(
        np.clip(1 - 2 ** (j / 4) * margins / kappa, 0, 1).mean()
        + (2 if classes == 1 else 4) * 2 ** (j / 4) * sqrt(2 * log(classes * 18) / count)
        + sqrt(log(3 * (abs(j) + 1) * (abs(j) + 2) / 2 / delta) / (2 * count))
        for j in range(-40, 40)
    )
    result = certificate(saved(tmp_path, model), *data(tmp_path, x=x, y=y), "--input-bound", box, "--delta", delta)
    assert result["error_bound"] == pytest.approx(expected, rel=1e-5)
    assert result["sample_error"] == pytest.approx((margins <= 0).mean(), abs=1e-4)


@pytest.mark.parametrize("labels", [Y[:, None], Y.astype(float), Y > 0, (Y > 0).astype(np.uint8)])
def test_labels_in_any_common_form(tmp_path, labels):
    assert certificate(XOR, *data(tmp_path, x=X, y=labels)) == certificate(XOR, "--data", FIXTURES / "xor.npz")


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": 2 * X, "y": Y}, "--input-bound"),
        ({"x": X * np.nan, "y": Y}, "NaN"),
        ({"x": X, "y": Y * np.nan}, "NaN"),
        ({"x": X, "y": Y + 1}, "label 2 in y is out of range"),
        ({"x": X[:3], "y": [-1, 0, 1]}, "out of range"),
        ({"x": X, "y": Y / 2}, "out of range"),
        ({"x": X.T, "y": Y}, "does not fit the model's input"),
        ({"x": X, "y": Y[1:]}, "does not fit the 20000 examples"),
        ({"x": X[:0], "y": Y[:0]}, "empty"),
        ({"x": X.astype(object), "y": Y}, "pickled"),
        ({"x": X, "labels": Y}, "holds x, labels"),
    ],
)
def test_bad_data_is_refused_with_its_cause(tmp_path, arrays, words):
    message = refusal("certify", XOR, *data(tmp_path, **arrays), *METHOD)
    assert words in message
    assert "data.npz" in message


def test_what_else_is_refused(tmp_path):
    arguments = *data(tmp_path, x=X, y=Y > 0), *METHOD
    assert "only assumed" in refusal("certify", FIXTURES / "chain.safetensors", *arguments)
    assert command("certify", FIXTURES / "chain.safetensors", *arguments, "--arch", "chain").exit_code == 0
    assert "tanh units" in refusal("certify", saved(tmp_path, chain([[1, 1]], [[1]], activation="Tanh")), *arguments)
    assert "delta" in refusal("certify", XOR, *arguments, "--delta", 1)
    assert "not an .npz" in refusal("certify", XOR, "--data", XOR)
