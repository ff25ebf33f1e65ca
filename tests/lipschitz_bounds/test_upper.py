"""The measure lipschitz_2, against onnxruntime's matrices, all linear regions of tiny networks, and closed forms."""

import math

import numpy as np
import pytest

import netcap
from netcap.graph.nodes import Node
from netcap.graph.primitives import Input, MaxPool, Role
from netcap.graph.windows import Taps
from netcap.lipschitz_bounds.upper import edges, frequencies, matrices, multipliers, operators
from netcap.lipschitz_bounds.upper.dense_chain import ChainLayer, links_of
from tests.support.nets import Net, chain, ints, random_layers, session
from tests.support.random_dags import RandomDag


def measured(model):
    return netcap.analyze(model, measure="lipschitz_2").measures["lipschitz_2"]


def upper(model):
    return measured(model).value


@pytest.fixture
def never_unrolled(monkeypatch):
    """Small layers take the way of large ones."""
    monkeypatch.setattr(edges, "WIDEST", 0)


@pytest.fixture(params=["unrolled", "by primitives"])
def both_ways(request):
    if request.param == "by primitives":
        request.getfixturevalue("never_unrolled")


def largest_jacobian(model, points=1, step=1.0):
    """From onnxruntime's differences along each input. For an affine network, it is the constant."""
    runtime, random = session(model), np.random.default_rng(0)
    shapes = {each.name: [size if isinstance(size, int) else 1 for size in each.shape] for each in runtime.get_inputs()}
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])

    def outputs(x):
        parts = zip(shapes.items(), np.split(x.astype(np.float32), ends[:-1]), strict=True)
        results = runtime.run(None, {name: part.reshape(shape) for (name, shape), part in parts})
        return np.concatenate([each.ravel() for each in results]).astype(np.float64)

    def steepest(x):
        jacobian = np.array([outputs(x + step * unit) - outputs(x) for unit in np.eye(len(x))])
        # Columns from both sides of a kink are no Jacobian, so the slope is taken along its direction.
        direction = np.linalg.svd(jacobian, full_matrices=False)[0][:, 0]
        return np.linalg.norm(outputs(x + step * direction) - outputs(x)) / step

    return max(steepest(random.normal(size=ends[-1])) for _ in range(points))


@pytest.mark.parametrize("seed", range(24))
def test_no_slope_of_a_random_dag_is_above_it(seed, both_ways):
    dag = RandomDag(seed, steps=3 + seed % 6)
    assert largest_jacobian(dag.model, points=4, step=0.05) <= upper(dag.model) * (1 + 1e-3) + 1e-4


def regions(layers, slope, polygon, matrix, shift):
    """The Jacobian of each linear region of a network with two inputs, found by cutting polygons."""
    (weight, bias), *rest = layers
    matrix, shift = weight @ matrix, weight @ shift + bias
    if not rest:
        yield matrix
        return
    pieces = [polygon]
    for row, offset in zip(matrix, shift, strict=True):
        halves = [cut(piece, side * (piece @ row + offset)) for piece in pieces for side in (1, -1)]
        pieces = [half for half in halves if len(half) > 2]
    for piece in pieces:
        gains = np.where(matrix @ piece.mean(axis=0) + shift > 0, 1.0, slope)
        yield from regions(rest, slope, piece, gains[:, None] * matrix, gains * shift)


def cut(polygon, heights):
    corners = []
    for a, b, at_a, at_b in zip(polygon, np.roll(polygon, -1, 0), heights, np.roll(heights, -1), strict=True):
        corners += [a] if at_a > 0 else []
        corners += [a + (b - a) * at_a / (at_a - at_b)] if (at_a > 0) != (at_b > 0) else []
    return np.array(corners)


@pytest.mark.parametrize("seed", range(24))
def test_it_is_at_least_the_constant_of_all_patterns_that_occur(seed):
    slope = [0.0, 0.0, 0.25, -1.0, -0.5, 2.0][seed % 6]
    layers = random_layers(seed, 2, *[[3], [1], [4, 3], [2, 3, 2]][seed // 6], 1 + seed % 2)
    plane = 1e6 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    exact = max(np.linalg.norm(each, 2) for each in regions(layers, slope, plane, np.eye(2), np.zeros(2)))
    product = math.prod(np.linalg.norm(weight, 2) for weight, _ in layers) * max(1, slope) ** (len(layers) - 1)
    bound = upper(chain(*layers, activation="LeakyRelu", alpha=slope, dtype=np.float64))
    assert exact <= bound <= product * (1 + 1e-9)


def convolution(seed, sizes):
    net = Net(seed=seed)
    random, rank = net.random, len(sizes)
    groups, kernel = int(random.integers(1, 3)), random.integers(1, 4, rank).tolist()
    window = {
        "strides": random.integers(1, 4, rank).tolist(),
        "dilations": random.integers(1, 3, rank).tolist(),
        "pads": [int(random.integers(size)) for size in kernel * 2],
        "group": groups,
    }
    x = net.Mul(net.input(1, 2, *sizes), net.weights(2, *[1] * rank))
    if seed % 2:
        x = net.ConvTranspose(x, net.weights(2, 4 // groups, *kernel), **window)
    else:
        x = net.Conv(x, net.weights(4, 2 // groups, *kernel), **window)
    net.BatchNormalization(x, *net.weights(3, 4), np.abs(net.weights(4)) + 0.1)
    return net.model()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("sizes", "slack"), [((5,), 2), ((150,), 1.01), ((14, 15), 1.25), ((5, 5, 6), 2.5)])
def test_frequencies_bound_a_convolution_with_its_scales(seed, sizes, slack, never_unrolled):
    model = convolution(seed, sizes)
    assert 1 - 1e-5 <= upper(model) / largest_jacobian(model) <= slack


def test_a_peak_between_the_frequencies_that_are_tried_is_covered(never_unrolled, monkeypatch):
    monkeypatch.setattr(frequencies, "_FREQUENCIES_PER_STEP", 3)
    net = Net()
    net.Conv(net.input(1, 1, 200), [[[1.0, 0.0, 0.3, 0.0, -1.0, 0.01]]])
    assert 1 <= upper(net.model()) / largest_jacobian(net.model()) <= 1.16


AFFINE = {
    "copies": lambda net, x: net.Concat(*[net.Mul(x, 3.0)] * 2, axis=1),
    "parts side by side": lambda net, x: net.Concat(net.Mul(x, 3.0), net.Conv(x, [[[[4.0]], [[0.0]]]]), axis=1),
    "a broadcast": lambda net, x: net.Expand(net.ReduceSum(x, ints(3)), ints(1, 2, 6, 5)),
    "a part of a layer": lambda net, x: net.Slice(net.Conv(x, net.weights(3, 2, 1, 1)), ints(1), ints(2), ints(1)),
    "reflection": lambda net, x: net.Mul(net.Pad(x, ints(0, 0, 1, 1, 0, 0, 1, 1), mode="reflect"), 2.0),
    "an average pool": lambda net, x: net.AveragePool(x, kernel_shape=[3, 2], pads=[1, 0, 1, 1], strides=[2, 1]),
    "a scaled mean": lambda net, x: net.Mul(net.GlobalAveragePool(net.Mul(x, [[[1.0]], [[5.0]]])), [[[7.0]], [[1.0]]]),
    "a resize": lambda net, x: net.Resize(x, "", [1, 1, 2, 1.5], mode="cubic"),
    "scales around a matrix": lambda net, x: net.Mul(net.MatMul(net.Mul(x, net.weights(6)), net.weights(6, 3)), 0.1),
}


@pytest.mark.parametrize("make", AFFINE.values(), ids=AFFINE)
def test_it_is_exact_for_one_affine_layer(make, both_ways):
    net = Net()
    make(net, net.input(1, 2, 6, 6))
    assert upper(net.model()) == pytest.approx(largest_jacobian(net.model()), rel=1e-5)


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_copies_before_a_convolution_count(mode, both_ways):
    net = Net()
    net.Conv(net.Pad(net.input(1, 1, 5, 5), ints(0, 0, 2, 2, 0, 0, 2, 2), mode=mode), np.ones((1, 1, 2, 2), np.float32))
    assert 1 - 1e-5 <= upper(net.model()) / largest_jacobian(net.model()) <= 2


def test_long_axes_and_wide_matrices_stay_bounded(never_unrolled, monkeypatch):
    monkeypatch.setattr(operators, "_MOST_STENCIL_ENTRIES", 0)
    monkeypatch.setattr(matrices, "_WIDEST_GRAM", 2)
    for make in AFFINE.values():
        net = Net()
        make(net, net.input(1, 2, 6, 6))
        assert 1 - 1e-5 <= upper(net.model()) / largest_jacobian(net.model()) <= 2


CLOSED_FORMS = {
    "two copies": (lambda net, h: [net.Concat(h, h, axis=1)], math.sqrt(2)),
    "two outputs": (lambda net, h: [net.Mul(h, 3.0), net.Mul(h, 4.0)], 5),
    "views of one output": (lambda net, h: [h, net.Flatten(h)], math.sqrt(2)),
    "the halves of a layer": (lambda net, h: list(net.Split(h, axis=2, num_outputs=2, outputs=2)), 1),
    "a skip": (lambda net, h: [net.Add(h, net.Relu(net.Mul(h, 2.0)))], 3),
    "windows apart": (lambda net, h: [net.MaxPool(h, kernel_shape=[2, 2], strides=[2, 2])], 1),
    "windows that overlap": (lambda net, h: [net.MaxPool(h, kernel_shape=[3, 3], strides=[2, 2])], 2),
    "a pool of copies": (lambda net, h: [net.GlobalMaxPool(net.Concat(h, h, h, axis=1))], math.sqrt(3)),
    "a steep unit": (lambda net, h: [net.LeakyRelu(net.Neg(h), alpha=-3.0)], 3),
    "no slope at all": (lambda net, h: [net.Mul(h, 0.0)], 0),
}


@pytest.mark.parametrize(("make", "constant"), CLOSED_FORMS.values(), ids=CLOSED_FORMS)
def test_it_is_never_below_a_constant_that_it_meets(make, constant, both_ways):
    net = Net()
    model = net.model(*make(net, net.Relu(net.input(1, 1, 6, 6))))
    assert constant <= upper(model) <= constant * (1 + 1e-8)


def test_linear_layers_multiply_as_matrices():
    net = Net()
    net.dense(net.dense(net.input(1, 2), [[100.0, 0.0], [0.0, 1.0]]), [[0.01, 0.0], [0.0, 2.0]])
    assert 2 <= upper(net.model()) <= 2 + 1e-6


def test_units_on_no_path_are_dropped():
    assert 6 <= upper(chain([[2.0], [0.0], [1e30]], [[3.0, 1e30, 0.0]])) <= 6 * 1.001
    assert upper(chain([[1.0], [0.0]], [[0.0, 1.0]])) == 0


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_it_goes_beyond_the_range_of_float64(size):
    layers = [weight for weight, _ in random_layers(0, 3, 5, 5, 2)]
    plain, far = (measured(chain(*(each * factor for each in layers), dtype=np.float64)) for factor in (1, size))
    assert far.log10 == pytest.approx(plain.log10 + 3 * math.log10(size), abs=1e-8)
    net = Net(dtype=np.float64)
    net.Mul(net.dense(net.Mul(net.input(1, 1), size), [[size]]), size)
    assert measured(net.model()).log10 == pytest.approx(3 * math.log10(size), abs=1e-8)


def test_rounding_where_paths_cancel_is_covered():
    net = Net()
    x = net.input(1, 1)
    net.dense(net.Relu(net.Sum(net.Mul(x, 1e20), x, net.Mul(x, -1e20))), [[1.0]])
    assert upper(net.model()) >= 1


def test_rescaling_units_does_not_move_it():
    (first, _), (second, _), (third, _) = random_layers(1, 4, 12, 12, 3)
    scales = 10 ** np.random.default_rng(0).uniform(-30, 30, 12)
    twin = chain(first * scales[:, None], second / scales, third, dtype=np.float64)
    assert upper(twin) == pytest.approx(upper(chain(first, second, third, dtype=np.float64)), rel=1e-9)


def test_the_multipliers_reach_the_best_that_a_grid_finds():
    (first, _), (second, _) = random_layers(3, 2, 2, 1)
    grid = np.geomspace(1e-3, 1e2, 500)
    diagonals = np.stack(np.meshgrid(grid, grid), axis=-1).reshape(-1, 2, 1) * np.eye(2)
    m = diagonals - diagonals @ first @ first.T @ diagonals / 4
    best = np.sqrt(second @ np.linalg.inv(m[np.linalg.eigvalsh(m)[:, 0] > 0]) @ second.T).min()
    assert upper(chain(first, second, dtype=np.float64)) == pytest.approx(best, rel=3e-3)


def test_the_descent_follows_the_gradient():
    layers = [
        ChainLayer(edges.Unrolled(weight, np.abs(weight)), np.full(len(weight), least), np.ones(len(weight)))
        for (weight, _), least in zip(random_layers(2, 3, 4, 4, 3, 1), [0.0, 1.0, -0.3, 1.0], strict=True)
    ]
    links, random = links_of(layers), np.random.default_rng(0)
    settings, moves = ([random.normal(size=len(link.weights) + 1) for link in links] for _ in range(2))
    ahead, behind = (
        multipliers._MultiplierBound(
            links, [own + step * move for own, move in zip(settings, moves, strict=True)]
        ).bound
        for step in (1e-6, -1e-6)
    )
    gradients = multipliers._MultiplierBound(links, settings).gradients()
    assert sum(map(np.dot, gradients, moves)) == pytest.approx((ahead - behind) / 1e-6, rel=1e-5)


def test_what_has_no_rule_is_an_error():
    source = Node("x", Input(), Role.INPUT, (), (2,))
    pool = Node("y", MaxPool({0: Taps(np.array([[0, 1]]))}), Role.MIX, (source,), (1,))
    with pytest.raises(TypeError, match="no rule"):
        list(operators.contributions(edges.Edges(source, [pool]), np.zeros(1), lambda share: None))
    with pytest.raises(TypeError, match="slides"):
        frequencies.convolution_norm(np.ones((1, 1, 1, 1)), [Taps(np.array([[0], [1], [1]]))], (2,), print)
