"""The measures from the weights, against their formulas on matrices that are folded by hand."""

import math

import numpy as np
import pytest
from onnx import numpy_helper

import netcap
from netcap.analyzers.matrices.spectral import largest_singular_value
from tests.support.checkpoints import arch_file
from tests.support.nets import Net, chain, ints, random_layers, session
from tests.support.studies import assert_measures, by_formula, has_note, measured, small_cnn


def test_a_chain_with_and_without_init():
    layers, initial = random_layers(0, 5, 7, 4, 3), random_layers(1, 5, 7, 4, 3)
    matrices, initial_matrices = [w for w, _ in layers], [w for w, _ in initial]
    assert has_note(assert_measures(chain(*layers), matrices), "no --init")
    report = assert_measures(chain(*layers), matrices, initial_matrices, init=chain(*initial))
    assert not has_note(report, "no --init")
    assert not has_note(report, "kernel once")
    assert report.measures["frobenius_product"].value == pytest.approx(
        netcap.analyze(chain(*layers), 2, 2).measures["gamma"].value
    )


def test_only_what_is_asked_for_is_reported():
    model = chain(*random_layers(0, 3, 4, 2))
    usual = netcap.analyze(model)
    assert netcap.analyze(model, init=model).measures.keys() - usual.measures.keys() == {"distance"}
    assert netcap.analyze(model, measure="stable_rank").measures.keys() - usual.measures.keys() == {"stable_rank"}
    with pytest.raises(netcap.NetcapError, match="spectral_distance needs --init"):
        netcap.analyze(model, measure="spectral_distance")


def test_folded_and_unfolded_batch_norm_and_both_formats_agree(tmp_path):
    trained, initial = small_cnn(0), small_cnn(1)
    arch = arch_file(tmp_path, *trained.steps, input_shape=[1, 2, 6, 6])
    reports = [
        assert_measures(model, trained.matrices, initial.matrices, init=init, arch=arch)
        for model in (trained.folded, trained.unfolded, trained.state)
        for init in (initial.folded, initial.unfolded, initial.state)
    ]
    assert all(has_note(report, "count a convolution's kernel once") for report in reports)
    passes = [report.measures["squared_pass"].value for report in reports]
    assert passes == pytest.approx([passes[0]] * 9, rel=1e-5)


def test_scales_fold_through_views_and_biases():
    net = Net()
    weight, by_channel = net.weights(4, 2, 3, 3), net.weights(4)
    y = net.Conv(net.Mul(net.input("n", 2, 5, 5), net.weights(2, 1, 1)), weight, net.weights(4))
    y = net.Mul(net.Add(net.Transpose(y, perm=[0, 2, 3, 1]), net.weights(3, 3, 4)), by_channel)
    # Spelled out for each position, but still one number for each channel.
    net.Neg(net.Div(net.Flatten(y), np.tile(np.float32([1, 2, 4, 8]), 9)))
    assert_measures(net.model(), [weight * (by_channel / [1, 2, 4, 8]).reshape(4, 1, 1, 1)])


@pytest.mark.parametrize("between", ["a second consumer", "an output", "an activation", "a pool", "positions"])
def test_a_scale_that_does_not_alone_consume_the_channels_is_left_out(between):
    net = Net()
    weight, scale = net.weights(3, 2, 2), net.weights(3, 1)
    y = net.Conv(net.input("n", 2, 5), weight)
    outputs = {
        "a second consumer": lambda: [net.Add(net.Mul(y, scale), net.Relu(net.Identity(y)))],
        "an output": lambda: [net.Mul(y, scale), y],
        "an activation": lambda: [net.Mul(net.Relu(y), scale)],
        "a pool": lambda: [net.Mul(net.GlobalAveragePool(y), scale)],
        "positions": lambda: [net.Mul(y, net.weights(4))],
    }[between]()
    report = assert_measures(net.model(*outputs), [weight])
    assert has_note(report, "differs between positions") == (between == "positions")


def grouped(net):
    weight = net.weights(6, 2, 3)
    return net.Conv(net.input("n", 4, 5), weight, group=2), weight, (6, 1)


def transposed_in_groups(net):
    weight = net.weights(4, 3, 2)
    rows = [weight[2 * group : 2 * group + 2, output] for group in range(2) for output in range(3)]
    return net.ConvTranspose(net.input("n", 4, 5), weight, group=2, strides=[2]), np.array(rows), (6, 1)


def on_the_right(net):
    weight = net.weights(4, 6)
    return net.MatMul(net.input("n", 6, 4), weight), weight.T, (6,)


def on_the_left(net):
    weight = net.weights(6, 4)
    return net.MatMul(weight, net.input("n", 4, 6)), weight, (6, 1)


def stacked(net):
    weight = net.weights(2, 4, 3)
    return net.MatMul(net.input("n", 2, 5, 4), weight), np.vstack([weight[0].T, weight[1].T]), (2, 1, 3)


def with_alpha(net):
    weight = net.weights(4, 6)
    return net.Gemm(net.input("n", 4), weight, net.weights(6), alpha=0.25, beta=3.0), 0.25 * weight.T, (6,)


def transposed_constant(net):
    weight = net.weights(6, 4)
    return net.MatMul(net.input("n", 4), net.Transpose(weight)), weight, (6,)


@pytest.mark.parametrize(
    "product", [grouped, transposed_in_groups, on_the_right, on_the_left, stacked, with_alpha, transposed_constant]
)
def test_every_product_has_a_row_for_each_output(product):
    def scaled(seed):
        net = Net(seed=seed)
        y, rows, shape = product(net)
        scale = net.weights(*shape)
        net.Mul(y, scale)
        return net.model(), rows.reshape(6, -1) * scale.reshape(6, 1)

    (model, matrix), (init, initial) = scaled(0), scaled(1)
    assert_measures(model, [matrix], [initial], init=init)


def test_a_tied_weight_counts_for_each_use():
    net = Net()
    weight = net.weights(4, 4)
    name = net.constant(weight, "tied")
    net.MatMul(net.Relu(net.dense(net.input("n", 4), name)), name)
    report = assert_measures(net.model(), [weight, weight.T], [weight, weight.T], init=net.model())
    assert has_note(report, "one matrix for each: 'tied'")


def test_a_matrix_of_zeros_adds_nothing_to_a_sum_of_ratios():
    values = measured(chain(np.diag([3.0, 4.0]), np.zeros((2, 2))), init=chain(np.eye(2), np.eye(2)))
    assert values["stable_rank"] == pytest.approx(25 / 16)
    assert values["spectral_distance"] == pytest.approx(math.sqrt(10))
    assert values["spectral_product"] == values["neyshabur_2018"] == values["bartlett_2017"] == 0


def test_a_network_without_matrices_has_no_products():
    net = Net()
    net.Relu(net.input("n", 3))
    report = netcap.analyze(net.model(), measure="all")
    assert report.measures["parameters"] == report.measures["frobenius"] == 0
    assert report.measures["spectral_product"] is None
    assert has_note(report, "bartlett_2017 is null: the network has no matrix")


@pytest.mark.parametrize("power", [-290, 290])
def test_values_beyond_the_range_of_float64(power):
    def model(matrix):
        net = Net(dtype=np.float64)
        y = net.dense(net.input("n", 4), matrix * 10.0**power)
        net.Mul(net.Mul(y, [10.0**power]), [10.0**power])
        return net.model()

    matrix, initial = np.random.default_rng(0).normal(size=(2, 3, 4))
    report = netcap.analyze(model(matrix), measure="all", init=model(initial))
    for key, value in by_formula([matrix], [initial]).items():
        shift = 0 if key in ("parameters", "stable_rank") else 3 * power
        assert report.measures[key].log10 == pytest.approx(math.log10(value) + shift, abs=1e-9), key


@pytest.mark.parametrize("columns_first", [False, True])
def test_a_matrix_of_many_tiles_in_either_layout(columns_first):
    random = np.random.default_rng(0)
    # The tiles differ in size, and the last are all zeros.
    matrix = np.float32(random.normal(size=(900, 700)) * np.geomspace(1e-3, 1, 900)[:, None])
    matrix[740:] = 0
    initial = np.float32(matrix + 1e-4 * random.normal(size=matrix.shape))
    net = Net()
    net.MatMul(net.input("n", 700), initial.T.copy())
    models = [(chain(matrix), matrix), (net.model(), initial)]
    (model, own), (init, other) = models[::-1] if columns_first else models
    assert_measures(model, [own], [other], init=init)


@pytest.mark.parametrize(
    "spectrum",
    [
        np.ones(300),
        np.r_[1 + 3e-5, np.ones(299)],
        np.r_[1, 1 - 3e-5, np.linspace(0.9, 0, 298)],
        np.linspace(1, 0.99, 300),
        np.sin(np.linspace(0, np.pi / 2, 300)),
        np.r_[1, np.zeros(299)],
        np.zeros(300),
    ],
    ids=["flat", "one above a flat", "two close", "all close", "dense at the top", "rank one", "zeros"],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_close_singular_values(spectrum, dtype):
    random = np.random.default_rng(1)
    left, right = (np.linalg.qr(random.normal(size=(size, 300)))[0] for size in (300, 400))
    matrix = ((left * spectrum) @ right.T).astype(dtype)
    for each in (matrix, matrix.T.copy()):
        assert largest_singular_value(each) == pytest.approx(spectrum.max(), rel=2e-6)


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool", "Resize"])
def test_the_squared_pass_is_a_run_of_squared_parameters_on_ones(pool):
    net = Net()
    y = net.Relu(net.Conv(net.input(1, 2, 6, 6), net.weights(3, 2, 3, 3), net.weights(3), pads=[1] * 4))
    if pool == "Resize":
        y = net.Resize(y, "", "", ints(1, 3, 9, 9), mode="linear")
    else:
        y = net.add(pool, y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = net.Relu(net.Conv(y, net.weights(4, 3, 2, 2), net.weights(4)))
    y = net.Add(y, net.Conv(y, net.weights(4, 4, 1, 1)))
    net.dense(net.Flatten(net.GlobalAveragePool(y)), net.weights(5, 4), net.weights(5))
    model, squared = net.model(), net.model()
    for tensor in squared.graph.initializer:
        if (values := numpy_helper.to_array(tensor)).dtype == np.float32:
            tensor.CopyFrom(numpy_helper.from_array(values**2, tensor.name))
    (outputs,) = session(squared).run(None, {"x": np.ones((1, 2, 6, 6), np.float32)})
    assert measured(model)["squared_pass"] == pytest.approx(math.sqrt(outputs.sum()), rel=1e-5)


def test_in_the_squared_pass_a_bias_passes_an_average_whole():
    net = Net()
    net.GlobalAveragePool(net.Add(net.input("n", 1, 4), [3.0]))
    assert measured(net.model())["squared_pass"] == pytest.approx(math.sqrt(1 + 3**2))


@pytest.mark.parametrize(("scale", "warns"), [([100.0, 1.0], True), ([-1.0, 1.0], False)])
def test_a_scale_that_no_matrix_includes_gets_a_warning(scale, warns):
    net = Net()
    scaled = net.Mul(net.Relu(net.dense(net.input("n", 2), np.eye(2, dtype=np.float32))), scale)
    net.dense(scaled, np.eye(2, dtype=np.float32))
    report = netcap.analyze(net.model(), measure="spectral_product")
    assert (report.measures["spectral_product"], any(scaled in text for text in report.warnings)) == (1, warns)
    assert not netcap.analyze(net.model()).warnings
