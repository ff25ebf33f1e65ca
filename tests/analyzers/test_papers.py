"""Statements of Neyshabur, Tomioka and Srebro (NTS) and of Xu and Wang (XW), and the errata to them."""

from itertools import product
from math import log, sqrt

import numpy as np
import pytest

import netcap
from tests.support.nets import Net, chain, random_layers, session, values_of


def signs(count):
    return np.array(list(product([-1.0, 1.0], repeat=count)))


def outputs(model, x):
    return session(model).run(None, {"x": np.float32(x)})[0][:, 0]


def test_nts_lemma_15_and_theorem_1_are_false_above_p_2():
    exact = np.linalg.norm(signs(2) @ np.eye(2), 4 / 3, axis=1).mean() / 2
    printed = sqrt(min(4 / 3, 2 * log(4)) / 2)
    assert (round(exact, 3), round(printed, 3)) == (0.841, 0.816)
    bounds = netcap.analyze(chain([[1, 0]]), 4, input_norm=1, samples=2).bounds
    assert bounds["nts_theorem_1"].reason == bounds["nts_theorem_1_mu"].reason == "it is false for p > 2"
    assert bounds["layer_norms"].rademacher.value == pytest.approx(exact)


def test_nts_theorem_1_in_mu_divides_d_times():
    values = values_of(netcap.analyze(chain([[2]], [[2]], [[2]]), 2, 2))
    printed = values["mu"] ** 3 * (2 / sqrt(3)) ** 2 * sqrt(2 * log(2))
    assert values["nts_theorem_1_mu"] == pytest.approx(values["nts_theorem_1"])
    assert values["nts_theorem_1_mu"] == pytest.approx(printed / sqrt(3))


@pytest.mark.parametrize(("p", "q"), [(1, np.inf), (2, 2), (3, 1.5)])
def test_nts_theorem_3_shatters_the_cube_with_a_bias(p, q):
    cube = signs(3)
    for labels in signs(8):
        model = chain((cube, np.full(8, 1 - 3)), [labels])
        assert np.array_equal(outputs(model, cube), labels)
    report = netcap.analyze(model, p, q, samples=8)
    assert report.measures["gamma"].value == pytest.approx(3 ** (1 / p) * 8 ** (1 / p + 1 / q))
    # A class that shatters the sample with margin 1 has a complexity of at least 1.
    assert min(bound.rademacher.value for bound in report.bounds.values() if bound.applies) >= 1


def test_nts_theorem_3_fails_without_a_bias():
    """This checks the paper, not netcap."""
    cube = signs(3)
    for seed in range(5):
        values = outputs(chain(*random_layers(seed, 3, 8, 1, bias=False)), cube)
        # Parity with a margin would need a positive correlation.
        assert values @ cube.prod(axis=1) == pytest.approx(0, abs=1e-4)


def test_nts_theorem_12_does_not_cover_the_ramp_or_the_sigmoid():
    net = Net()
    ramp = net.model(net.dense(net.Clip(net.dense(net.input(1, 1), [[1]]), 0.0, 1.0), [[1]]))
    for model in (ramp, chain([[1]], [[1]], activation="Sigmoid")):
        assert not netcap.analyze(model).bounds["nts_theorem_12"].applies
    # With an input of 0 and weights of 1 the printed bound is 0, but ±sigmoid(0) fits a sign by 1/2.
    assert outputs(model, [[0]]) == 0.5


def test_nts_section_6_has_the_denominator_24():
    """This checks the paper, not netcap."""

    def complexity(vectors):
        return np.abs(signs(3) @ np.transpose(vectors)).max(axis=1).mean() / 3

    cone = [(1, 0, 1), (0, 1, 1)]
    assert (complexity(cone), complexity([*cone, (0.5, 0, 0)])) == pytest.approx((12 / 24, 13 / 24))


def test_xw_proposition_1_has_no_second_term_at_depth_1():
    sample = np.array([[1.0, 1], [-1, 1]])  # with the constant input
    exact = np.abs(signs(2) @ sample).max(axis=1).mean() / sqrt(2)
    assert (round(exact, 3), round(sqrt(2 * log(2)), 3)) == (1.414, 1.177)
    coefficient = netcap.analyze(chain(([[0.5]], [0.5]))).bounds["xw_proposition_1"].coefficient.value
    assert coefficient == pytest.approx(2 * sqrt(2 + log(2)))
    assert coefficient >= exact


def test_xw_theorem_1d_needs_two_units_for_a_signed_value():
    """This checks the paper, not netcap."""
    weights = np.linspace(-1, 1, 41)
    w, b, v, c = (each.ravel() for each in np.meshgrid(weights, weights, weights, weights))
    allowed = (np.abs(w) + np.abs(b) <= 1) & (np.abs(v) + np.abs(c) <= 1)
    errors = np.max([np.abs(v * np.maximum(w * x + b, 0) + c - x) for x in (-1, 1)], axis=0)
    assert errors[allowed].min() >= 0.5


def test_xw_claim_1_gamma_with_bias_bounds_nothing():
    def network(scale):
        return chain((np.array([[-1], [-1]]) / scale, np.array([1, -1]) / scale), ([[-scale, -scale]], [scale]))

    small, large = (values_of(netcap.analyze(network(scale))) for scale in (1, 100))
    assert large["gamma_with_bias"] == pytest.approx(small["gamma_with_bias"])
    assert outputs(network(100), [[0.5]]) == pytest.approx(outputs(network(1), [[0.5]]) + 99)
    bounds = netcap.analyze(network(100)).bounds
    assert not bounds["nts_theorem_1"].applies
    assert min(bound.coefficient.value for bound in bounds.values() if bound.applies) > 99
