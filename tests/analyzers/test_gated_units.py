"""The measures of random networks with gates."""

from itertools import product

import numpy as np
import pytest

import netcap
from netcap import NetcapError
from netcap.graph.linearization import Linearization
from netcap.graph.walk import run
from tests.support.brute_force import BruteForce
from tests.support.commands import command, saved
from tests.support.gated_dags import LENGTH, WIDTH, GatedDag
from tests.support.nets import EXPONENTS, Net, assert_runs_like_onnxruntime, graph_of, ints, session, values_of

SEEDS = range(40)
PHIS = ("phi", "phi_max", "phi_with_bias", "phi_max_with_bias")


@pytest.mark.parametrize("seed", SEEDS)
def test_the_measures_are_those_of_the_listed_paths(seed):
    model = GatedDag(seed, steps=3).model
    reference = BruteForce(model)
    for p, q in EXPONENTS:
        report = netcap.analyze(model, p, q)
        expected = reference.measures(p, q)
        assert {key: values_of(report)[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert report.network.depth == reference.depth


@pytest.mark.parametrize("seed", SEEDS)
def test_rescaling_relu_units_leaves_phi_as_it_is(seed):
    for p in (1, 2):
        plain, rescaled = (
            values_of(netcap.analyze(GatedDag(seed, scales=scales).model, p))
            for scales in (None, np.random.default_rng(seed))
        )
        assert [rescaled[key] for key in PHIS] == pytest.approx([plain[key] for key in PHIS], rel=1e-5)


@pytest.mark.parametrize("batch", [1, 3, "n"])
def test_the_forward_pass_is_onnxruntimes(batch):
    for seed in SEEDS:
        model = GatedDag(seed, batch).model
        assert_runs_like_onnxruntime(model)
        assert values_of(netcap.analyze(model)) == pytest.approx(values_of(netcap.analyze(GatedDag(seed).model)))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_output_on_the_box_exceeds_phi(seed):
    model = GatedDag(seed, "n").model
    corners = np.array(list(product([-1, 1], repeat=WIDTH * LENGTH)))
    x = np.vstack([corners, np.random.default_rng(seed).uniform(-1, 1, (2000, WIDTH * LENGTH))])
    outputs = session(model).run(None, {"x": x.reshape(-1, WIDTH, LENGTH).astype(np.float32)})
    bound = values_of(netcap.analyze(model))["phi_max_with_bias"]
    assert max(np.abs(each).max() for each in outputs) <= bound * (1 + 1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_the_gradient_follows_both_factors(seed):
    graph, random = graph_of(GatedDag(seed).model), np.random.default_rng(seed)
    x, direction = random.normal(size=(2, 1, 1, WIDTH, LENGTH))
    ahead, behind = (run(graph, [x + step * direction]) for step in (1e-6, -1e-6))
    for pushed, a, b in zip(Linearization(graph, [x]).push([direction]), ahead, behind, strict=True):
        assert np.allclose(pushed, (a - b) / 2e-6, rtol=1e-4, atol=1e-5)


def gated_unit(gate_weights=((5.0, 7.0),)):
    """3 · (x₁ − 2 x₂) · 2σ(w · relu(x))."""
    net = Net()
    x = net.input("n", 2)
    g = net.Mul(net.Sigmoid(net.dense(net.Relu(x), gate_weights)), 2.0)
    return net.model(net.dense(net.Mul(net.dense(x, [[1, -2]]), g), [[3]]))


def test_a_gate_by_hand():
    report = netcap.analyze(gated_unit())
    assert values_of(report)["phi"] == pytest.approx(3 * 3 * 2)
    layers = [(layer.kind, layer.level, round(layer.norm.value, 6)) for layer in report.layers]
    assert layers == [("relu", 1, 1), ("linear", 1, 3), ("sigmoid", 2, 12), ("gate", 3, 2), ("linear", 4, 3)]
    assert values_of(netcap.analyze(gated_unit([[0, 900]])))["phi"] == pytest.approx(18)
    assert any("does not see the weights that feed their sigmoids" in warning for warning in report.warnings)


def test_no_bound_applies_and_no_rewrite_is_made():
    for bound in netcap.analyze(gated_unit()).bounds.values():
        assert "has gated units" in bound.reason
    with pytest.raises(NetcapError, match="has gated units"):
        netcap.rewrite(gated_unit(), "layered")


def test_a_slope_is_null_and_no_budget_can_rest_on_it(tmp_path):
    report = netcap.analyze(gated_unit())
    assert (report.measures["lipschitz"], report.measures["nu"]) == (None, None)
    assert "has gated units" in report.undefined["lipschitz"]
    path = saved(tmp_path, gated_unit())
    for name in ("lipschitz", "nu", "path_norm"):
        assert command("check", path, "--max", f"{name}=1e9").exit_code == 2
    assert [command("check", path, "--max", f"phi={limit}").exit_code for limit in (19, 17)] == [0, 1]


def test_only_held_out_examples_certify_it():
    x = np.random.default_rng(0).uniform(-1, 1, (400, 2)).astype(np.float32)
    data = x, (x[:, 0] > 2 * x[:, 1]).astype(int)
    for method in ("best", "cell", "path_norm"):
        with pytest.raises(NetcapError, match=r"has gated units.*--held-out"):
            netcap.certify(gated_unit(), data, method=method)
    assert netcap.certify(gated_unit(), data, held_out=True).certificate.error_bound == pytest.approx(
        1 - 0.05 ** (1 / 400), rel=1e-3
    )


@pytest.mark.parametrize("seed", range(10))
def test_the_shares_of_inputs_and_biases_add_up(seed):
    shares = netcap.explain(GatedDag(seed).model, 2).shares
    assert sum(layer.bias_share if layer.level else layer.share for layer in shares) == pytest.approx(1)
    assert not any(layer.idle_units for layer in shares)


@pytest.mark.parametrize("gate_weights", [[[5, 7]], [[0, 0]]])
def test_a_layer_that_only_computes_a_gate_has_no_share_and_is_not_idle(tmp_path, gate_weights):
    shares = netcap.explain(gated_unit(gate_weights)).shares
    assert [(layer.share, layer.idle_units) for layer in shares] == [(1, 0), (0, 0), (1, 0), (0, 0), (1, 0), (1, 0)]
    assert "goes round t" not in command("explain", saved(tmp_path, gated_unit(gate_weights))).stdout


def test_in_one_layer_a_unit_that_computes_a_gate_is_told_from_an_idle_one():
    net = Net()
    hidden = net.Relu(net.dense(net.input("n", 2), net.weights(3, 2)))
    u, z, _ = net.Split(hidden, ints(1, 1, 1), axis=1, outputs=3)
    layer = netcap.explain(net.model(net.Mul(u, net.Sigmoid(z)))).shares[1]
    assert layer.of_units.ravel() == pytest.approx([1, 0, 0])
    assert layer.idle_units == 1
