"""Each form computes the same function in onnxruntime, and keeps its promise when the written file is analyzed."""

import math

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import netcap
from netcap import NetcapError
from tests.support.commands import FIXTURES
from tests.support.nets import EXPONENTS, Net, agree, chain, ints, random_layers, session, values_of

SEEDS = range(15)


def random_chain(seed, widths=None, bias=True):
    """With zero weights, so that some units are constant or lead nowhere."""
    random = np.random.default_rng(seed)
    layers = random_layers(seed, *widths or random.integers(2, 6, random.integers(3, 6)), bias=bias)
    for weights, _ in layers:
        weights *= (random.random(weights.shape) < 0.7) * 10 ** random.uniform(-1, 1, (len(weights), 1))
        weights[0, 0] = 1
    return chain(*layers)


def random_dense_dag(seed):
    net = Net(seed=seed)
    random, widths = net.random, {net.input("n", 3): 3}
    if seed % 3 == 0:
        widths[net.Flatten(net.input("n", 2, 2))] = 4
    for _ in range(5):
        sources = [list(widths)[-1], *random.choice(list(widths), random.integers(2))]
        width = int(random.integers(1, 5))
        x = net.Sum(*(net.dense(str(s), net.weights(width, widths[s]), net.weights(width)) for s in sources))
        widths[net.Relu(x) if random.random() < 0.7 else x] = width
    *earlier, last = widths
    extra = str(random.choice(earlier[2:]))
    endings = [[last], [last, extra], [net.Concat(last, extra, axis=1)], [net.Gather(last, ints(0, -1), axis=1)]]
    return net.model(*endings[seed % 4])


def rewritten(model, form, *exponents, batches=(1, 7), **options):
    result = netcap.rewrite(model, form, *exponents, **options)
    onnx.checker.check_model(result, full_check=True)
    assert result.graph.input == model.graph.input
    random = np.random.default_rng(1)
    for batch in batches:
        shapes = {v.name: [d.dim_value or batch for d in v.type.tensor_type.shape.dim] for v in model.graph.input}
        dtype = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
        feeds = {name: (3 * random.normal(size=shape)).astype(dtype) for name, shape in shapes.items()}
        for after, before in zip(session(result).run(None, feeds), session(model).run(None, feeds), strict=True):
            assert after.dtype == before.dtype
            assert agree(after, before, 1e-2 if dtype == np.float16 else 1e-4)
    return result


def matrices(model):
    return [numpy_helper.to_array(tensor) for tensor in model.graph.initializer if len(tensor.dims) == 2]


@pytest.mark.parametrize("seed", range(40))
def test_layered(seed):
    report = netcap.analyze(rewritten(random_dense_dag(seed), "layered"))
    assert report.network.layered
    assert {layer.kind for layer in report.layers if layer.level < report.network.depth} <= {"relu"}


@pytest.mark.parametrize("seed", range(40))
def test_unit_and_theorem_5(seed):
    p = [1, 2, 1.5, math.inf, 3][seed % 5]
    model = random_dense_dag(seed)
    report = netcap.analyze(rewritten(model, "unit", p), p)
    if seed % 4 in (0, 3):
        assert report.measures["gamma_with_bias"].value == pytest.approx(
            report.measures["phi_max_with_bias"].value, 1e-5
        )
        # A layer's largest norm is 1, and their sum is the number of units: so each is 1.
        for largest, summed in zip(
            report.layers[:-1], netcap.analyze(netcap.rewrite(model, "unit", p), p, 1).layers, strict=False
        ):
            assert (largest.norm_with_bias.value, summed.norm_with_bias.value) == pytest.approx((1, summed.units), 1e-5)


def least_mu(weights, p, q):
    """By a shrinking random search over the logarithms of the scales."""
    random, sizes = np.random.default_rng(0), [len(matrix) for matrix in weights[:-1]]

    def mu(logs):
        scales = [
            np.ones((len(logs), 1)),
            *np.split(np.exp(logs), np.cumsum(sizes)[:-1], axis=1),
            np.ones((len(logs), 1)),
        ]
        rows = [np.linalg.norm(w / scales[i][:, None], p, axis=2) * scales[i + 1] for i, w in enumerate(weights)]
        return np.linalg.norm(np.concatenate(rows, axis=1), q, axis=1)

    best = np.zeros(sum(sizes))
    for radius in np.geomspace(1, 1e-3, 150):
        trials = np.r_[[best], best + radius * random.normal(size=(200, len(best)))]
        best = trials[mu(trials).argmin()]
    return mu(best[None])[0]


@pytest.mark.parametrize(("p", "q"), [*EXPONENTS, (1, 1), (1, 8), (6, 1.5), (math.inf, math.inf)])
@pytest.mark.parametrize("seed", range(5))
def test_balanced(seed, p, q):
    result = rewritten(random_chain(seed), "balanced", p, q)
    report = netcap.analyze(result, p, q)
    values, depth = values_of(report), report.network.depth
    assert values["mu"] == pytest.approx(depth ** (1 / q) * values["gamma"] ** (1 / depth), rel=1e-5)
    assert values["mu"] <= 1.01 * least_mu(matrices(result), p, q)
    if q == math.inf:
        assert values["mu"] == pytest.approx(values["phi_max"] ** (1 / depth), rel=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_tree(seed):
    model = random_chain(seed)
    result = rewritten(model, "tree")
    assert all((np.count_nonzero(matrix, axis=0) == 1).all() for matrix in matrices(result)[1:])
    assert values_of(netcap.analyze(result, 2))["phi"] == pytest.approx(values_of(netcap.analyze(model, 2))["phi"])


def test_a_tree_keeps_phi_with_bias_and_grows_exponentially():
    model = chain(*random_layers(0, 1, 3, 3, 2, 1))
    before, after = netcap.analyze(model), netcap.analyze(rewritten(model, "tree"))
    assert after.measures["phi_with_bias"].value == pytest.approx(before.measures["phi_with_bias"].value)
    assert [layer.units for layer in after.layers] == [18, 6, 2, 1]
    with pytest.raises(NetcapError, match=r"the tree has .* the limit is"):
        netcap.rewrite(chain(*random_layers(0, *[10] * 400)), "tree")


@pytest.mark.parametrize("seed", SEEDS)
def test_normalized_and_xu_wang_theorem_1a(seed):
    (p, q), c = EXPONENTS[seed % 5], [None, 0.5, 3][seed % 3]
    report = netcap.analyze(rewritten(random_chain(seed), "normalized", p, q, c=c), p, q)
    assert [layer.norm_with_bias.value for layer in report.layers[:-1]] == pytest.approx(
        [c or 1] * (report.network.depth - 1), 1e-5
    )


def test_normalizing_a_chain_within_the_norm_c_does_not_raise_its_output_norm():
    model = chain(*random_layers(0, 3, 4, 4, 1))
    *hidden, output = (layer.norm_with_bias.value for layer in netcap.analyze(model, 2, 2).layers)
    assert (
        netcap.analyze(rewritten(model, "normalized", 2, 2, c=max(hidden)), 2, 2).layers[-1].norm_with_bias.value
        <= output
    )


@pytest.mark.parametrize("hidden_layers", [1, 2, 3, 7, 12])
@pytest.mark.parametrize("seed", range(5))
def test_deep_and_xu_wang_lemma_1(seed, hidden_layers):
    model = random_chain(seed, (3, 7, 1), bias=seed > 0)
    *hidden, output = netcap.analyze(rewritten(model, "deep", hidden_layers=hidden_layers)).layers
    assert len(hidden) == hidden_layers
    assert max(layer.units for layer in hidden) <= math.ceil(7 / hidden_layers) + 2 * 3 + 3
    assert max(layer.norm_with_bias.value for layer in hidden) <= 1 + 1e-6
    assert output.norm_with_bias.value <= 2 * netcap.analyze(model).measures["phi_with_bias"].value * (1 + 1e-6)


def side_by_side(first, second, hidden_factors, output_factors):
    layers = [np.r_[hidden_factors[0] * first[0], hidden_factors[1] * second[0]]]
    for u, v in zip(first[1:-1], second[1:-1], strict=True):
        zeros = np.zeros((len(u), v.shape[1])), np.zeros((len(v), u.shape[1]))
        layers.append(np.block([[hidden_factors[0] * u, zeros[0]], [zeros[1], hidden_factors[1] * v]]))
    return chain(*layers, np.c_[output_factors[0] * first[-1], output_factors[1] * second[-1]])


def with_gamma_1(seed, depth, p, q):
    result = netcap.rewrite(chain(*random_layers(seed, *[3] * depth, 1, bias=False)), "balanced", p, q)
    return [matrix / netcap.analyze(result, p, q).measures["gamma"].value ** (1 / depth) for matrix in matrices(result)]


@pytest.mark.parametrize(("p", "q", "depth"), [(2, 2, 2), (1, math.inf, 4), (3, 3, 3), (2, 8, 3)])
@pytest.mark.parametrize("alpha", [0.1, 0.5, 0.9])
def test_theorem_4_a_convex_combination_keeps_gamma(p, q, depth, alpha):
    first, second = (with_gamma_1(seed, depth, p, q) for seed in (0, 1))
    shares = np.array([alpha, 1 - alpha])
    combined = side_by_side(first, second, shares ** (1 / q), shares ** (1 - (depth - 1) / q))
    feeds = {"x": np.random.default_rng(0).normal(size=(9, 3)).astype(np.float32)}
    f, g, both = (session(model).run(None, feeds)[0] for model in (chain(*first), chain(*second), combined))
    assert agree(both, alpha * f + (1 - alpha) * g)
    report = netcap.analyze(combined, p, q)
    assert report.properties["convex"]
    assert report.measures["gamma"].value <= 1 + 1e-5


def test_the_printed_proof_of_theorem_4_lets_gamma_grow():
    printed = side_by_side(with_gamma_1(0, 2, 2, 2), with_gamma_1(1, 2, 2, 2), (1, 1), (0.9, 0.1))
    assert netcap.analyze(printed, 2, 2).measures["gamma"].value == pytest.approx(1.28, abs=0.001)


@pytest.mark.parametrize(("signed", "gamma"), [(False, 7), (True, 8)])
def test_theorem_6_is_an_equality_only_for_values_that_are_never_negative(signed, gamma):
    net = Net()
    x = net.input("n", 1)
    source = x if signed else net.Relu(x)
    model = net.model(net.Add(net.dense(net.Relu(net.dense(source, [[2]])), [[3]]), source))
    result = rewritten(rewritten(model, "layered"), "unit")
    assert (netcap.analyze(model).measures["phi"].value, netcap.analyze(result).measures["gamma"].value) == (7, gamma)


@pytest.mark.parametrize("seed", range(5))
def test_theorem_10_with_mu_squared(seed):
    model = random_chain(seed, (4, 6, 1))
    mu = netcap.analyze(rewritten(model, "balanced", 2, 2), 2, 2).measures["mu"].value
    assert mu**2 == pytest.approx(2 * netcap.analyze(model, 2, 2).measures["nu"].value, rel=0.01)


def test_constant_and_useless_units_go_but_inactive_ones_stay():
    model = chain(([[1, 1], [0, 0], [0, 0], [1, 2], [1e-3, 0]], [0, 2, -2, 1, -50]), ([[1, 5, 7, 0, 1]], [1]))
    report = netcap.analyze(rewritten(model, "tree"))
    assert [layer.units for layer in report.layers] == [2, 1]
    assert report.layers[1].norm_with_bias.value == 2 + 11
    with pytest.raises(NetcapError, match="no output depends on an input"):
        netcap.rewrite(chain(([[1], [0]], [0, 1]), [[0, 1]]), "unit")


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("batch", ["n", 1, 3])
def test_types_shapes_and_unused_inputs_are_kept(dtype, batch):
    net = Net(dtype=dtype)
    x = net.Relu(net.MatMul(net.input(batch, 2, 3), net.weights(3, 4)))
    net.input(5)
    rewritten(net.model(net.Transpose(net.MatMul(x, net.weights(4, 2)), perm=[1, 0, 2])), "balanced")


def test_from_a_checkpoint():
    feeds = np.random.default_rng(0).normal(size=(5, 2)).astype(np.float32)
    (after,) = session(netcap.rewrite(FIXTURES / "chain.safetensors", to="unit", arch="chain")).run(
        None, {"input": feeds}
    )
    assert agree(after, session(onnx.load(FIXTURES / "chain.onnx")).run(None, {"x": feeds})[0])


@pytest.mark.parametrize("weight", [1e30, 1e-30])
def test_scales_beyond_float32_are_refused(weight):
    with pytest.raises(NetcapError, match="range of float32"):
        netcap.rewrite(chain([[weight]], [[weight]]), "unit")


@pytest.mark.parametrize(
    ("model", "form", "options", "words"),
    [
        (FIXTURES / "cnn.onnx", "unit", {}, "dense networks"),
        (chain([[1]], [[1]], activation="Tanh"), "layered", {}, "tanh units"),
        (chain([[np.nan]], [[1]]), "unit", {}, "'w0' holds NaN"),
        (FIXTURES / "skips.onnx", "balanced", {}, "takes a chain"),
        (FIXTURES / "chain.onnx", "deep", {"hidden_layers": 2}, "depth 3 and 3 outputs"),
        (FIXTURES / "xor.onnx", "deep", {}, "--hidden-layers"),
        (FIXTURES / "xor.onnx", "deep", {"hidden_layers": 10**9}, "the limit is"),
        (FIXTURES / "xor.onnx", "normalized", {"c": 0}, "positive"),
        (FIXTURES / "xor.onnx", "unit", {"c": 2}, "only for the form normalized"),
        (FIXTURES / "xor.onnx", "balance", {}, "Did you mean 'balanced'"),
    ],
)
def test_a_network_that_a_form_does_not_take(model, form, options, words):
    with pytest.raises(NetcapError, match=words):
        netcap.rewrite(model, form, **options)
