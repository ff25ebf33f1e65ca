"""The drift of the outputs over their spread, and the share of predictions that differ."""

import json

import numpy as np
import pytest

from netcap import NetcapError
from netcap.comparison.outputs import compare_outputs
from netcap.data.probes import probes_for
from netcap.data.sample import InputForm
from netcap.options import Options
from netcap.report import DataSummary
from tests.support.copies import compared, summary
from tests.support.nets import Net, chain, random_layers, session

X = np.float32(np.random.default_rng(0).normal(size=(600, 4)))


def outputs_of(model, x=X):
    return session(model).run(None, {"x": x})[0].astype(np.float64)


def centred(y):
    return y - y.mean(axis=-1, keepdims=True) if y.shape[-1] >= 10 else y


@pytest.mark.parametrize("seed", range(30))
def test_the_best_constant_model_has_a_drift_of_about_1_or_more_whatever_the_offsets(seed):
    random = np.random.default_rng(seed)
    width = random.choice([1, 3, 9, 10, 40])
    offsets = 10 ** random.uniform(-2, 4) * random.normal(size=random.choice([1, width])) * np.ones(width)
    first, (last, _) = random_layers(seed, 4, 8, width)
    reference = chain(first, (last, offsets))
    y = outputs_of(reference)
    found = compared(chain(first, (0 * last, y.mean(axis=0))), reference, data={"x": X})
    exact = np.linalg.norm(y - y.mean(axis=0)) / np.linalg.norm(centred(y) - centred(y).mean(axis=0))
    assert found.constant_drift.value == pytest.approx(exact, rel=1e-3)
    assert found.constant_drift.value >= 1 - 1e-6
    assert found.drift.value == pytest.approx(exact, rel=0.25)


@pytest.mark.parametrize(("width", "offset"), [(3, 0), (12, 0), (12, 1000)])
def test_the_spread_on_probes(width, offset):
    first, (last, _) = random_layers(0, 4, 8, width)
    model = chain(first, (last, np.linspace(0, offset, width)))
    y = centred(outputs_of(model, probes_for([InputForm("x", [(1, 4)])], Options()).given["x"][:, 0]))
    both = np.linalg.norm(y - y.mean(axis=0))
    expected = min(np.linalg.norm(y), 10 * both) if width >= 10 else both
    assert summary(model).outputs[0].spread == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("x", [X[:1], X[:1].repeat(50, axis=0)])
def test_outputs_that_do_not_vary_have_no_drift(x):
    model = chain(*random_layers(0, 4, 8, 3))
    with pytest.raises(NetcapError, match="does not vary"):
        _ = compared(model, model, data={"x": x}).drift


def test_disagreement_is_the_share_of_other_predictions_and_survives_a_baseline():
    layers = random_layers(1, 4, 8, 3)
    reference, model = chain(*layers), chain(layers[0], (layers[1][0], layers[1][1] + [1, 0, 0]))
    old, new = outputs_of(reference).argmax(axis=1), outputs_of(model).argmax(axis=1)
    saved = DataSummary.from_dict(json.loads(json.dumps(summary(reference, data={"x": X}).to_dict())))
    found = compare_outputs(summary(model, data={"x": X}), saved, "the baseline")
    assert 0 < found.disagreement.value == pytest.approx(np.mean(old != new))
    assert found.constant_disagreement == pytest.approx(1 - np.bincount(old).max() / len(X))
    assert found.drift == compared(model, reference, data={"x": X}).drift


def test_a_label_agrees_with_the_scores_that_it_comes_from():
    def model(with_label):
        net = Net()
        scores = net.dense(net.input("n", 4), net.weights(3, 4))
        return net.model(net.ArgMax(scores, axis=1) if with_label else scores)

    found = compared(model(True), model(False), data={"x": X})
    assert found.disagreement == 0
    with pytest.raises(NetcapError, match="needs an output of floats"):
        _ = found.drift


@pytest.mark.parametrize(
    ("bias", "data", "why"),
    [(0, None, "--data"), (290, {"x": X}, "one class for all"), (0, (X, X[:, 0]), "does not predict one class")],
    ids=["probes", "a temperature", "a regression"],
)
def test_where_disagreement_could_not_fail_it_is_null(bias, data, why):
    model = chain((np.ones((1, 4)), [bias]))
    found = compared(model, model, data=data)
    assert (found.disagreement, why in found.why_no_disagreement) == (None, True)


def test_for_a_baseline_without_a_spread_the_models_own_serves():
    first, (last, bias) = random_layers(0, 4, 8, 3)
    saved = summary(chain(first, (last, bias)), data={"x": X}).to_dict()
    del saved["output_sketches"][0]["spread"], saved["output_sketches"][0]["variation"], saved["predictions"]
    model = chain(first, (last, bias + 1))
    found, y = compare_outputs(summary(model, data={"x": X}), DataSummary.from_dict(saved), "it"), outputs_of(model)
    assert found.drift.value == pytest.approx(np.sqrt(y.size) / np.linalg.norm(y - y.mean(axis=0)), rel=0.25)
    assert found.why_no_disagreement == "it has no predictions"


@pytest.mark.parametrize(
    "damage",
    [
        {"predictions": "AAAA"},
        {"predictions": 7},
        {"data": {"identity": "a", "examples": 3}},
        {"output_sketches": [{"name": "y", "entries": 3, "sketch": None, "spread": -1, "variation": 1}]},
        {"output_sketches": [{"name": "y"}]},
    ],
)
def test_a_damaged_summary_is_not_read(damage):
    saved = summary(chain(*random_layers(0, 4, 8, 3)), data={"x": X}).to_dict()
    with pytest.raises((KeyError, TypeError, ValueError)):
        DataSummary.from_dict(saved | damage)
