"""Coefficients worked by hand."""

from math import gamma, log, pi, sqrt
from types import SimpleNamespace

import numpy as np
import pytest

import netcap
from netcap.analyzers.bounds.symbols import Symbols
from netcap.analyzers.measures import ALWAYS
from netcap.report import BOUNDS
from tests.support.nets import Net, chain, ints, random_layers, values_of

LAYERS = [[1, -2], [0, 4]], [[3, -1]]
M = sqrt(2 * log(4))


def bounds(model, *exponents, **options):
    return {k: v for k, v in values_of(netcap.analyze(model, *exponents, **options)).items() if k in BOUNDS}


def test_the_names_are_those_of_the_report():
    report = netcap.analyze(chain(*LAYERS))
    assert (tuple(report.measures), tuple(report.bounds)) == (ALWAYS, BOUNDS)


@pytest.mark.parametrize("box", [1, 0.25, 3])
def test_a_chain_without_biases(box):
    found = bounds(chain(*LAYERS), input_bound=box)
    del found["xw_proposition_1"], found["xw_proposition_2"]
    expected = {
        "nts_theorem_1": 16 * 2 * M,
        "nts_theorem_1_mu": 4**2 * 2 * M,
        "nts_corollary_7": 4 * 13 * M,
        "path_norm": 13 * sqrt(2 * log(18)),
        "layer_norms": 16 * (M + sqrt(2 * log(2))),
        "row_sums": 16 * sqrt(2 * log(8)),
    }
    assert found == pytest.approx({name: box * value for name, value in expected.items()})


@pytest.mark.parametrize(("box", "phi", "first_row"), [(1, 3 * 8 + 4 + 2, 8), (0.5, 3 * 6.5 + 2 + 2, 6.5), (3, 56, 14)])
def test_a_chain_with_biases(box, phi, first_row):
    found = bounds(chain((LAYERS[0], [5, 0]), (LAYERS[1], [-2])), input_bound=box)
    assert found["path_norm"] == pytest.approx(phi * sqrt(2 * log(18)))
    assert found["nts_corollary_7"] == pytest.approx(max(1, box) * 4 * 30 * sqrt(2 * log(6)))
    assert found["row_sums"] == pytest.approx(first_row * 6 * sqrt(2 * log(16)))


@pytest.mark.parametrize(("p", "q"), [(1, np.inf), (1, 2), (2, 2), (1.5, np.inf), (3, 4)])
def test_the_search_over_c_against_a_dense_grid(p, q):
    layers, box = random_layers(3, 3, 5, 4, 2), 2.0
    c = np.geomspace(1e-3, 1e3, 40_001)
    beta, r = np.full_like(c, box), np.inf if p == 1 else p / (p - 1)
    for number, (w, b) in enumerate(layers):
        units = (np.abs(b) ** p + beta[:, None] ** p * (np.abs(w) ** p).sum(1)) ** (1 / p)
        beta = np.linalg.norm(units, q, axis=1) / c if number < 2 else units.max(1)
    a, s, m = max(1 / r - 1 / q, 0), 3 ** (1 / r), sqrt(2 * log(6))
    t0 = c**2 * 20**a
    total, tau = t0 + c * 4**a + 1, sqrt(3 * log(16))
    khintchine = 1 if r <= 2 else np.inf if p == 1 else sqrt(2) * (gamma((r + 1) / 2) / sqrt(pi)) ** (1 / r)
    factors = {
        "xw_proposition_2": tau * total + t0 * s * ((min(sqrt(r - 1), m) if 1 < p <= 2 else m) + tau),
        "layer_norms": t0 * s * min(khintchine, m) + sqrt(3 * log(4)) * (t0 * s + total),
    }
    if p == 1:
        by_induction = sqrt(2 * log(16)) * (total + c**2) + c**2 * m
        factors["xw_proposition_1"] = np.minimum(2 * np.maximum(1, c**2) * sqrt(4 + log(4)), by_induction)
    report = netcap.analyze(chain(*layers), p, q, input_bound=box)
    for name, factor in factors.items():
        bound, curve = report.bounds[name], beta * factor
        assert bound.coefficient.value == pytest.approx(curve.min(), rel=1e-3)
        assert np.interp(bound.c, c, curve) == pytest.approx(curve.min(), rel=1e-3)


def test_the_input_norm_replaces_the_boxs():
    model = chain(np.ones((1, 100)), [[1]])
    found = bounds(model, 2, 2, input_norm=3)
    assert found["nts_theorem_1"] == pytest.approx(10 * 2 * 3 * sqrt(2))
    assert found["layer_norms"] == pytest.approx(10 * 3 * 2)
    assert bounds(model, 2, 2, input_norm=30, input_bound=1) == bounds(model, 2, 2)


def test_a_skip():
    net = Net()
    x = net.input(1, 2)
    hidden = net.Relu(net.dense(x, [[3, -1]], [1]))
    model = net.model(net.Add(net.dense(hidden, [[2]]), net.dense(x, [[0.5, 0]])))
    expected = {"nts_corollary_7": 2 * 4 * 10.5 * sqrt(2 * log(6)), "path_norm": (2 * 9 + 1) * sqrt(2 * log(18))}
    assert bounds(model, input_bound=2) == pytest.approx(expected)


def test_a_max_pool():
    net = Net()
    pooled = net.MaxPool(net.Relu(net.Mul(net.input(1, 1, 2), [2, -3])), kernel_shape=[3], pads=[1, 0])
    # N_0 = 6, n_relu = 12, and a window of 3 doubles twice: 36, then 108.
    assert bounds(net.model(pooled)) == pytest.approx({"path_norm": 5 * sqrt(2 * log(6 + 12 + 108))})


@pytest.mark.parametrize(("slope", "factor", "relu_like"), [(0.1, 1, True), (-0.5, 1.5, True), (2.0, 2, False)])
def test_leaky_units(slope, factor, relu_like):
    found = bounds(chain(*LAYERS, activation="LeakyRelu", alpha=slope))
    assert found["path_norm"] == pytest.approx(13 * factor * sqrt(2 * log(18)))
    assert found["row_sums"] == pytest.approx(16 * max(1, slope) * sqrt(2 * log(8)))
    assert ("nts_theorem_1" in found, "nts_corollary_7" in found) == (relu_like, False)


def test_a_slope_for_each_unit():
    net = Net()
    model = net.model(net.dense(net.PRelu(net.dense(net.input(1, 2), LAYERS[0]), [-1, 0.5]), LAYERS[1]))
    assert bounds(model) == pytest.approx({"path_norm": (3 * 3 * 2 + 4) * sqrt(2 * log(18))})


@pytest.mark.parametrize(
    ("spread", "kernel", "is_chain"),
    [
        (lambda net, x: net.Concat(x, x, axis=2), 4, False),
        (lambda net, x: net.Concat(x, x, axis=2), 3, True),
        (lambda net, x: net.Pad(x, ints(0, 0, 1, 0, 0, 1), mode="reflect"), 3, False),
        (lambda net, x: net.Pad(x, ints(0, 0, 1, 0, 0, 1), mode="wrap"), 3, True),
        (lambda net, x: net.Gather(x, ints(0, 0, 1), axis=2), 2, False),
    ],
)
def test_copies_make_no_chain_if_one_unit_reads_two(spread, kernel, is_chain):
    net = Net()
    report = netcap.analyze(net.model(net.Conv(spread(net, net.input(1, 1, 3)), [[[1] * kernel]])))
    assert report.bounds["row_sums"].applies == is_chain
    assert report.bounds["path_norm"].coefficient.value == pytest.approx(kernel * sqrt(2 * log(8)))


def test_summed_branches():
    net = Net()
    x = net.input(1, 2)
    report = netcap.analyze(net.model(net.Sub(net.dense(x, [[1, 2]]), net.dense(x, [[1, 2]]))))
    assert report.bounds["path_norm"].coefficient.value == pytest.approx(6 * sqrt(2 * log(6)))
    assert "two edges from one source" in report.bounds["layer_norms"].reason


def test_tanh():
    assert bounds(chain(*LAYERS, activation="Tanh"), input_bound=2) == pytest.approx(
        {"nts_theorem_12": 2 * 16 * M, "row_sums": 2 * 16 * M}
    )
    found = bounds(chain((LAYERS[0], [0.5, 0]), (LAYERS[1], [-1]), activation="Tanh"))
    assert found == pytest.approx({"row_sums": 4 * (4 * M + 0.5) + 1})


def test_samples_and_properties():
    report = netcap.analyze(chain(*LAYERS), 1.5, 3, samples=400)
    assert report.bounds["path_norm"].rademacher.value == pytest.approx(13 * sqrt(2 * log(18)) / 20)
    assert report.properties == {"width_free": True, "convex": True}
    assert netcap.analyze(chain(*LAYERS, [[1]]), 3, 2).properties == {"width_free": False, "convex": False}


@pytest.mark.parametrize("seed", range(40))
def test_the_search_over_c_finds_a_minimum_at_a_kink_wherever_it_lies(seed):
    random = np.random.default_rng(seed)
    kink = random.choice([0.0, random.uniform(-6, 6), random.uniform(-1e-4, 1e-4)])
    left, right, bend = 10 ** random.uniform(-2, 3, 3)
    symbols = SimpleNamespace(hidden=[], log_c_o=lambda t: np.maximum(left * (kink - t), right * (t - kink)))
    least, _ = Symbols.least_over_c(symbols, lambda t: bend * (t - kink) ** 2)
    assert 0 <= least < 1e-7
