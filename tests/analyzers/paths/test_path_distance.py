"""The distance in path space, against paths that brute force lists, and for other spellings of one network."""

import copy
import math
from itertools import permutations

import numpy as np
import pytest
from onnx import numpy_helper

import netcap
from netcap.analyzers.paths.distance import path_distance
from netcap.engine import products
from netcap.errors import Undefined
from netcap.loaders import load
from netcap.options import Options
from tests.support.brute_force import BruteForce
from tests.support.commands import saved
from tests.support.gated_dags import GatedDag
from tests.support.nets import Net, chain, ints, random_layers
from tests.support.random_dags import RandomDag, with_view
from tests.support.studies import small_cnn

A, B, C, D = np.float32(np.random.default_rng(0).normal(size=(4, 4, 4)))


def distance(model, first):
    return path_distance(load(model, Options()), load(first, Options())).value


def listed_products(model):
    model = copy.deepcopy(model)
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_value = 1
    listing = BruteForce(model)
    known = {unit: np.ones(1) for name in listing.inputs for unit in listing.layers[name]}

    def paths(unit):
        if unit not in known:
            known[unit] = np.concatenate([[unit.bias], *(weight * paths(source) for source, weight in unit.edges)])
        return known[unit]

    ends = dict.fromkeys(map(listing.base, listing.outputs))
    return np.concatenate([paths(entry) for name in ends for entry in listing.entries[name]])


def by_brute_force(model, first):
    own, other = listed_products(model), listed_products(first)
    return np.linalg.norm(own - other) / np.linalg.norm(other)


def retrained(model, seed):
    """With other weights, biases and scales, of which some change their sign."""
    random, result = np.random.default_rng(seed), copy.deepcopy(model)
    learning = {"Gemm", "MatMul", "Conv", "ConvTranspose", "Add", "Mul", "Div", "BatchNormalization"}
    # A variance stays positive.
    learned = {name for node in model.graph.node if node.op_type in learning for name in node.input[:4]}
    for tensor in result.graph.initializer:
        if tensor.name in learned:
            values = numpy_helper.to_array(tensor)
            factors = random.choice([-1, 1, 1, 1], values.shape) * random.uniform(0.5, 1.5, values.shape)
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(values * factors, values.dtype), tensor.name))
    return result


@pytest.mark.parametrize("seed", range(100))
def test_random_dags_against_enumerated_paths(seed):
    first = RandomDag(seed).model if seed % 5 else GatedDag(seed).model
    model = retrained(first, seed)
    assert distance(model, first) == pytest.approx(by_brute_force(model, first), rel=1e-4)


@pytest.mark.parametrize("seed", range(30))
def test_the_order_of_terms_and_a_view_change_nothing(seed):
    dag = RandomDag(seed, steps=10, branching=0.5)
    name = dag.pick([name for name in dag.shapes if any(name in node.input for node in dag.net.nodes)])
    other = with_view(dag.model, name, dag.shapes[name])
    for node in other.graph.node:
        if node.op_type in ("Add", "Sum"):
            node.input.reverse()
    assert distance(other, dag.model) == 0


@pytest.mark.parametrize("seed", range(15))
def test_rescaled_units_are_at_distance_0(seed):
    assert distance(GatedDag(seed, scales=np.random.default_rng(seed)).model, GatedDag(seed).model) == 0


def rescaled(layers, sizes):
    """`sizes` has a factor for each hidden unit."""
    factors = [np.ones(layers[0][0].shape[1]), *sizes, np.ones(len(layers[-1][0]))]
    steps = zip(layers, factors[:-1], factors[1:], strict=True)
    return [(w * above[:, None] / below, b if b is None else b * above) for (w, b), below, above in steps]


def test_units_of_any_size_change_nothing():
    first, moved = random_layers(0, 3, 5, 5, 5, 2), random_layers(1, 3, 5, 5, 5, 2)
    sizes = 10 ** np.random.default_rng(0).uniform(-150, 150, (2, 3, 5))
    far = [chain(*rescaled(*each), dtype=np.float64) for each in [(first, sizes[0]), (moved, sizes[1])]]
    assert distance(far[0], chain(*first, dtype=np.float64)) == 0
    assert distance(far[1], far[0]) == pytest.approx(by_brute_force(chain(*moved), chain(*first)), rel=1e-5)


@pytest.mark.parametrize(("factor", "dtype"), [(1e20, np.float32), (1e-20, np.float32), (1e200, np.float64)])
def test_where_phi_is_far_beyond_float64(factor, dtype):
    first = [(factor * w, None) for w, _ in random_layers(0, *[3] * 21)]
    random = np.random.default_rng(1)
    moved = [(w * random.normal(1, 0.1, w.shape), None) for w, _ in first]

    def inner(ours, theirs):
        pairs = zip(ours, theirs, strict=True)
        return np.linalg.multi_dot([(a / factor) * (b / factor) for (a, _), (b, _) in pairs][::-1]).sum()

    report = netcap.analyze(chain(*moved, dtype=dtype), init=chain(*first, dtype=dtype), measure="path_distance")
    expected = math.sqrt((inner(moved, moved) - 2 * inner(moved, first)) / inner(first, first) + 1)
    assert abs(report.measures["phi"].log10) > 380
    assert report.measures["path_distance"].value == pytest.approx(expected, rel=1e-5)
    copied = rescaled(first, random.uniform(0.1, 10, (19, 3)))
    assert distance(chain(*copied, dtype=dtype), chain(*first, dtype=dtype)) == 0


@pytest.mark.parametrize("p", [1, 2, "inf"])
def test_a_negated_last_layer_is_at_distance_2_at_any_p(p):
    *hidden, (weight, bias) = layers = random_layers(0, 3, 5, 2)
    report = netcap.analyze(chain(*hidden, (-weight, -bias)), p, init=chain(*layers), measure="path_distance")
    assert report.measures["path_distance"] == 2


def test_batch_norm_is_folded_first():
    first, model = small_cnn(0), small_cnn(1)
    assert distance(first.folded, first.unfolded) == distance(first.unfolded, first.folded) == 0
    expected = pytest.approx(by_brute_force(model.folded, first.folded), rel=1e-5)
    for own in (model.folded, model.unfolded):
        assert [distance(own, first.folded), distance(own, first.unfolded)] == [expected] * 2


def test_matrices_are_read_in_tiles_however_they_are_stored(monkeypatch):
    def stored(layers, transposed):
        net = Net()
        x = net.input("n", 6)
        for weight, _ in layers:
            x = net.Relu(net.MatMul(x, np.float32(weight.T)) if transposed else net.dense(x, np.float32(weight)))
        return net.model()

    first, moved = random_layers(0, 6, 5, 5), random_layers(1, 6, 5, 5)
    expected = by_brute_force(stored(moved, False), stored(first, False))
    monkeypatch.setattr(products, "_WORK_FOR_THREADS", 0)
    monkeypatch.setattr(products, "_LARGEST_TILE", 7)
    found = [distance(stored(moved, ours), stored(first, theirs)) for ours in (False, True) for theirs in (False, True)]
    assert found == pytest.approx([expected] * 4, rel=1e-5)


def branches(weights, names):
    net = Net()
    x = net.input("n", 4)
    total, *others = (net.Relu(net.dense(x, net.constant(*each))) for each in zip(weights, names, strict=True))
    for term in others:
        total = net.Add(total, term)
    net.dense(total, net.constant(D, "last"))
    return net.model()


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_parallel_branches_are_known_by_their_names_or_else_by_their_weights(order):
    first, moved, numbered = [A, B, C], [1.1 * A, B + 0.1, C], ["val_0", "val_1", "val_2"]
    expected = pytest.approx(by_brute_force(branches(moved, "abc"), branches(first, "abc")), rel=1e-5)
    shuffled = [first[i] for i in order]
    assert distance(branches(moved, "abc"), branches(shuffled, ["abc"[i] for i in order])) == expected
    assert distance(branches(moved, numbered), branches(shuffled, numbered)) == expected
    assert distance(branches(moved, "abc"), branches(shuffled, "def")) == expected
    assert distance(branches(first, "abc"), branches(shuffled, "abc")) == 0


def test_too_many_branches_without_names_are_refused():
    weights = [A, B, C, D, -A]
    assert distance(branches([2 * each for each in weights], "abcde"), branches(weights, "abcde")) == 1
    with pytest.raises(Undefined, match="keep their names"):
        distance(branches(weights, "abcde"), branches(weights, "fghij"))


def test_inputs_and_outputs_go_by_their_names():
    net = Net()
    model = net.model(net.dense(net.input("n", 4), A), net.dense(net.input("n", 4), B))
    for node, output, name in zip(model.graph.node, model.graph.output, ["mean", "spread"], strict=True):
        node.output[0] = output.name = name
    other = copy.deepcopy(model)
    other.graph.input.reverse()
    other.graph.output.reverse()
    assert distance(model, other) == 0


def test_a_lookup_is_known_by_the_column_that_it_reads():
    def lookups(*tables):
        net = Net()
        x = net.input("n", 2, dtype=np.int64)
        rows = [net.Gather(table, net.Gather(x, ints(column), axis=1)) for column, table in tables]
        net.Relu(net.Add(*rows))
        return net.model()

    assert distance(lookups((0, A), (1, B)), lookups((1, B), (0, A))) == 0
    swapped = math.sqrt(2) * np.linalg.norm(A - B) / np.linalg.norm([A, B])
    assert distance(lookups((0, A), (1, B)), lookups((0, B), (1, A))) == pytest.approx(swapped)


def image_model(build):
    net = Net()
    net.Relu(build(net, net.input("n", 1, 4, 4), A[None, None, :2, :2]))
    return net.model()


@pytest.mark.parametrize(
    "build",
    [
        lambda net, x, w: net.Conv(x, w, pads=[0, 0, 1, 1]),
        lambda net, x, w: net.Conv(net.Transpose(x, perm=[0, 1, 3, 2]), w, pads=[1, 1, 0, 0]),
        lambda net, x, w: net.Add(x, net.Conv(x, w, pads=[1, 1, 0, 0])),
        lambda net, x, w: net.Add(*(net.Conv(x, w / 2, pads=[1, 1, 0, 0]) for _ in range(2))),
        lambda net, x, w: net.Tanh(net.Conv(x, w, pads=[1, 1, 0, 0])),
    ],
    ids=["padding", "transposed", "skip", "parallel edges", "another layer"],
)
def test_other_wiring_is_refused(build):
    with pytest.raises(Undefined, match="layers or wiring"):
        distance(image_model(build), image_model(lambda net, x, w: net.Conv(x, w, pads=[1, 1, 0, 0])))


def test_it_is_null_from_a_model_without_paths_and_1_to_one():
    dead, alive = chain(A, 0 * B), chain(A, B)
    report = netcap.analyze(alive, init=dead, measure="path_distance")
    assert report.measures["path_distance"] is None
    assert "is 0" in report.undefined["path_distance"]
    assert distance(dead, alive) == 1


def test_a_weight_that_is_not_finite_is_named():
    with pytest.raises(netcap.NetcapError, match="'w1' holds NaN"):
        distance(chain(A, B), chain(A, B * np.nan))


def test_a_budget_can_limit_it(tmp_path):
    first = saved(tmp_path, chain(A, B))
    limit = {"init": first, "max": {"path_distance": 0.3}}
    assert [each.passed for each in netcap.check([chain(4 * A, B / 4), chain(A, -B)], **limit)] == [True, False]
