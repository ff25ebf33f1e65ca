"""Which tensors are measured: heads, --output, the offers of refusals, and what is dropped."""

import shlex

import numpy as np
import onnx
import pytest

import netcap
from netcap import NetcapError
from netcap.graph.walk import run
from netcap.loaders import load
from netcap.options import Options
from tests.support.nets import Net, assert_runs_like_onnxruntime, graph_of, ints, values_of

ML = {"domain": "ai.onnx.ml"}


def scores(net, batch="n"):
    return net.dense(net.Relu(net.dense(net.input(batch, 4), net.weights(5, 4), net.weights(5))), net.weights(3, 5))


def with_tail(tail, **settings):
    net = Net(**settings)
    outputs = tail(net, scores(net))
    return net.model(*([outputs] if isinstance(outputs, str) else outputs))


def measures_like_the_scores(model, **options):
    plain = with_tail(lambda net, z: z)
    return values_of(netcap.analyze(model, 2, 3, **options)) == pytest.approx(values_of(netcap.analyze(plain, 2, 3)))


def refusal(model, **options):
    with pytest.raises(NetcapError) as error:
        netcap.analyze(model, **options)
    return str(error.value)


def offered(model):
    words = shlex.split(refusal(model).partition("the rest of the network, give")[2].partition("\n")[0])
    assert set(words[::2]) <= {"--output"}
    return words[1::2]


READOUT = np.array([1, -2, 4], np.float32)


@pytest.mark.parametrize(
    "readout",
    [
        lambda net, h: net.ReduceSum(net.Mul(h, READOUT), ints(1)),
        lambda net, h: net.ReduceSum(net.Div(h, 1 / READOUT), ints(1)),
        lambda net, h: net.ReduceMean(net.Identity(net.Mul(3 * READOUT, h)), ints(1)),
        lambda net, h: net.ReduceSum(net.Add(net.Mul(h, net.Neg(-READOUT)), 1.0), ints(1)),
        lambda net, h: net.GlobalAveragePool(net.Unsqueeze(net.Mul(h, 3 * READOUT), ints(1))),
        lambda net, h: net.ReduceSum(net.Scaler(h, scale=READOUT.tolist(), offset=[0.0] * 3, **ML), ints(1)),
    ],
)
def test_a_scale_for_each_entry_and_a_total_are_a_matrix(readout):
    spelled = with_tail(lambda net, z: readout(net, net.Tanh(z)))
    matrix = with_tail(lambda net, z: net.dense(net.Tanh(z), READOUT[None]))
    assert values_of(netcap.analyze(spelled))["phi"] == pytest.approx(values_of(netcap.analyze(matrix))["phi"])


def test_a_total_of_one_multiple_holds_no_weights():
    assert measures_like_the_scores(with_tail(lambda net, z: net.ReduceSum(net.Mul(net.Tanh(z), 2.0), ints(1))))


@pytest.mark.parametrize(
    ("tail", "warns"),
    [
        (lambda net, z: net.Flatten(net.Softmax(z)), False),
        (lambda net, z: net.Cast(net.Gather(ints(3, 5, 9), net.ArgMax(net.Softmax(z), axis=1)), to=6), False),
        (lambda net, z: net.ZipMap(net.Softmax(z), classlabels_int64s=[0, 1, 2], **ML), False),
        (lambda net, z: net.Mul(net.Tanh(z), READOUT), True),
        (lambda net, z: net.Gather(net.weights(3, 8), net.ArgMax(z, axis=1)), True),
        (lambda net, z: net.Cast(net.Sigmoid(z), to=7), True),
    ],
)
def test_a_head_with_more_than_views_and_labels_is_a_warning(tail, warns):
    model = load(with_tail(tail), Options())
    assert model.warnings == (model.notes[:1] if warns else ())


def test_output_picks_any_computed_tensor():
    model = with_tail(lambda net, z: net.Erf(net.dense(z, net.weights(2, 3))))
    assert measures_like_the_scores(model, output="t2")
    assert "'t2'" in netcap.analyze(model, output="t2").notes[0]
    assert netcap.analyze(model, output=["t1", "t2", "t2"]).network.outputs == 8
    for name, words in [("t22", "Did you mean 't2'"), ("w0", "no tensor that the graph computes"), ("x", "depth 0")]:
        assert words in refusal(model, output=name)


@pytest.mark.parametrize(
    "tail",
    [
        lambda net, z: net.Exp(z),
        lambda net, z: [net.Softmax(z), net.ReduceLogSumExp(z, ints(1))],
        lambda net, z: net.Add(z, net.Mul(net.RandomNormalLike(z), net.Exp(net.Mul(z, 0.0)))),
        lambda net, z: net.Add(z, net.Tanh(z)),
        lambda net, z: net.ReduceSum(net.Mul(net.Softmax(z), READOUT), ints(1)),
        lambda net, z: net.Cast(z, to=7),
        lambda net, z: [z, net.dense(net.Mul(net.Sin(z), z), net.weights(1, 3))],
        lambda net, z: [net.Sin(z), net.Cast(z, to=7)],
        lambda net, z: net.Equal(net.ArgMax(net.Softmax(z), axis=1), net.Cast(net.Gather("x", ints(0), axis=1), to=7)),
    ],
)
def test_a_refusal_after_the_last_weights_offers_an_output_that_works(tail):
    model = with_tail(tail)
    assert measures_like_the_scores(model, output=offered(model))
    assert "unquantized" not in refusal(model)


def test_an_offer_keeps_the_weights_of_every_output_and_is_quoted():
    model = with_tail(lambda net, z: [z, net.Exp(net.dense("t1", net.weights(1, 5)))])
    model.graph.node[-2].output[0] = model.graph.node[-1].input[0] = "log std;0"
    assert offered(model) == ["t2", "log std;0"]


def test_no_output_is_offered_where_the_cause_lies_before_weights():
    assert "--output" not in refusal(with_tail(lambda net, z: net.dense(net.Sin(z), net.weights(2, 3))))
    assert "--output" not in refusal(with_tail(lambda net, z: net.Add(z, np.nan)))


def test_what_only_presents_a_result_is_not_blamed():
    def tail(net, z):
        probabilities = net.TreeEnsembleClassifier(net.Relu(z), outputs=2, **ML)[1]
        return net.ZipMap(probabilities, classlabels_int64s=[0, 1], **ML)

    def shaped_by_labels(net, z):
        return net.Sin(net.Expand(z, net.Shape(net.ArgMax(net.Softmax(z), axis=1))))

    assert "a tree ensemble" in refusal(with_tail(tail))
    assert "ZipMap" not in refusal(with_tail(tail))
    assert "Softmax" not in refusal(with_tail(shaped_by_labels))


def layer_norm(net, x):
    centred = net.Sub(x, net.ReduceMean(x, ints(-1)))
    return net.Div(centred, net.Sqrt(net.Add(net.ReduceMean(net.Pow(centred, 2.0), ints(-1)), 1e-5)))


@pytest.mark.parametrize(
    ("block", "words"),
    [
        (layer_norm, "layer norm"),
        (lambda net, x: net.LayerNormalization(x, net.weights(3)), "layer norm"),
        (lambda net, x: net.MatMul(net.Softmax(net.MatMul(x, x)), x), "attention"),
        (lambda net, x: net.Mul(x, net.Tanh(net.MatMul(x, net.weights(3, 3)))), "a product that is no gate"),
    ],
)
def test_a_refusal_names_the_construct(block, words):
    net = Net()
    assert words in refusal(net.model(net.MatMul(block(net, net.input(1, 2, 3, 3)), net.weights(3, 2))))


@pytest.mark.parametrize("view", [lambda net, x: x, lambda net, x: net.Unsqueeze(net.Identity(x), ints(1))])
def test_an_input_that_is_only_passed_through_is_dropped(view):
    model = with_tail(lambda net, z: [z, view(net, net.input("n"))])
    assert measures_like_the_scores(model)
    assert measures_like_the_scores(model, input_shape={"x": (1, 4), "x1": (1,)})
    assert "passed through were dropped: 'x1'" in netcap.analyze(model).notes[0]


def test_an_input_that_is_also_used_stays_an_output():
    assert netcap.analyze(with_tail(lambda net, z: [z, net.Identity("x")])).network.outputs == 7


def test_the_remedy_for_free_axes_names_all_inputs():
    model = with_tail(lambda net, z: [z, net.Relu(net.input("n"))])
    assert refusal(model).endswith("--input-shape x=SIZE,4 --input-shape x1=SIZE")


@pytest.mark.parametrize(
    "shaped",
    [
        lambda net, z: net.Add(z, net.Exp(net.dense("t1", net.weights(3, 5)))),
        lambda net, z: net.Where(net.Greater(z, 0.0), net.Mul(z, z), net.RandomNormalLike(z)),
        lambda net, z: net.Cast(net.Softmax(z), to=7),
    ],
)
def test_an_operator_that_is_read_only_for_its_shape_needs_no_support(shaped):
    model = with_tail(lambda net, z: net.Expand(z, net.Shape(shaped(net, z))))
    assert measures_like_the_scores(model)
    assert_runs_like_onnxruntime(model)


def test_an_idle_expand_is_a_view():
    def idle(net, x):
        return net.Expand(x, ints(1, 1, 5))

    def network(view):
        net = Net()
        hidden = net.dense(net.input(1, 4), net.weights(5, 4))
        return net.model(net.MatMul(view(net, hidden), net.weights(5, 2)), net.Relu(hidden))

    assert values_of(netcap.analyze(network(idle))) == values_of(netcap.analyze(network(lambda net, x: x)))


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="needs opset 29")
@pytest.mark.parametrize("shape", [(4,), (4, 4), (2, 4, 4), (2, 1, 4, 4)])
@pytest.mark.parametrize("swap", [0, 1])
@pytest.mark.parametrize("computed", "AB")
def test_gemm_takes_an_a_of_any_rank(shape, swap, computed):
    net = Net(29)
    a, b, c = net.weights(*shape), net.weights(3, 4), net.weights(3)
    operands = (net.input(*shape), b) if computed == "A" else (a, net.input(3, 4))
    graph = graph_of(net.model(net.Gemm(*operands, c, transA=swap, transB=1, alpha=2.0)))
    (values,) = run(graph, [a if computed == "A" else b])
    expected = 2 * (a.swapaxes(-1, -2) if swap and a.ndim > 1 else a) @ b.T + c
    if batch := graph.output_ports[0].batch:
        values = values.reshape(len(values), batch.outer, -1).swapaxes(0, 1)
    assert np.allclose(values.reshape(expected.shape), expected, atol=1e-5)
