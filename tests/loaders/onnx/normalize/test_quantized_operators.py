"""Fused and quantized operators, one at a time."""

import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as node_cases

import netcap
from netcap import NetcapError
from netcap.graph.walk import run
from netcap.loaders.onnx.operators.table import OPERATORS
from tests.fuzz.deployed import STEP, WRITERS, differences, random_model
from tests.support.commands import saved
from tests.support.deployed import DeployedNet, both_runs, listing_of
from tests.support.nets import graph_of, ints, values_of

SEEDS = range(30)


@pytest.mark.parametrize("write", WRITERS)
def test_an_operator_computes_what_onnxruntime_does(write):
    found = [differences(random_model(write, seed), seed) for seed in SEEDS]
    assert max(each.max() for each in found) < 1.01 * STEP
    # Only a value on the border between two levels may differ at all.
    assert np.mean([(each > 1e-4).mean() for each in found]) < 0.005


def test_a_quantized_average_divides_an_overhanging_window_by_the_whole_kernel():
    net = DeployedNet()
    grid, pool = net.grid(0.1, 128), {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    x = net.QuantizeLinear(net.input(1, 1, 3), *grid)
    net.DequantizeLinear(net.microsoft("QLinearAveragePool", x, *grid, *grid, **pool), *grid)
    assert values_of(netcap.analyze(net.model()))["phi"] == pytest.approx(1.5)


def test_every_composite_operator_is_tried():
    tried = {node.op_type for write in WRITERS for seed in SEEDS for node in random_model(write, seed).graph.node}
    # A softmax is only ever cut off, the next is FusedMatMul's old name, and sequences have tests of their own.
    assert {name.rpartition(".")[2] for name, record in OPERATORS.items() if record.spell} - tried == {
        "QLinearSoftmax",
        "TransposeMatMul",
        "SequenceAt",
    }


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def ending_in_floats(case):
    """The case with constants for all inputs but the first and with floats as its result, and what to expect of it."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph, node = model.graph, model.graph.node[0]
    inputs, outputs = ([as_array(value) for value in values] for values in case.data_sets[0])
    given = {declared.name: values for declared, values in zip(graph.input, inputs, strict=True)}
    graph.initializer.extend(numpy_helper.from_array(given[name], name) for name in list(given)[1:])
    expected, y = outputs[0].astype(np.float64), node.output[0]
    if node.op_type == "DynamicQuantizeLinear":
        graph.node.append(helper.make_node("DequantizeLinear", node.output, ["real"]))
        expected, y = (expected - outputs[2]) * outputs[1], "real"
    elif node.op_type != "DequantizeLinear":
        grid = node.input[1:] if node.op_type == "QuantizeLinear" else node.input[6:8]
        layout = {each.name: each.i for each in node.attribute if each.name in ("axis", "block_size")}
        graph.node.append(helper.make_node("DequantizeLinear", [y, *grid], ["real"], **layout))
        scale, zero_point = (*(spread(given[name], expected.shape, **layout) for name in grid), 0)[:2]
        expected, y = (expected - zero_point) * scale, "real"
    graph.node.append(helper.make_node("Neg", [y], ["negated"]))
    del graph.output[:]
    graph.output.add().name = "negated"
    return model, inputs[0], -expected


def spread(values, shape, axis=1, block_size=0):
    values = values.astype(np.float64)
    if block_size:
        return np.repeat(values, block_size, axis)
    return values.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape))) if values.size > 1 else values.reshape(())


def test_onnxs_own_cases_agree_or_are_refused():
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in node_cases.collect_testcases(None) if len(case.model.graph.node) == 1]
    names = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"}
    agreeing = set()
    for case in (case for case in cases if case.model.graph.node[0].op_type in names):
        # In onnx 1.19 these expect a result to wrap around, where onnxruntime and later versions saturate.
        if onnx.__version__.startswith("1.19.") and "qlinearmatmul" in case.name and "_int8" in case.name:
            continue
        model, x, expected = ending_in_floats(case)
        try:
            graph = graph_of(model)
        except NetcapError:
            continue
        if graph.inputs[0].size < x.size and "Dynamic" in model.graph.node[0].op_type:
            # The case rounds all its rows at once, and netcap each example alone.
            continue
        values = run(graph, [x.astype(np.float64)])[0].reshape(expected.shape)
        assert values == pytest.approx(expected, rel=2e-3, abs=1e-6), case.name
        agreeing.add(model.graph.node[0].op_type)
    assert agreeing == names


def kinds(net):
    return [layer["kind"] for layer in netcap.analyze(net.model()).to_dict()["layers"]]


def product(net, x):
    return net.MatMul(x, net.weights(4, 4))


def from_zero(net, x):
    return net.rounded(x, 0.1, 0)


RULE = {
    "after weights": (lambda net, x: from_zero(net, product(net, x)), ["relu"]),
    "in int8": (lambda net, x: net.rounded(product(net, x), 0.1, -128, np.int8), ["relu"]),
    "in int4": (lambda net, x: net.rounded(product(net, x), 0.1, -8, ml_dtypes.int4), ["relu"]),
    "zero is not the least int8": (lambda net, x: net.rounded(product(net, x), 0.1, 0, np.int8), ["linear"]),
    "twice": (lambda net, x: from_zero(net, from_zero(net, product(net, x))), ["relu"]),
    "before a Relu": (lambda net, x: net.Relu(net.Flatten(from_zero(net, product(net, x)))), ["relu"]),
    "before a Clip": (lambda net, x: net.Clip(from_zero(net, product(net, x)), 0.0, 6.0), ["clip"]),
    "before a Tanh": (lambda net, x: net.Tanh(from_zero(net, product(net, x))), ["relu", "tanh"]),
    "after a Sigmoid": (lambda net, x: from_zero(net, net.Sigmoid(product(net, x))), ["sigmoid"]),
    "after a Tanh": (lambda net, x: from_zero(net, net.Tanh(product(net, x))), ["tanh", "relu"]),
    "an input": (from_zero, []),
    "a negated input": (lambda net, x: from_zero(net, net.Neg(x)), ["relu"]),
    "a signed input": (lambda net, x: from_zero(net, net.rounded(x, 0.1, 128)), ["relu"]),
    "a signed multiple": (lambda net, x: from_zero(net, net.rounded(net.Mul(x, 2.0), 0.1, 128)), ["relu"]),
    "a sum": (lambda net, x: from_zero(net, net.Add(x, net.Relu(x))), ["relu", "linear"]),
    "a difference": (lambda net, x: from_zero(net, net.Sub(x, net.Relu(x))), ["relu", "relu"]),
    "a symmetric rounding of a Relu": (lambda net, x: from_zero(net, net.rounded(net.Relu(x), 0.1, 128)), ["relu"]),
    "negative padding": (lambda net, x: from_zero(net, net.Pad(x, ints(0, 1, 0, -1), -1.0)), ["relu"]),
    "zero padding": (lambda net, x: from_zero(net, net.Pad(x, ints(0, 1, 0, -1))), []),
}


@pytest.mark.parametrize("case", RULE)
def test_which_roundings_are_relus(case):
    net, (write, expected) = DeployedNet(21), RULE[case]
    product(net, write(net, net.input("n", 4)))
    assert kinds(net) == [*expected, "linear"]


def test_a_tensor_with_a_rounding_for_each_reader_has_one_relu():
    net = DeployedNet()
    x = product(net, net.input("n", 4))
    net.Add(product(net, net.rounded(x, 0.1, 0)), product(net, net.rounded(x, 0.2, 0)))
    assert kinds(net) == ["relu", "linear"]


def test_a_model_that_takes_and_gives_integers_is_measured_in_real_values():
    net = DeployedNet()
    x = net.DequantizeLinear(net.Flatten(net.input("n", 2, 2, dtype=np.int8)), *net.grid(0.5, 3, np.int8))
    net.QuantizeLinear(net.MatMul(x, [[1], [2], [3], [-4]]), *net.grid(0.25, 100))
    report = netcap.analyze(net.model())
    assert values_of(report)["phi_with_bias"] == pytest.approx(10)
    assert any("real values" in note for note in report.notes)
    values, integers = both_runs(net.model(), np.array([[[4, 5], [3, 0]], [[127, 9], [9, 9]]], np.int8))
    assert values == pytest.approx((integers - 100.0) * 0.25)


def blocked_weight(net, dtype, shape, axis, block):
    """The name of a dequantized weight, and its values."""
    sizes = list(shape) if block else [1] * len(shape)
    sizes[axis] = -(-shape[axis] // (block or 1))
    integers, zero_point = (net.random.integers(0, 8, each) for each in (shape, sizes))
    scale = net.random.uniform(0.1, 1, sizes).astype(np.float32)
    each = np.arange(shape[axis]) // (block or 1)
    values = ((integers - zero_point.take(each, axis)) * scale.take(each, axis)).astype(np.float32)
    grid = [array if block else array.reshape(-1) for array in (scale, zero_point.astype(dtype))]
    return net.DequantizeLinear(integers.astype(dtype), *grid, axis=axis, block_size=block), values


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, np.uint8])
@pytest.mark.parametrize(("axis", "block"), [(0, 0), (1, 0), (0, 32), (1, 48)])
def test_a_weight_of_many_tiles_is_dequantized_as_it_is_read(tmp_path, dtype, axis, block):
    net = DeployedNet(21)
    weight, values = blocked_weight(net, dtype, (1201, 701), axis, block)
    net.MatMul(net.input(1, 1201), weight)
    path = saved(tmp_path, net.model())
    assert values_of(netcap.analyze(path))["phi_max"] == pytest.approx(np.abs(values).sum(0, float).max())
    listing = listing_of(path, p=1, q="inf")
    assert listing.tensors[0].norm.value == pytest.approx(np.abs(values).sum(1, float).max())
    assert listing.tensors[0].dtype == np.dtype(dtype).name
    assert "dequantized" in listing.notes[0]


@pytest.mark.parametrize("write", WRITERS[6:8] + WRITERS[9:12])
def test_tensors_lists_dequantized_weights_in_every_form(tmp_path, write):
    for seed in range(6):
        listing = listing_of(saved(tmp_path, random_model(write, seed)), p="inf", q="inf")
        weight = max((each for each in listing.tensors if "int8" in each.dtype), key=lambda each: np.prod(each.shape))
        # The integers reach 60 and more.
        assert weight.norm.value < 4


def test_a_weight_that_is_not_finite_does_not_hide_in_its_quantization():
    net = DeployedNet()
    net.MatMul(net.input(1, 2), net.rounded(net.constant([[np.inf], [1]], "diverged"), 0.1, 0, np.int8))
    with pytest.raises(NetcapError, match="'diverged' holds NaN or infinite"):
        netcap.analyze(net.model())


REFUSED = {
    "Add of quantized integers": lambda net, q, grid: net.Add(q, q),
    "different scales": lambda net, q, grid: net.Concat(q, net.QuantizeLinear("x", *net.grid(0.3, 5)), axis=1),
    "another integer type": lambda net, q, grid: net.Cast(q, to=TensorProto.INT8),
    "computed scale": lambda net, q, grid: net.QuantizeLinear("x", net.ReduceMax("x", keepdims=0), grid[1]),
    "not positive": lambda net, q, grid: net.QuantizeLinear("x", *net.grid(0, 5)),
    "MatMulInteger of quantized integers": lambda net, q, grid: net.MatMulInteger(q, net.integers(4, 4)),
}


@pytest.mark.parametrize("words", REFUSED)
def test_integers_whose_meaning_is_unclear_are_refused(words):
    net = DeployedNet()
    grid = net.grid(0.1, 5)
    integers = REFUSED[words](net, net.QuantizeLinear(net.input(1, 4), *grid), grid)
    net.Relu(net.DequantizeLinear(integers, *grid))
    with pytest.raises(NetcapError, match=words):
        netcap.analyze(net.model())


def test_the_notes_say_how_it_is_read_and_count_no_node_as_dropped():
    net = DeployedNet()
    product(net, from_zero(net, product(net, net.input("n", 4))))
    notes = " ".join(netcap.analyze(net.model()).notes)
    assert "float network that it approximates" in notes
    assert "without rounding" in notes
    assert "ReLU units: 1." in notes
    assert "dropped" not in notes
