"""No network of a cell leaves the intervals, or has a margin below the bound."""

from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from netcap.certificates.cell.fitting import GridFitter
from netcap.certificates.cell.margins import IntervalClassifier
from netcap.certificates.cell.search import cell_of
from netcap.certificates.cell.structure import why_no_rule
from netcap.data.passes import margins_of
from netcap.data.sample import read_inputs
from netcap.graph import activations
from netcap.graph.builder import Builder
from netcap.graph.columns import Imputer
from netcap.graph.nodes import Graph, Port
from netcap.graph.primitives import Activation, Role, Sum
from netcap.graph.walk import run
from netcap.options import InMemory
from netcap.relaxation.intervals import Intervals
from netcap.relaxation.parameters import as_matrix, parameters_of
from netcap.relaxation.steps import Windows
from netcap.relaxation.windowed import Extreme
from netcap.weights.tensors import ArrayTensor
from tests.support.activations import FUNCTIONS
from tests.support.cells import (
    random_classifier,
    random_grids,
    random_inputs,
    scores,
    tabular_classifier,
    with_matrices,
)
from tests.support.commands import FIXTURES
from tests.support.nets import Net, chain, graph_of


def corner(cell, directions):
    return [centre + radius * each for (centre, radius), each in zip(cell.values(), directions, strict=True)]


def worst_corner_margin(graph, cell, inputs, labels):
    """For one example: each parameter goes to the end of its interval that lowers the margin on its own."""

    def margin(directions):
        return margins_of(scores(with_matrices(graph, corner(cell, directions)), inputs), labels)[0]

    probe, worst = ([np.zeros(each.centre.shape) for each in cell.values()] for _ in range(2))
    at_centre = margin(probe)
    for moved, direction in zip(probe, worst, strict=True):
        for entry in range(moved.size):
            moved.flat[entry] = 1
            direction.flat[entry] = 1 if margin(probe) < at_centre else -1
            moved.flat[entry] = 0
    return at_centre, margin(worst)


def assert_cell_stays_inside(graph, cell, inputs, random):
    network = IntervalClassifier(graph)
    tensors, labels = network.forward(cell, [*map(Intervals.of_examples, inputs)]), scores(graph, inputs).argmax(1)
    least = network.least_margins(cell, inputs, labels, enough=1)
    for draw in range(12):
        directions = [random.uniform(-1, 1, each.centre.shape) for each in cell.values()]
        drawn = with_matrices(graph, corner(cell, map(np.sign, directions) if draw % 4 else directions))
        everything = replace(drawn, output_ports=tuple(Port("", node) for node in drawn.nodes))
        for node, values in zip(graph.nodes, run(everything, inputs), strict=True):
            centre, radius = tensors[node]
            values = values.reshape(len(labels), -1).T
            assert ((np.abs(values - centre) <= radius) | np.isnan(values)).all(), node
        assert (margins_of(scores(drawn, inputs), labels) >= least).all()
    return labels, least


@pytest.mark.parametrize("seed", range(60))
def test_networks_from_the_cell_stay_inside(seed):
    graph, random = random_classifier(seed).graph, np.random.default_rng(seed)
    cell, inputs = cell_of(random_grids(graph, random, 4.0 ** (1 + seed % 5))), random_inputs(graph, random, 50)
    labels, least = assert_cell_stays_inside(graph, cell, inputs, random)
    assert worst_corner_margin(graph, cell, [x[:1] for x in inputs], labels[:1])[1] >= least[0]


@pytest.mark.parametrize("seed", range(20))
def test_inputs_within_intervals_stay_inside(seed):
    graph, random = random_classifier(seed).graph, np.random.default_rng(seed)
    cell, network = cell_of(random_grids(graph, random, 1e6)), IntervalClassifier(graph)
    centres, reach = random_inputs(graph, random, 30), 0.1 ** (1 + seed % 3)
    inputs = [Intervals(x, np.full(x.shape, reach)) for x, _ in map(Intervals.of_examples, centres)]
    tensors = network.forward(cell, inputs)
    centre, radius = tensors[network.nodes[-1]]
    weights = random.normal(size=centre.shape)
    slack = network.slack(cell, tensors, weights)
    for _ in range(12):
        change = scores(graph, [x + reach * random.choice([-0.999, 0.999], x.shape) for x in centres]).T - centre
        assert (np.abs(change) <= radius).all()
        assert ((weights * change).sum(0) >= -slack).all()


def test_in_a_narrow_cell_the_bound_is_reached():
    graph, random = graph_of(FIXTURES / "cnn.onnx"), np.random.default_rng(0)
    cell, inputs = cell_of(random_grids(graph, random, 1e5)), random_inputs(graph, random, 1)
    labels = scores(graph, inputs).argmax(1)
    at_centre, worst = worst_corner_margin(graph, cell, inputs, labels)
    (least,) = IntervalClassifier(graph).least_margins(cell, inputs, labels, enough=1)
    assert at_centre - worst <= at_centre - least <= 1.02 * (at_centre - worst)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_way_back_through_a_pool_holds_for_any_values(sign):
    random, step = np.random.default_rng(0), Extreme(Windows(np.arange(3)[:, None], 3), sign)
    x, weights = Intervals(random.normal(size=(3, 5000)), random.random((3, 5000))), random.normal(size=(1, 5000))
    y = step.forward(x, {})
    onward, slack = step.backward(x, y, {}, weights)
    for directions in product((-1, 0, 1), repeat=3):
        change = np.c_[list(directions)] * x.radius
        result = sign * (sign * (x.centre + change)).max(0)
        assert (weights * (result - y.centre) >= (onward * change).sum(0) - slack - 1e-12).all()


def graph_with(function, least=False):
    random, builder = np.random.default_rng(0), Builder()
    x = builder.input((1, 3))

    def dense(x, outputs):
        return builder.dense(x, ArrayTensor("", random.normal(size=(outputs, x.shape[1]))))

    hidden = builder.maximum([builder.activation(dense(x, 4), function), dense(x, 4), dense(x, 4)], least)
    joined = builder.concat([hidden, builder.constant(random.normal(size=(1, 2)), (1, 2))], 1)
    output = dense(joined, 3)
    return Graph(tuple(builder.nodes), (Port("x", x),), (Port("y", output),))


@pytest.mark.parametrize("least", [False, True])
@pytest.mark.parametrize("function", FUNCTIONS, ids=repr)
def test_every_activation_and_extreme_carries_intervals(function, least):
    random = np.random.default_rng(1)
    graph = graph_with(function, least)
    cell, inputs = cell_of(random_grids(graph, random, 30)), random_inputs(graph, random, 200)
    labels, bound = assert_cell_stays_inside(graph, cell, inputs, random)
    assert worst_corner_margin(graph, cell, [x[:1] for x in inputs], labels[:1])[1] >= bound[0]


def test_gaps_and_categories_carry_intervals():
    random = np.random.default_rng(0)
    model, data = tabular_classifier(random, 300)
    graph = graph_of(model)
    cell, inputs = cell_of(random_grids(graph, random, 1e4)), read_inputs(InMemory(data), graph)
    labels, least = assert_cell_stays_inside(graph, cell, inputs, random)
    for example in np.flatnonzero(np.isnan(inputs[0]).any(1))[:3, None]:
        at_centre, worst = worst_corner_margin(graph, cell, [x[example] for x in inputs], labels[example])
        assert at_centre - worst <= at_centre - least[example] <= 1.05 * (at_centre - worst)


def test_an_overflow_is_not_taken_for_a_gap():
    builder = Builder()
    x = builder.input((1, 1))
    lost = builder.affine(builder.affine(x, np.array(1e30)), np.array(0.0))
    output = builder.add(Imputer(np.array(1.0)), Role.VIEW, [lost], (1, 1))
    graph = Graph(tuple(builder.nodes), (Port("x", x),), (Port("y", output),))
    cell = cell_of(random_grids(graph, np.random.default_rng(0), 1e6))
    least = IntervalClassifier(graph).least_margins(cell, [np.array([[np.nan], [1e300]])], np.ones(2, int))
    assert (least > 0).tolist() == [True, False]


def test_what_has_no_rule_is_refused():
    class Product(Sum):
        pass

    graph = graph_with(activations.Tanh())
    (node,) = (node for node in graph.nodes if isinstance(node.operation, Activation))
    assert why_no_rule(graph) is None
    assert "Product" in why_no_rule(graph.with_operations({node: Product()}))


def test_the_intervals_cover_the_rounding_of_float64():
    weights, x = np.array([[1.0, 1, -1, -1]]), np.array([[2.0**60, 1, 2.0**60, 0.5], [2.0**60, -1, 2.0**60, -0.5]])
    graph = graph_of(chain(weights, dtype=np.float64))
    network = IntervalClassifier(graph)
    (parameter,) = parameters_of(network.nodes)
    grid = GridFitter(as_matrix(parameter)).fitted(np.full(weights.shape, 1e30))
    assert grid.points
    exact = [sum(Fraction(w) * Fraction(each) for w, each in zip(weights[0], row, strict=True)) for row in x]
    assert exact == [0.5, -0.5]
    assert (network.least_margins({parameter: grid.intervals}, [x], np.array([0, 1])) <= -0.5).all()


def test_the_cell_holds_a_batch_norm_whose_terms_cancel():
    net, root = Net(dtype=np.float64), 2**0.5
    net.BatchNormalization(net.input("n", 1), [2.0], [root], [1.0], [2.0], epsilon=0.0)
    _, shift = parameters_of(graph_of(net.model()).nodes)
    centre, radius = GridFitter(as_matrix(shift)).fitted(np.full((1, 1), 1e300)).intervals
    # The shift is root - √2, which is (root² - 2) / (root + √2).
    assert abs(float(Fraction(root) ** 2 - 2) / (2 * root) - centre.item()) <= radius.item() < 1e-20
