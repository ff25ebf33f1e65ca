"""sample_error, margin and the measures over the margin, against onnxruntime and closed forms."""

import numpy as np
import pytest

import netcap
from tests.support.commands import json_of, refusal, saved
from tests.support.nets import Net, chain, random_layers, session
from tests.support.studies import has_note, measured, small_cnn

X = np.float32(np.random.default_rng(0).normal(size=(95, 2, 6, 6)))
CNN = small_cnn(0).unfolded
(SCORES,) = session(CNN).run(None, {"x": X})
Y = np.where(np.arange(95) < 4, SCORES.argmin(axis=1), SCORES.argmax(axis=1))
IDENTITY = chain([[1.0]])


def expected_margins(scores, labels):
    return sorted(row[label] - np.delete(row, label).max() for row, label in zip(scores, labels, strict=True))


def test_they_agree_with_onnxruntime():
    values = measured(CNN, "spectral_product_over_margin", data=(X, Y))
    margin = expected_margins(SCORES, Y)[8]
    assert values["sample_error"] == pytest.approx(4 / 95)
    assert values["margin"] == pytest.approx(margin, rel=1e-4)
    for key in ("phi_with_bias", "spectral_product"):
        assert values[f"{key}_over_margin"] == pytest.approx(measured(CNN)[key] / margin, rel=1e-4)


@pytest.mark.parametrize(("examples", "margin"), [(1, 1), (9, 1), (10, 1), (19, 1), (20, 2), (109, 10)])
@pytest.mark.parametrize("negative", [0, -1])
def test_the_margin_is_a_tenth_of_the_way_up(examples, margin, negative):
    x = np.arange(examples, 0, -1.0) * (-1) ** np.arange(examples)
    values = measured(IDENTITY, (), data=(x[:, None], np.where(x > 0, 1, negative)))
    assert (values["margin"], values["sample_error"]) == (margin, 0)


def test_a_tie_is_an_error_and_a_margin_of_0_divides_nothing():
    report = netcap.analyze(chain(np.eye(2)), data=([[1.0, 1.0], [0.0, 1.0], [2.0, 0.0], [0.0, 3.0]], [0, 0, 0, 1]))
    assert (report.measures["sample_error"], report.measures["margin"]) == (0.5, 0)
    assert report.measures["phi_with_bias_over_margin"] is None
    assert has_note(report, "phi_with_bias_over_margin is null: the margin is 0")


@pytest.mark.parametrize("factor", [1e-4, 37.0])
def test_phi_over_margin_does_not_change_when_the_last_layer_is_scaled(factor):
    first, (weight, bias) = random_layers(0, 5, 8, 3)
    x = X[:, 0, 0, :5]
    data = x, session(chain(first, (weight, bias))).run(None, {"x": x})[0].argmax(axis=1)
    before, after = (
        measured(chain(first, (by * weight, by * bias)), "phi_over_margin", data=data) for by in (1, factor)
    )
    assert after["phi"] == pytest.approx(factor * before["phi"], rel=1e-5)
    for key in ("phi_over_margin", "phi_with_bias_over_margin"):
        assert after[key] == pytest.approx(before[key], rel=1e-4)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: np.savez_compressed(path, x=X, y=Y),
        lambda path: np.savez(path, y=np.uint8(Y), x=np.float64(X), names=np.array([{}], object)),
        lambda path: np.savez(path, x=np.asfortranarray(X), y=np.float32(Y)[:, None]),
        lambda path: np.savez(path, x=X.astype(">f4")[:, None], y=Y.tolist()),
    ],
    ids=["compressed", "other types and a further array", "by columns", "big-endian with an extra axis"],
)
def test_data_as_people_save_it(save, tmp_path):
    save(tmp_path / "data.npz")
    report = json_of("analyze", saved(tmp_path, CNN), "--data", tmp_path / "data.npz")
    expected = netcap.analyze(CNN, data=(X, Y)).to_dict()
    assert (report["measures"], report["data"]) == (expected["measures"], expected["data"])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": X.transpose(0, 2, 3, 1), "y": Y}, "x has the shape [95, 6, 6, 2]"),
        ({"x": X, "y": np.eye(4)[Y]}, "for one-hot labels"),
        ({"x": X, "y": Y + 4}, "out of range"),
        ({"x": X, "y": Y[:-1]}, "does not fit the 95 examples"),
        ({"images": X, "labels": Y}, "holds images, labels"),
    ],
    ids=["channels last", "one-hot", "other classes", "too few labels", "other names"],
)
def test_data_that_does_not_fit_is_refused_with_the_cause(arrays, cause, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    assert cause in " ".join(refusal("analyze", saved(tmp_path, CNN), "--data", tmp_path / "data.npz").split())


def test_several_inputs_each_have_an_array_under_their_name():
    net = Net()
    net.Sub(net.dense(net.input("n", 6), net.weights(3, 6)), net.dense(net.input("n", 6), net.weights(3, 6)))
    inputs = {"x1": X[:, 1, 0], "x": X[:, 0, 0]}
    (scores,) = session(net.model()).run(None, inputs)
    labels = scores.argmax(axis=1)
    values = measured(net.model(), "flatness", data=inputs | {"y": labels, "scores": scores})
    assert values["margin"] == pytest.approx(expected_margins(scores, labels)[8], rel=1e-4)
    assert values["flatness"] > 0
    with pytest.raises(netcap.NetcapError, match="needs the arrays x, x1 and y"):
        netcap.analyze(net.model(), data=(inputs["x"], labels))


def test_a_measure_without_its_data_and_a_misspelt_one_are_errors():
    with pytest.raises(netcap.NetcapError, match="mu_over_margin needs --data"):
        netcap.analyze(IDENTITY, measure="mu_over_margin")
    with pytest.raises(netcap.NetcapError, match="Did you mean 'spectral_product_over_margin'"):
        netcap.analyze(IDENTITY, measure="spectral-product-over-margin")
