import math

import numpy as np
import pytest

import netcap
from netcap.engine import products
from netcap.graph import convolution, primitives
from netcap.graph.walk import run
from netcap.weights.matrices import Tile
from tests.support.brute_force import BruteForce
from tests.support.nets import (
    EXPONENTS,
    Net,
    assert_runs_like_onnxruntime,
    chain,
    graph_of,
    ints,
    random_layers,
    values_of,
)
from tests.support.random_dags import RandomDag, with_view


def test_worked_example():
    net = Net()
    x = net.input(1, 2)
    hidden = net.Relu(net.dense(x, [[3, -1]], [1]))
    report = netcap.analyze(net.model(net.Add(net.dense(hidden, [[2]]), net.dense(x, [[0.5, 0]]))))
    values = values_of(report)
    assert [values[name] for name in ("mu", "gamma", "phi")] == [4, 10, 8.5]
    assert [values[f"{name}_with_bias"] for name in ("mu", "gamma", "phi")] == [5, 12.5, 10.5]
    assert (report.network.depth, report.network.layered) == (2, False)


@pytest.mark.parametrize("seed", range(120))
def test_random_dag_against_enumerated_paths_and_onnxruntime(seed):
    model = RandomDag(seed).model
    assert_runs_like_onnxruntime(model)
    listing = BruteForce(model)
    for p, q in EXPONENTS:
        report, expected = netcap.analyze(model, p, q), listing.measures(p, q)
        assert {name: report.measures[name].value for name in expected} == pytest.approx(expected, rel=1e-5)
        assert report.network.depth == listing.depth


@pytest.mark.parametrize("seed", range(10))
def test_the_size_of_blocks_changes_no_number(seed, monkeypatch):
    model = RandomDag(seed).model
    expected = [values_of(netcap.analyze(model, p, q)) for p, q in EXPONENTS]
    for module, name in [
        (products, "_LARGEST_TILE"),
        (products, "_WORK_FOR_THREADS"),
        (convolution, "_COLUMN_ENTRIES"),
        (primitives, "_GATHERED_ENTRIES"),
    ]:
        monkeypatch.setattr(module, name, 3)
    for (p, q), values in zip(EXPONENTS, expected, strict=True):
        assert values_of(netcap.analyze(model, p, q)) == pytest.approx(values, rel=1e-6)
    assert_runs_like_onnxruntime(model)


@pytest.mark.parametrize("seed", range(30))
def test_the_batch_size_changes_no_number(seed):
    expected = values_of(netcap.analyze(RandomDag(seed).model, 1.5, 3))
    for batch in (3, "n", 10**9):
        assert values_of(netcap.analyze(RandomDag(seed, batch).model, 1.5, 3)) == expected
    assert_runs_like_onnxruntime(RandomDag(seed, 3).model)


@pytest.mark.parametrize("seed", range(20))
def test_a_view_anywhere_changes_no_number(seed):
    dag = RandomDag(seed, batch=2)
    expected = values_of(netcap.analyze(dag.model, 2, 2))
    for name, shape in dag.shapes.items():
        assert values_of(netcap.analyze(with_view(dag.model, name, shape), 2, 2)) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(("p", "q"), [*EXPONENTS, (40, 2), (1e6, 1)])
@pytest.mark.parametrize(("dtype", "spread"), [(np.float32, 50), (np.float64, 450)])
def test_rescaling_units_leaves_phi_unchanged(p, q, dtype, spread):
    layers, random = random_layers(1, 3, 5, 4, 2), np.random.default_rng(2)
    scales = [np.ones(3), *(2.0 ** random.integers(-spread, spread, n) for n in (5, 4)), np.ones(2)]
    rescaled = [(w * scales[i + 1][:, None] / scales[i], b * scales[i + 1]) for i, (w, b) in enumerate(layers)]
    before, after = (values_of(netcap.analyze(chain(*each, dtype=dtype), p, q)) for each in (layers, rescaled))
    for name in ("phi", "phi_max", "phi_with_bias", "phi_max_with_bias", "path_norm"):
        assert after[name] == pytest.approx(before[name], rel=1e-9)
    assert after["mu"] > 1000 * before["mu"]


@pytest.mark.parametrize(("p", "q"), EXPONENTS)
@pytest.mark.parametrize(("exponent", "stops_at"), [(100, 1.7976931348623157e308), (-100, 0.0)])
def test_values_beyond_float64(p, q, exponent, stops_at):
    report = netcap.analyze(chain(*[np.full((2, 2), 2.0**exponent)] * 20), p, q)
    assert report.measures["phi"].log10 == pytest.approx(math.log10(2) * (20 * exponent + 21 / p), abs=1e-9)
    assert report.measures["gamma"].log10 == pytest.approx(math.log10(2) * 20 * (exponent + 1 / p + 1 / q), abs=1e-9)
    assert report.measures["phi"].value == stops_at


def test_a_path_that_underflows_on_the_way_is_kept():
    down, up = np.diag([1, 2.0**-120]), np.diag([1, 2.0**120])
    assert netcap.analyze(chain(*[down] * 12, *[up] * 12)).measures["phi"].value == 2


def test_zero_has_no_logarithm():
    report = netcap.analyze(chain([[0, 0]], [[1]])).to_dict()
    assert (
        report["measures"]["phi"] == report["bounds"]["xw_proposition_2"]["coefficient"] == {"value": 0, "log10": None}
    )


def test_an_output_that_is_part_of_a_layer():
    net = Net()
    hidden = net.Relu(net.dense(net.input(1, 1), [[2], [5]]))
    values = values_of(netcap.analyze(net.model(net.Slice(hidden, ints(0), ints(1), ints(1)))))
    assert (values["phi"], values["mu"], values["gamma"]) == (2, 5, 5)
    assert values["nts_theorem_1"] == pytest.approx(2 * math.sqrt(2 * math.log(2)))


def test_nu_is_defined_only_at_depth_2():
    layers = [[3, 4], [0, -2]], [[1, -2], [2, 0.25]]
    assert netcap.analyze(chain(*layers), 2, 2).measures["nu"].value == 10.5
    assert netcap.analyze(chain(*layers, activation="Tanh")).measures["nu"] is None
    assert netcap.analyze(chain(*layers, [[1, 1]])).measures["nu"] is None


@pytest.mark.parametrize("seed", range(40))
def test_lipschitz_is_at_least_the_sampled_slope(seed):
    model, random = RandomDag(seed).model, np.random.default_rng(seed)
    graph = graph_of(model)
    points = [random.normal(size=(300, *node.shape)) for node in graph.inputs]
    nearby = [x + 1e-4 * random.choice([-1, 1], x.shape) for x in points]
    slope = max(np.abs(a - b).max() for a, b in zip(run(graph, points), run(graph, nearby), strict=True)) / 1e-4
    assert 0 < slope <= netcap.analyze(model).measures["lipschitz"].value * (1 + 1e-6)


def test_lipschitz_takes_slopes_and_the_largest_of_a_window():
    net = Net()
    pooled = net.GlobalMaxPool(net.Sigmoid(net.Mul(net.input(1, 1, 3), [4, 8, 2])))
    values = values_of(netcap.analyze(net.model(net.MatMul(net.LeakyRelu(pooled, alpha=-3.0), [[5]]))))
    assert (values["lipschitz"], values["phi"]) == (8 * 0.25 * 3 * 5, 14 * 5)


@pytest.mark.parametrize(("p", "q"), EXPONENTS)
def test_an_image_whose_inner_positions_are_stored_once(p, q):
    net = Net()
    x = net.input(1, 1, 14, 11)
    left = net.Relu(net.Conv(x, net.weights(2, 1, 3, 3), net.weights(2), pads=[1] * 4))
    right = net.Pad(net.Conv(x, net.weights(1, 1, 1, 4), pads=[0, 3, 0, 0]), ints(0, 0, 2, 0, 0, 0, -2, 0), 0.5)
    pooled = net.MaxPool(
        net.Concat(net.Add(left, right), right, axis=1), kernel_shape=[3, 2], strides=[2, 1], pads=[1] * 4
    )
    model = net.model(net.Relu(net.Conv(pooled, net.weights(3, 1, 2, 2), group=3, pads=[1, 0, 0, 1])))
    report, expected = netcap.analyze(model, p, q), BruteForce(model).measures(p, q)
    assert {name: report.measures[name].value for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("spread", [0.0, 30.0])
def test_the_largest_product_skips_no_term_that_matters(spread):
    random = np.random.default_rng(0)
    weights = random.normal(size=(1, 40, 300)) * (random.random((1, 40, 300)) < 0.8)
    columns = random.normal(size=(1, 300, 1)) + spread * random.normal(size=(1, 300, 50))
    columns[:, random.random(300) < 0.5, :5] = -np.inf
    product = products.LargestProduct(columns, [slice(0, 30), slice(30, 50)])
    with np.errstate(divide="ignore"):
        expected = (np.log(np.abs(weights))[..., None] + columns[:, None]).max(axis=2)
    assert np.array_equal(product.partial(weights, Tile(slice(0, 1), slice(0, 40), slice(0, 300))), expected)
