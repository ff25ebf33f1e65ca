"""A result about predictions is given only if the file's own predictions have it."""

import random
from collections import Counter

import numpy as np
import pytest
from onnx import TensorProto, ValueInfoProto

import netcap
from netcap import NetcapError
from netcap.loaders import load
from netcap.options import Options
from tests.support.nets import Net, ints, session, values_of

ML = {"domain": "ai.onnx.ml"}
EXAMPLES = 60


def classifier(classes, tail, seed=0, opset=19, batch="n"):
    net = Net(opset, seed)
    hidden = net.Tanh(net.dense(net.input(batch, 3), net.weights(6, 3), net.weights(6)))
    outputs = tail(net, net.dense(hidden, net.weights(classes, 6) / 3, net.weights(classes) / 10))
    return net.model(*([outputs] if isinstance(outputs, str) else outputs))


def label(net, scores, **attributes):
    return net.ArgMax(scores, axis=1, **attributes)


def pair(net, p):
    return net.Concat(net.Sub(1.0, p), p, axis=1)


KEEPING = [
    (3, lambda net, z: net.Log(net.Mul(net.Softmax(z), 100.0))),
    (3, lambda net, z: [z, net.Exp(net.LogSoftmax(z)), net.Cast(label(net, z), to=TensorProto.FLOAT)]),
    (3, lambda net, z: net.ArgMax(net.Transpose(net.Sigmoid(z)), axis=0)),
    (3, lambda net, z: net.Reshape(net.Softmax(net.Unsqueeze(z, ints(1))), net.Shape(z))),
    (3, lambda net, z: net.TopK(net.Softmax(z), ints(2), outputs=2)),
    (3, lambda net, z: net.Gather(ints(2, 3, 9), label(net, z))),
    (3, lambda net, z: net.ZipMap(net.Softmax(z), classlabels_strings=["a", "b", "c"], **ML)),
    (3, lambda net, z: net.Div(p := net.Sigmoid(z), net.ReduceSum(p, ints(1)))),
    (3, lambda net, z: [label(net, z), net.ZipMap(z, classlabels_int64s=[0, 1, 2], **ML)]),
    (2, lambda net, z: [label(net, z), net.ArrayFeatureExtractor(net.Softmax(z), ints(1), **ML)]),
    (1, lambda net, z: net.Reciprocal(net.Add(net.Exp(net.Neg(z)), 1.0))),
    (1, lambda net, z: net.Mul(net.Tanh(z), 2.0)),
    (1, lambda net, z: net.Sub(net.Mul(net.Sigmoid(z), 2.0), 1.0)),
    (1, lambda net, z: net.Cast(net.Greater(net.Sigmoid(z), 0.5), to=TensorProto.INT64)),
    (1, lambda net, z: net.Round(net.Sigmoid(z))),
    (1, lambda net, z: label(net, pair(net, net.Sigmoid(z)))),
]
CHANGING = [
    (3, lambda net, z: net.Neg(net.Softmax(z)), "Neg"),
    (3, lambda net, z: net.Softmax(z, axis=0), "Softmax"),
    (3, lambda net, z: net.ArgMax(z), "ArgMax"),
    (3, lambda net, z: net.ArgMax(net.Reshape(net.Softmax(z), ints(3, -1)), axis=0), "ArgMax"),
    (3, lambda net, z: label(net, z, select_last_index=1), "ArgMax"),
    (3, lambda net, z: net.ArgMin(net.Softmax(z), axis=1), "ArgMin"),
    (3, lambda net, z: net.TopK(net.Softmax(z), ints(1), largest=0, outputs=2), "TopK"),
    (3, lambda net, z: net.TopK(net.Softmax(z), ints(3), outputs=2)[0], "TopK"),
    (3, lambda net, z: net.Mul(net.Softmax(z), [1, 1, 9]), "Mul"),
    (3, lambda net, z: net.Mul(net.Softmax(z), 0.0), "Mul"),
    (3, lambda net, z: net.Add(net.Softmax(z), 1e9), "Add"),
    (3, lambda net, z: net.Log(net.Tanh(z)), "Log"),
    (3, lambda net, z: net.Pow(net.Tanh(z), 2.0), "Pow"),
    (3, lambda net, z: net.Relu(net.Tanh(z)), "Relu"),
    (3, lambda net, z: net.Normalizer(net.LogSoftmax(z), norm="MAX", **ML), "Normalizer"),
    (3, lambda net, z: net.Gather(net.Softmax(z), ints(1, 0, 2), axis=1), "Gather"),
    (3, lambda net, z: net.ArrayFeatureExtractor(net.Softmax(z), ints(1), **ML), "names no class"),
    (3, lambda net, z: net.Slice(net.Softmax(z), ints(0), ints(2), ints(1)), "Slice"),
    (3, lambda net, z: net.Gather(ints(0, 2, 1), label(net, z)), "Gather"),
    (3, lambda net, z: net.Gather(ints(0, 1, 1), label(net, z)), "Gather"),
    (3, lambda net, z: net.Cast(label(net, z), to=TensorProto.BOOL), "Cast"),
    (3, lambda net, z: net.Cast(net.Softmax(z), to=TensorProto.INT64), "Cast"),
    (3, lambda net, z: net.Greater(net.Sigmoid(z), 0.5), "Greater"),
    (3, lambda net, z: net.ZipMap(net.Softmax(z), classlabels_int64s=[2, 1, 0], **ML), "ZipMap"),
    (3, lambda net, z: [p := net.Softmax(z), label(net, net.Neg(p))], "ArgMax"),
    (3, lambda net, z: [net.Softmax(z), net.Neg(z)], "several"),
    (1, lambda net, z: net.Neg(net.Tanh(z)), "Neg"),
    (1, lambda net, z: net.Sub(1.0, net.Sigmoid(z)), "Sub"),
    (1, lambda net, z: net.Softmax(z), "Softmax"),
    (1, lambda net, z: label(net, z), "ArgMax"),
    (1, lambda net, z: net.Add(net.Tanh(z), 0.5), "threshold"),
    (1, lambda net, z: net.Tanh(net.Sigmoid(z)), "threshold"),
    (1, lambda net, z: net.Sigmoid(net.Sigmoid(z)), "threshold"),
    (1, lambda net, z: net.Greater(net.Sigmoid(z), 0.7), "Greater"),
    (1, lambda net, z: net.Greater(net.Tanh(z), 0.5), "Greater"),
    (1, lambda net, z: net.Less(net.Sigmoid(z), 0.5), "Less"),
    (1, lambda net, z: net.Concat(p := net.Sigmoid(z), net.Sub(1.0, p), axis=1), "Concat"),
    (1, lambda net, z: pair(net, net.Tanh(z)), "Concat"),
    (1, lambda net, z: net.HardSigmoid(z), "threshold"),
]


def sample(classes, seed=0):
    generator = np.random.default_rng(seed)
    return generator.normal(size=(EXAMPLES, 3)).astype(np.float32), generator.integers(max(classes, 2), size=EXAMPLES)


def sample_error(model, data, **options):
    return values_of(netcap.analyze(model, data=data, **options))["sample_error"]


@pytest.mark.parametrize(("classes", "tail"), KEEPING)
@pytest.mark.parametrize("batch", ["n", 1, 3])
def test_a_tail_that_keeps_predictions(classes, tail, batch):
    model, plain = classifier(classes, tail, batch=batch), classifier(classes, lambda net, z: z)
    # A fixed batch can be split only along the first axis.
    runtime = "netcap" if batch == 3 and any(node.op_type == "Transpose" for node in model.graph.node) else None
    assert sample_error(model, sample(classes), runtime=runtime) == sample_error(plain, sample(classes))


@pytest.mark.parametrize(("classes", "tail", "words"), CHANGING)
def test_a_tail_that_may_change_predictions_gets_no_certificate_but_an_output_that_works(classes, tail, words):
    model, plain = classifier(classes, tail), classifier(classes, lambda net, z: z)
    with pytest.raises(NetcapError, match=rf"{words}.*--output") as error:
        netcap.certify(model, sample(classes))
    offer = error.value.remedy.partition("--output ")[2].rstrip(".")
    assert sample_error(model, sample(classes), output=offer) == sample_error(plain, sample(classes))


def test_an_old_softmax_works_on_all_later_axes():
    def fault(opset):
        return load(
            classifier(3, lambda net, z: net.Softmax(net.Reshape(z, ints(-1, 1, 3)), axis=1), opset=opset), Options()
        ).prediction_fault

    assert fault(11) is None
    assert fault(13)


def predicted_by(output):
    """-1 for scores that tie or are not finite."""
    if output.dtype.kind != "f":
        return output.reshape(-1)
    is_clear = np.isfinite(output).all(axis=1) & ((output == output.max(axis=1, keepdims=True)).sum(axis=1) == 1)
    return np.where(is_clear, output.argmax(axis=1), -1)


def test_a_rounding_after_a_softmax_counts_as_in_the_file():
    def tail(net, z):
        grid = np.array(1 / 16, np.float32), np.array(0, np.uint8)
        return net.DequantizeLinear(net.QuantizeLinear(net.Softmax(z), *grid), *grid)

    x, _ = sample(3)
    model = classifier(3, tail)
    (probabilities,) = session(model).run(None, {"x": x})
    exact = session(classifier(3, lambda net, z: z)).run(None, {"x": x})[0].argmax(axis=1)
    assert 0 < sample_error(model, (x, exact)) == pytest.approx(np.mean(predicted_by(probabilities) != exact))


def random_tail(rng, classes):
    """Of a head, some steps, and perhaps a label."""

    def tail(net, x):
        head = rng.choice(["Softmax", "LogSoftmax", "Sigmoid", "Sigmoid", "Tanh"])
        x = net.add(head, x, **({"axis": rng.choice([1, 1, -1, 0])} if "max" in head else {}))
        width = classes
        for _ in range(rng.randrange(3)):
            if width == 1 and rng.random() < 0.3:
                parts = [net.Sub(rng.choice([1.0, 1.0, 0.0]), x), x]
                x, width = net.Concat(*parts[:: rng.choice([1, 1, -1])], axis=1), 2
                continue
            number = rng.choice([-2.0, -1.0, 0.5, 1.0, 2.0, [float(i + 1) for i in range(width)]])
            operator = rng.choice(["Add", "Sub", "Mul", "Div", "Pow", "unary", "unary", "order"])
            if operator == "unary":
                x = net.add(
                    rng.choice(["Neg", "Log", "Exp", "Abs", "Sqrt", "Tanh", "Sigmoid", "Softmax", "Identity"]), x
                )
            elif operator == "order":
                x = net.Gather(x, ints(*rng.sample(range(width), width)), axis=1)
            else:
                x = net.add(operator, *[x, number][:: rng.choice([1, 1, -1])])
        # A single number does not say where its threshold lies, so it always gets one.
        if width == 1:
            x = net.add(rng.choice(["Greater", "Greater", "Less"]), x, rng.choice([0.0, 0.5, 0.5, 1.0]))
            x = net.Cast(x, to=TensorProto.INT64)
        elif rng.random() < 0.3:
            return x
        elif rng.random() < 0.3:
            x = net.TopK(x, ints(1), largest=rng.choice([1, 1, 0]), outputs=2)[1]
        else:
            x = net.add(rng.choice(["ArgMax", "ArgMax", "ArgMin"]), x, axis=rng.choice([1, 1, 1, 0]))
        count = max(classes, 2)
        return net.Gather(ints(*rng.sample(range(count), count)), x) if rng.random() < 0.3 else x

    return tail


def test_a_sample_error_with_a_random_tail_is_that_of_the_file():
    outcomes = Counter()
    for seed in range(400):
        rng = random.Random(seed)
        classes = rng.choice([1, 2, 4])
        model, (x, y) = classifier(classes, random_tail(rng, classes), seed), sample(classes, seed)
        try:
            error = sample_error(model, (x, y), input_shape=(1, 3))
        except NetcapError as refusal:
            outcomes["refused" if "--output" in refusal.remedy else str(refusal)] += 1
            continue
        choices = [node for node in model.graph.node if node.op_type in ("ArgMax", "TopK", "Greater", "Less")]
        model.graph.output.extend(ValueInfoProto(name=node.input[0]) for node in choices)
        running = session(model)
        output, *chosen_from = map(np.concatenate, zip(*(running.run(None, {"x": e[None]}) for e in x), strict=True))
        wrong = predicted_by(output) != y
        for scores in chosen_from:
            wrong |= ~np.isfinite(scores).all(axis=1)
        assert error == pytest.approx(wrong.mean()), seed
        outcomes[classes] += 1
    assert outcomes.keys() == {"refused", 1, 2, 4}
    assert min(outcomes.values()) >= 10
