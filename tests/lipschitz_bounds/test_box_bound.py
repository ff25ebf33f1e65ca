"""The bound on a box is never below a slope that occurs there, and closes in on the steepest."""

import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import netcap
from netcap.analyzers.analysis import analyze_model
from netcap.graph.primitives import Role
from netcap.lipschitz_bounds.box.jacobian import jacobian_bounds, norms_at_corners
from netcap.lipschitz_bounds.lower.function import VectorFunction
from netcap.lipschitz_bounds.outputs import with_one_output
from netcap.loaders import load
from netcap.options import Options
from netcap.relaxation.boxes import BoxNetwork
from netcap.relaxation.intervals import Ends
from tests.support.activations import FUNCTIONS
from tests.support.nets import Net, chain, graph_of, random_layers, with_activation
from tests.support.random_dags import RandomDag
from tests.support.slopes import assert_confirmed

SEEDS = range(2)
each_activation = pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.kind)


def uppers(model, box, max_boxes, function=None):
    """In the ℓ2 norm and in the max norm."""
    options = Options.parse(box=box, max_boxes=max_boxes)
    loaded = load(model, options)
    if function:
        loaded = replace(loaded, graph=with_activation(loaded.graph, function))
    measures = analyze_model("model", loaded, options).measures
    return np.array([measures[name].value for name in ("lipschitz_2_on_box", "lipschitz_on_box")])


def steepest(jacobians):
    return np.array([np.linalg.norm(jacobians, order, axis=(-2, -1)).max() for order in (2, np.inf)])


class SkipNet:
    """Three layers, of which each reads the input and all before it, with its Jacobian by the chain rule."""

    def __init__(self, seed, inputs=2, units=3):
        net, self.layers = Net(seed=seed, dtype=np.float64), []
        x = net.input(1, inputs)
        for depth, size in enumerate((units, units, 2)):
            self.layers.append((net.weights(size, inputs + depth * units), net.weights(size)))
            z = net.dense(x, *self.layers[-1])
            x = net.Concat(x, net.Relu(z), axis=1) if depth < 2 else z
        self.model = net.model()

    def jacobians(self, function, x):
        jacobians = np.broadcast_to(np.eye(x.shape[1]), (len(x), x.shape[1], x.shape[1]))
        for weights, bias in self.layers[:-1]:
            z = x @ weights.T + bias
            jacobians = np.hstack([jacobians, function.derivative(z)[..., None] * (weights @ jacobians)])
            x = np.hstack([x, function(z)])
        return self.layers[-1][0] @ jacobians


def points_in(low, high, random, count):
    """Many lie on the faces and at the corners."""
    return np.clip(low + (high - low) * random.uniform(-0.2, 1.2, (count, len(low))), low, high)


@each_activation
@pytest.mark.parametrize("seed", SEEDS)
def test_no_jacobian_is_above_the_bound_of_its_own_small_box(function, seed):
    """The bound for a whole box is that of its worst part, which would hide a fault in any other."""
    net, random = SkipNet(seed, inputs=3, units=2), np.random.default_rng(seed)
    network = BoxNetwork(with_activation(graph_of(net.model), function))
    centres, radii = random.normal(size=(3, 60)), 10 ** random.uniform(-3, 0.5, 60) * (random.random((3, 60)) < 0.8)
    boxes = Ends(centres - radii, centres + radii)
    slopes = {node: Ends(*function.slopes_on(*ends)) for node, ends in network.ranges(boxes, {}).items()}
    norms = np.minimum(jacobian_bounds(network, boxes, slopes).norms(), norms_at_corners(network, boxes, slopes))
    for low, high, bounds in zip(boxes.low.T, boxes.high.T, norms, strict=True):
        assert (steepest(net.jacobians(function, points_in(low, high, random, 200)) * (low < high)) <= bounds).all()


@each_activation
@pytest.mark.parametrize("seed", SEEDS)
def test_every_activation_is_bounded_closely_with_skips(function, seed):
    net, random = SkipNet(seed), np.random.default_rng(seed)
    low = random.normal(size=2)
    high = low + random.uniform(0.1, 2, 2)
    seen = steepest(net.jacobians(function, points_in(low, high, random, 20_000)))
    bounds = uppers(net.model, (low, high), 200, function)
    assert (seen <= bounds).all()
    assert (bounds <= 2 * seen).all()


@each_activation
@pytest.mark.parametrize("seed", SEEDS)
def test_the_multipliers_hold_with_the_slopes_on_the_box(function, seed):
    """With many inputs and one box, they often give the best bound."""
    layers, random = random_layers(seed, 12, 8, 8, 3), np.random.default_rng(seed)
    low = random.normal(size=12)
    x = points_in(low, low + 0.4, random, 5000)
    jacobians = np.eye(12)
    for weights, bias in layers[:-1]:
        z = x @ weights.T + bias
        x, jacobians = function(z), function.derivative(z)[..., None] * (weights @ jacobians)
    bounds = uppers(chain(*layers, dtype=np.float64), (low, low + 0.4), 1, function)
    assert (steepest(layers[-1][0] @ jacobians) <= bounds).all()


@each_activation
def test_a_spike_that_no_sample_hits_is_bounded(function):
    """A second difference of the activation, 1e-9 wide, on a gentle slope."""
    shifts, signs, z = np.array([1.0, 0.0, -1.0]), np.array([1.0, -2.0, 1.0]), np.linspace(-8, 8, 1601) + 1e-3
    net = Net(dtype=np.float64)
    x = net.input(1, 2)
    units = net.Relu(net.dense(x, np.tile([1e9, 0.0], (3, 1)), shifts - 0.3137e9))
    net.Add(net.dense(units, [1e-6 * signs]), net.dense(x, [[0.0, 1.0]]))
    spike = 1e3 * np.abs(function.derivative(z[:, None] + shifts) @ signs).max()
    assert spike > 50
    assert (uppers(net.model(), "0:1", 100, function) >= [np.hypot(spike, 1), spike + 1]).all()


def exact_constants(layers, polygon, matrix, shift):
    """Over every activation pattern that holds on a part of the polygon with an area, in rational arithmetic."""
    weights, bias = (np.vectorize(Fraction)(each) for each in layers[0])
    matrix, shift = weights @ matrix, weights @ shift + bias
    if len(layers) == 1:
        return steepest(matrix.astype(float))
    best = np.zeros(2)
    for pattern in map(np.array, itertools.product((0, 1), repeat=len(bias))):
        part = polygon
        for row, offset, is_on in zip(matrix, shift, pattern.tolist(), strict=True):
            part = where_positive(part, (2 * is_on - 1) * row, (2 * is_on - 1) * offset)
        if part:
            best = np.maximum(best, exact_constants(layers[1:], part, matrix * pattern[:, None], shift * pattern))
    return best


def where_positive(polygon, row, offset):
    heights = [row @ corner + offset for corner in polygon]
    if not any(height > 0 for height in heights):
        return []
    corners = []
    for (start, first), (end, second) in itertools.pairwise(
        zip(polygon + polygon[:1], heights + heights[:1], strict=True)
    ):
        corners += [start] * (first >= 0)
        if first * second < 0:
            corners.append(start + (end - start) * first / (first - second))
    return corners


@pytest.mark.parametrize("seed", range(8))
def test_relu_networks_are_bounded_by_their_exact_constant(seed):
    layers = random_layers(seed, 2, 4, 4, 3, 2)
    square = [np.array([Fraction(x), Fraction(y)]) for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    exact = exact_constants(layers, square, np.eye(2, dtype=object), np.zeros(2, object)) * (1 - 1e-14)
    for max_boxes in (1, 9, 1000):
        bounds = uppers(chain(*layers, dtype=np.float64), "-1:1", max_boxes)
        assert (exact <= bounds).all()
    assert (bounds <= 1.05 * exact + 1e-100).all()


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_are_bounded_at_every_point(seed):
    dag, random = RandomDag(seed), np.random.default_rng(seed)
    graph = with_one_output(graph_of(dag.model))
    if len(graph.inputs) > 1:
        with pytest.raises(netcap.NetcapError, match="one input"):
            netcap.analyze(dag.model, box="0:1")
        return
    low = random.normal(size=graph.input_units)
    high = low + 10 ** random.uniform(-2, 0.5) * (random.random(len(low)) < 0.7)
    result = netcap.lipschitz(dag.model, box=(low, high), max_boxes=20)
    function, steps = VectorFunction(graph), 1e-6 * np.diag(low < high)
    x = points_in(low, high - steps.sum(0), random, 30)
    jacobians = np.array([(function(each + steps) - function(each[None])).T / 1e-6 for each in x])
    bounds = np.array([bracket.upper.value for bracket in result.slopes.values()])
    assert (steepest(jacobians) <= bounds * (1 + 1e-5) + 1e-6).all()
    has_pool = any(node.role is Role.MAX_POOL for node in graph.nodes)
    assert has_pool == any("max-pool" in warning for warning in result.report.warnings)


@pytest.mark.parametrize("activation", ["Tanh", "Sigmoid", "Elu", "Softplus", "Mish", "HardSwish"])
def test_the_bracket_closes_for_smooth_networks(activation):
    model = chain(*random_layers(3, 2, 24, 24, 2), activation=activation)
    result = netcap.lipschitz(model, box="0:1", max_boxes=2000)
    assert_confirmed(model, result)
    assert all(bracket.ratio < 1.2 for bracket in result.slopes.values())


def test_a_kink_on_the_edge_of_a_box_is_not_hidden():
    """relu(x) - relu(-x) is x, though both units have the derivative 0 at 0."""
    model = chain([[1.0], [-1.0]], [[1.0, -1.0]])
    for box in ("0:1", "-1:0", "-1:1", "0:1e-300"):
        assert (uppers(model, box, 50) >= 1).all()


def test_a_slope_that_float64_rounds_away_is_bounded():
    """On the box the second unit is on, but in float64 its input comes out as -0.5."""
    model = chain(([[1.0], [0.0]], [1e17, 1e17]), ([[1.0, -1.0]], [-0.5]), [[3.0]], dtype=np.float64)
    assert (uppers(model, "1:2", 50) >= 3).all()


@pytest.mark.parametrize("activation", ["Relu", "Tanh", "Mish"])
@pytest.mark.parametrize(("scale", "box"), [(1e120, "-1:1"), (1e-120, "-1:1"), (1, "-1e308:1e308")])
def test_extreme_sizes_fall_back_on_the_bound_for_all_inputs(activation, scale, box):
    model = chain([[scale]], [[scale]], [[scale]], activation=activation, dtype=np.float64)
    on_box, everywhere = (netcap.lipschitz(model, **own).slopes["2"] for own in ({"box": box, "max_boxes": 9}, {}))
    assert everywhere.upper.log10 - 1 < on_box.upper.log10 <= everywhere.upper.log10
