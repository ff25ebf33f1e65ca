"""How an ONNX file becomes units and edges, in cases that the random DAGs do not reach."""

import gzip

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper

import netcap
from netcap import NetcapError
from tests.support.commands import saved
from tests.support.nets import Net, assert_runs_like_onnxruntime, chain, graph_of, ints, random_layers, values_of


def numbers(model, **options):
    return pytest.approx(values_of(netcap.analyze(model, 2, 3, **options)), rel=1e-6)


def same_numbers(first, second, **options):
    return values_of(netcap.analyze(first, 2, 3, **options)) == numbers(second)


def scores(net, batch=1):
    return net.dense(net.Relu(net.dense(net.input(batch, 4), net.weights(5, 4), net.weights(5))), net.weights(3, 5))


def plain():
    net = Net()
    return net.model(scores(net))


@pytest.mark.parametrize("head", ["Softmax", "LogSoftmax", "Sigmoid", "Tanh", "ArgMax"])
def test_a_head_is_cut_off_with_all_that_follows(head):
    net = Net()
    logits = scores(net)
    model = net.model(net.Exp(net.add(head, logits)), net.Identity(logits))
    assert same_numbers(model, plain())
    assert f"{head} was cut off" in netcap.analyze(model).notes[0]


def test_a_tensor_that_feeds_a_removed_node_becomes_an_output():
    net = Net()
    x = net.input(1, 2)
    joined = net.Concat(net.Sigmoid(net.dense(x, [[1, 1]])), net.dense(x, [[2, 2], [3, 3]]), axis=1)
    report = netcap.analyze(net.model(joined))
    assert (report.network.outputs, report.measures["phi"].value) == (3, 12)


@pytest.mark.parametrize(("join", "head"), [("Mul", "Softmax"), ("Add", "Sigmoid")])
def test_a_branch_that_joins_the_scores_again_is_no_head(join, head):
    net = Net()
    logits = scores(net)
    with pytest.raises(NetcapError, match=f"{join} joins the result of {head}"):
        netcap.analyze(net.model(net.add(join, logits, net.add(head, net.dense(logits, np.eye(3, dtype=np.float32))))))


def test_what_reaches_no_output_is_dropped_with_a_note():
    net = Net()
    logits = scores(net)
    net.Gelu(net.input("free", "free"))
    model = net.model(logits, net.Constant(value_float=1.0))
    assert same_numbers(model, plain())
    assert sum("dropped" in note for note in netcap.analyze(model).notes) == 3


def test_all_unsupported_operators_are_listed_at_once():
    net = Net()
    x = net.input(1, "free")
    model = net.model(net.MatMul(net.Div(net.Mul(net.Erf(x), x), x), net.LSTM(x)))
    with pytest.raises(NetcapError) as error:
        netcap.analyze(model)
    for words in ("Erf", "Mul of two", "Div by a computed", "MatMul of two", "LSTM", "--arch none"):
        assert words in str(error.value)


def test_control_flow_that_captures_an_input_is_refused():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 19]> g (float[1,2] x) => (y, z) {
        z = Relu(x)  s = ReduceSum<keepdims = 0>(x)  c = Cast<to = 9>(s)
        y = If(c) <then_branch = a () => (p) { p = Neg(x) }, else_branch = b () => (q) { q = Relu(x) }> }""")
    with pytest.raises(NetcapError, match="unsupported operators: If"):
        netcap.analyze(model)


def test_local_functions_with_attributes_defaults_and_nesting():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 19, "own": 1]>
        g (float[1,2] x) => (float[1,2] y) { h = own.block<slope = 0.5>(x)  y = own.block(h) }
        <domain: "own", opset_import: ["": 19, "own": 1]>
        block <slope: float = -2.0> (x) => (y) { h = own.triple(x)  y = LeakyRelu<alpha: float = @slope>(h) }
        <domain: "own", opset_import: ["": 19]>
        triple (x) => (y) { h = Constant<value_float = 3.0>()  y = Mul(x, h) }""")
    values = values_of(netcap.analyze(model))
    assert (values["phi"], values["lipschitz"]) == (18, 18)
    assert_runs_like_onnxruntime(model)


def test_constants_are_folded():
    net = Net()
    x, direction, length = net.input("n", 2, 2), net.weights(3, 4), net.weights(3, 1)
    flat = net.Reshape(x, net.Concat(net.Shape(x, end=1), ints(-1), axis=0))
    weight = net.Mul(net.Div(direction, net.ReduceL2(direction, ints(1))), length)
    model = net.model(net.MatMul(flat, net.Cast(net.Transpose(weight), to=1)))
    assert same_numbers(model, chain(direction / np.linalg.norm(direction, axis=1, keepdims=True) * length))
    assert_runs_like_onnxruntime(model)


def test_an_initializer_that_is_listed_as_an_input_is_a_constant():
    model = plain()
    model.graph.input.extend(helper.make_tensor_value_info(t.name, 1, t.dims) for t in model.graph.initializer)
    assert same_numbers(model, plain())


def test_nodes_need_not_be_sorted():
    model = plain()
    model.graph.node.reverse()
    assert same_numbers(model, plain())


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_precisions(dtype):
    layers = [(w.astype(np.float16), b.astype(np.float16)) for w, b in random_layers(0, 4, 300, 2)]
    assert same_numbers(chain(*layers, dtype=dtype), chain(*layers))


@pytest.mark.parametrize("transposed", [False, True])
def test_weights_inside_beside_or_packed_give_the_same_numbers(tmp_path, transposed):
    net = Net()
    x = net.input(1, 900)
    model = net.model(net.Relu(net.Gemm(x, net.weights(900, 900), transB=int(transposed))))
    (tmp_path / "packed.onnx.gz").write_bytes(gzip.compress(model.SerializeToString(), 1))
    onnx.save(onnx.load(saved(tmp_path, model)), tmp_path / "split.onnx", save_as_external_data=True, location="w.data")
    weights = np.abs(onnx.numpy_helper.to_array(model.graph.initializer[0]).astype(float))
    for name in ("model.onnx", "packed.onnx.gz", "split.onnx"):
        mu = netcap.analyze(tmp_path / name).measures["mu"].value
        assert mu == pytest.approx(weights.sum(axis=int(transposed)).max(), rel=1e-10)


@pytest.mark.parametrize(("declared", "baked"), [(3, 3), (10**11, 10**11), ("n", 1), ("n", 5), ("n", -1)])
def test_a_batch_size_baked_into_a_reshape(declared, baked):
    net = Net()
    x = net.Reshape(net.input(declared, 2, 2), ints(baked, 4))
    report = netcap.analyze(net.model(net.dense(x, [[1, 2, 3, 4]])))
    assert (report.measures["phi"].value, report.input_shapes) == (10, {"x": (1, 2, 2)})


def test_a_batch_that_is_joined_moved_and_split_again():
    def network(batch):
        net = Net()
        both = net.Relu(net.Concat(net.input(batch, 3), net.input(batch, 3), axis=0))
        left, right = net.Split(net.MatMul(net.weights(2, 3), net.Transpose(both)), axis=1, num_outputs=2, outputs=2)
        zeros = net.ConstantOfShape(net.Shape(left))
        return net.model(net.Add(net.Sub(left, right), zeros))

    assert same_numbers(network(4), network(1))
    assert same_numbers(network("n"), network(1))
    assert_runs_like_onnxruntime(network(4))


@pytest.mark.parametrize(
    "mix",
    [
        lambda net, x: net.ReduceMean(x, ints(0)),
        lambda net, x: net.Mul(x, [[1], [2], [3]]),
        lambda net, x: net.MatMul(net.weights(3, 3), x),
        lambda net, x: net.Gather(x, ints(2, 1, 0)),
        lambda net, x: net.Add(x, net.Transpose(x)),
    ],
)
def test_a_first_axis_that_is_mixed_is_no_batch(mix):
    net = Net()
    model = net.model(net.Relu(mix(net, net.input(3, 3))))
    report = netcap.analyze(model)
    assert report.network.inputs == 9
    assert "no batch" in report.notes[0]
    assert_runs_like_onnxruntime(model)


def test_a_free_axis_needs_an_input_shape():
    net = Net()
    model = net.model(net.Relu(net.Add(net.input("n", "width"), net.input("n", 1))))
    for shape, words in [
        (None, "--input-shape x=1,SIZE"),
        ("1,5", "which input"),
        ("y=1,5", "no input"),
        (["x=1,5", "x1=1,2"], "does not fit"),
    ]:
        with pytest.raises(NetcapError, match=words):
            netcap.analyze(model, input_shape=shape)
    assert netcap.analyze(model, input_shape={"x": (8, 5)}).input_shapes == {"x": (1, 5), "x1": (1, 1)}


@pytest.mark.parametrize(
    ("left", "right"),
    [((4,), (4, 3)), ((2, 4), (4,)), ((4,), (2, 4, 3)), ((1, 2, 5, 4), (2, 4, 3)), ((3, 1, 2, 4), (5, 4, 2))],
)
@pytest.mark.parametrize("weight_first", [False, True])
def test_matmul_of_any_ranks(left, right, weight_first):
    net = Net()
    operands = (net.weights(*left), net.input(*right)) if weight_first else (net.input(*left), net.weights(*right))
    assert_runs_like_onnxruntime(net.model(net.MatMul(*operands)))


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
def test_auto_pad(operator, auto_pad):
    net = Net()
    inputs = [net.input(1, 2, 7, 6), *([net.weights(2, 2, 2, 3)] if "Conv" in operator else [])]
    assert_runs_like_onnxruntime(
        net.model(net.add(operator, *inputs, kernel_shape=[2, 3], strides=[2, 2], auto_pad=auto_pad))
    )


@pytest.mark.parametrize(
    ("opset", "add"),
    [
        (7, lambda net, x: net.Upsample(x, scales=[1.0, 1.0, 2.0, 1.5], mode="linear")),
        (9, lambda net, x: net.Upsample(x, [1, 1, 2, 3])),
        (10, lambda net, x: net.Resize(x, [1, 1, 0.6, 1.7])),
        (9, lambda net, x: net.Slice(x, starts=[1], ends=[-1], axes=[3])),
        (10, lambda net, x: net.Pad(x, pads=[0, 0, 1, -1, 0, 0, 2, 1], value=2.0)),
        (10, lambda net, x: net.Clip(x, min=0.0)),
        (11, lambda net, x: net.Split(x, split=[1, 4], axis=-1, outputs=2)[1]),
        (11, lambda net, x: net.Unsqueeze(net.Squeeze(x, axes=[0]), axes=[-1, 0])),
        (12, lambda net, x: net.ReduceSum(x, axes=[1, 3], keepdims=0)),
        (7, lambda net, x: net.BatchNormalization(x, *np.abs(net.weights(4, 2, 5, 5)), spatial=0)),
        (11, lambda net, x: net.Scaler(net.Flatten(x), offset=[1.0], scale=[3.0], domain="ai.onnx.ml")),
    ],
)
def test_earlier_forms_of_operators(opset, add):
    net = Net(opset)
    assert_runs_like_onnxruntime(net.model(net.Neg(add(net, net.input(1, 2, 5, 5)))))


def test_opset_6_lines_operands_up_from_an_axis():
    old, new = Net(6), Net()
    old.PRelu(old.Mul(old.input(1, 2, 2), [2, 3], broadcast=1, axis=1), [4, 0.5])
    new.PRelu(new.Mul(new.input(1, 2, 2), [[2], [3]]), [[4], [0.5]])
    assert same_numbers(old.model(), new.model())
    assert netcap.analyze(old.model()).measures["lipschitz"].value == 8


def test_padding_with_minus_infinity_is_only_for_a_max_pool():
    def padded(consumer, **attributes):
        net = Net()
        return net.model(net.add(consumer, net.Pad(net.input(1, 1, 4), ints(0, 0, 1, 0, 0, 1), -np.inf), **attributes))

    report = netcap.analyze(padded("MaxPool", kernel_shape=[3]))
    assert (report.measures["phi_with_bias"].value, report.network.has_bias) == (10, False)
    for consumer, size in (("AveragePool", 3), ("MaxPool", 1)):
        with pytest.raises(NetcapError, match="infinite constant"):
            netcap.analyze(padded(consumer, kernel_shape=[size]))


@pytest.mark.parametrize(
    ("add", "words"),
    [
        (lambda net, x: net.Relu(x, flavour=1), "no attribute 'flavour'"),
        (lambda net, x: net.Pad(x, ints(*[0] * 8), mode="mirror"), "mode = 'mirror' is not supported"),
        (lambda net, x: net.Cast(x, to=7), "cast from float32 to int64"),
        (lambda net, x: net.Dropout(x, 0.5, np.array(True)), "training mode"),
        (lambda net, x: net.BatchNormalization(x, [1], [0], [0], [1], training_mode=1), "training mode"),
        (lambda net, x: net.MaxPool(x, kernel_shape=[1, 1], outputs=2)[1], "second output of MaxPool"),
        (lambda net, x: net.Div(x, 0.0), "division by 0"),
    ],
)
def test_what_is_not_handled_is_refused(add, words):
    net = Net()
    with pytest.raises(NetcapError, match=words):
        graph_of(net.model(net.Neg(add(net, net.input(1, 1, 4, 4)))))


@pytest.mark.parametrize(
    "add",
    [
        lambda net, x: net.MaxPool(x, kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER"),
        lambda net, x: net.Conv(x, [[[1]]], strides=[4], auto_pad="SAME_UPPER"),
        lambda net, x: net.ConvTranspose(x, [[[1]]], strides=[2], auto_pad="SAME_UPPER"),
        lambda net, x: net.Resize(x, "", [1, 1, 1.1], mode="linear"),
        lambda net, x: net.Resize(x, "", [1, 1, 0.6], mode="linear", coordinate_transformation_mode="align_corners"),
    ],
)
def test_settings_on_which_runtimes_disagree_are_refused(add):
    net = Net()
    with pytest.raises(NetcapError, match="runtimes disagree"):
        graph_of(net.model(add(net, net.input(1, 1, 4))))


def test_a_tie_in_a_nearest_resize_is_not_lost_to_rounding():
    net = Net()
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "round_prefer_ceil"}
    assert_runs_like_onnxruntime(net.model(net.Resize(net.input(1, 1, 14), "", "", ints(1, 1, 8), **modes)))
