"""flatness and pac_bayes, against closed forms and against many draws of noise in numpy."""

import math
from statistics import NormalDist

import numpy as np
import pytest

import netcap
from tests.support.nets import Net, chain, session
from tests.support.studies import has_note, measured, small_cnn

RANDOM = np.random.default_rng(0)
ASKED = ["flatness", "pac_bayes", "frobenius"]


def exact_flatness(margins, lengths):
    """For one linear output, whose noise on an example is σ times the example's length."""
    sigmas = np.geomspace(1e-3, 1e2, 600)
    chance = np.vectorize(NormalDist().cdf)
    errors = [chance(-margins / lengths / sigma).mean() for sigma in sigmas]
    return sigmas[np.argmax(np.array(errors) >= (margins <= 0).mean() + 0.1)]


@pytest.mark.parametrize(("examples", "inputs", "flipped"), [(300, 20, 0), (300, 20, 30), (40, 3, 0), (1, 1, 0)])
def test_a_linear_classifier(examples, inputs, flipped):
    random = np.random.default_rng(inputs)
    x, (weight, initial) = random.normal(size=(examples, inputs)), random.normal(size=(2, 1, inputs))
    scores = x @ weight[0] + 0.5
    y = np.sign(scores) * np.where(np.arange(examples) < flipped, -1, 1)
    values = measured(chain((weight, [0.5])), ASKED, data=(x, y), init=chain(initial))
    assert values["flatness"] == pytest.approx(exact_flatness(scores * y, np.linalg.norm(x, axis=1)), rel=0.1)
    assert values["pac_bayes"] == pytest.approx(np.linalg.norm(weight - initial) / (2 * values["flatness"]), rel=1e-5)


def test_a_deep_network_and_the_same_on_every_run():
    x, first, last = (RANDOM.normal(size=shape) for shape in ((200, 8), (16, 8), (3, 16)))
    y = (np.maximum(x @ first.T, 0) @ last.T).argmax(axis=1)
    values = measured(chain(first, last), ASKED, data=(x, y))

    def error(sigma):
        noisy_first, noisy_last = (w.T + sigma * RANDOM.normal(size=(600, *w.T.shape)) for w in (first, last))
        return ((np.maximum(x @ noisy_first, 0) @ noisy_last).argmax(axis=2) != y).mean()

    assert error(values["flatness"] / 1.12) < 0.1 < error(values["flatness"] * 1.12)
    assert values["pac_bayes"] == pytest.approx(values["frobenius"] / (2 * values["flatness"]))
    assert measured(chain(first, last), ASKED, data=(x, y)) == values


@pytest.mark.parametrize("gains", [(20.0, -5.0, 30.0), (0.0, 0.0, 3.0)])
def test_the_noise_is_on_the_folded_matrices(gains):
    cnn, x = small_cnn(0, gains), np.float32(RANDOM.normal(size=(100, 2, 6, 6)))
    data = (x, session(cnn.folded).run(None, {"x": x})[0].argmax(axis=1))
    folded, unfolded = (measured(model, ASKED, data=data)["flatness"] for model in (cnn.folded, cnn.unfolded))
    assert unfolded == pytest.approx(folded, rel=1e-3)


def test_it_is_found_far_from_the_size_of_the_weights():
    x = RANDOM.normal(size=(100, 10))
    flatness = measured(chain((np.zeros((1, 10)), [1e9])), ASKED, data=(x, np.ones(100)))["flatness"]
    assert flatness == pytest.approx(1e9 * exact_flatness(np.ones(100), np.linalg.norm(x, axis=1)), rel=0.1)


@pytest.mark.parametrize(("wrong", "reason"), [(50, "there is no σ"), (95, "too high to rise")])
def test_it_is_null_where_no_noise_does_worse_by_a_tenth(wrong, reason):
    x, weight = RANDOM.normal(size=(100, 30)), RANDOM.normal(size=(1, 30))
    y = np.sign(x @ weight[0]) * np.where(np.arange(100) < wrong, -1, 1)
    report = netcap.analyze(chain(weight), measure=ASKED, data=(x, y))
    assert report.measures["flatness"] is report.measures["pac_bayes"] is None
    assert has_note(report, reason)


def test_scores_that_overflow_are_no_errors():
    # The sign of a single unit's score is a coin toss under any large noise, until float64 ends.
    net = Net(dtype=np.float64)
    y = net.input("n", 1)
    for _ in range(12):
        y = net.dense(y, np.ones((1, 1)))
    values = measured(net.model(), ASKED, data=(np.ones((2, 1)), np.array([0, 1])))
    assert (values["sample_error"], values["flatness"]) == (0.5, None)
    assert values["frobenius"] == pytest.approx(math.sqrt(12))
