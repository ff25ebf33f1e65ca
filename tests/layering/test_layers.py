"""Which tensors are layers, and whether they form a chain."""

import numpy as np
import pytest

import netcap
from netcap.layering.chains import why_parallel
from netcap.layering.layers import find_layers
from tests.support import random_dags
from tests.support.brute_force import BruteForce
from tests.support.nets import Net, graph_of, ints, values_of
from tests.support.random_dags import RandomDag


def in_another_order(model, random):
    """A random one of the orders in which each node follows its inputs."""
    waiting, ordered = list(model.graph.node), []
    while waiting:
        missing = {name for node in waiting for name in node.output}
        ready = [i for i, node in enumerate(waiting) if missing.isdisjoint(node.input)]
        ordered.append(waiting.pop(random.choice(ready)))
    result = type(model).FromString(model.SerializeToString())
    del result.graph.node[:]
    result.graph.node.extend(ordered)
    return result


def test_no_order_of_the_nodes_changes_a_number(monkeypatch):
    # Order matters only where linear tensors have several consumers.
    monkeypatch.setattr(random_dags, "MAKERS", [random_dags.dense] * 3 + [random_dags.join] * 2 + [random_dags.scale])
    random, reordered = np.random.default_rng(0), 0
    for seed in range(60):
        model = RandomDag(seed, steps=9, branching=0.7).model
        expected = netcap.analyze(model, 2, 3)
        for other in (in_another_order(model, random) for _ in range(3)):
            report = netcap.analyze(other, 2, 3)
            assert report.network == expected.network
            assert values_of(report) == pytest.approx(values_of(expected), rel=1e-9)
            reordered += other != model
    assert reordered > 150


def test_a_tensor_that_feeds_a_matrix_directly_and_after_a_scale_is_one_layer():
    net = Net()
    hidden = net.dense(net.input(1, 2), net.weights(2, 2))
    scaled_first = net.dense(net.Mul(hidden, [2.0, 3.0]), net.weights(1, 2))
    report = netcap.analyze(net.model(scaled_first, net.dense(hidden, net.weights(1, 2))))
    assert (report.network.depth, len(report.layers)) == (2, 3)


def test_parallel_edges_are_those_that_brute_force_lists(monkeypatch):
    makers = (
        [random_dags.move] * 4 + [random_dags.join] * 2 + [random_dags.conv, random_dags.dense, random_dags.stretch]
    )
    monkeypatch.setattr(random_dags, "MAKERS", makers)
    answers = []
    for seed in range(250):
        model = RandomDag(seed, steps=4).model
        layering = find_layers(graph_of(model))
        segments = [layering.segment(layer.node) for layer in layering.computed]
        if all(len(sources) == 1 for sources, _ in segments):
            answers.append(any(why_parallel(source, nodes) for (source,), nodes in segments))
            assert answers[-1] == BruteForce(model).has_parallel_edges(), seed
    assert min(answers.count(True), answers.count(False)) > 30


@pytest.mark.parametrize(("mode", "size", "is_chain"), [("wrap", 96, True), ("wrap", 2, False), ("reflect", 96, False)])
def test_padding_that_copies_is_decided_at_any_size(mode, size, is_chain):
    net = Net()
    padded = net.Pad(net.input(1, 8, size, size), ints(0, 0, 1, 1, 0, 0, 1, 1), mode=mode)
    net.Relu(net.Conv(padded, net.weights(8, 8, 3, 3)))
    reason = netcap.analyze(net.model()).bounds["row_sums"].reason
    assert reason == (None if is_chain else "the network is not a chain: a unit has two edges from one source")


@pytest.mark.parametrize("overlap", [0, 1])
def test_a_sum_of_products_with_parts_of_a_wide_layer(overlap):
    net = Net()
    x = net.input(1, 20_000)
    parts = net.Slice(x, ints(0), ints(10_000 + overlap), ints(1)), net.Slice(x, ints(10_000), ints(20_000), ints(1))
    net.Add(net.dense(parts[0], net.weights(3, 10_000 + overlap)), net.dense(parts[1], net.weights(3, 10_000)))
    assert netcap.analyze(net.model()).bounds["row_sums"].applies == (not overlap)


@pytest.mark.parametrize("activation", ["Relu", None])
@pytest.mark.parametrize("channels_last", [False, True])
def test_padding_with_minus_infinity_is_part_of_the_pool(activation, channels_last):
    def report(pads_apart):
        net = Net()
        x = net.Conv(net.input(1, 2, 5, 4), net.weights(3, 2, 1, 1), net.weights(3))
        if pads_apart and channels_last:
            x = net.Pad(net.Transpose(x, perm=[0, 2, 3, 1]), ints(0, 1, 0, 0, 0, 1, 1, 0), -np.inf)
            x = net.Transpose(x, perm=[0, 3, 1, 2])
        elif pads_apart:
            x = net.Pad(x, ints(0, 0, 1, 0, 0, 0, 1, 1), -np.inf)
        x = net.MaxPool(x, kernel_shape=[3, 2], pads=[0] * 4 if pads_apart else [1, 0, 1, 1])
        net.dense(net.Flatten(net.add(activation, x) if activation else x), net.weights(2, 60))
        return netcap.analyze(net.model(), 2, 2)

    apart, plain = report(pads_apart=True), report(pads_apart=False)
    assert [(layer.kind, layer.units) for layer in apart.layers] == [
        (layer.kind, layer.units) for layer in plain.layers
    ]
    assert values_of(apart) == pytest.approx(values_of(plain), rel=1e-9)
