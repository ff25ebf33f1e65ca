"""The `scores` of a data file check a graph against what another program computed."""

import ml_dtypes
import numpy as np
import pytest

import netcap
from tests.support.checkpoints import arch_file, state_of
from tests.support.commands import refusal, saved
from tests.support.nets import Net, chain, random_layers, session
from tests.support.studies import has_note

X = np.float32(np.random.default_rng(0).normal(size=(400, 6)))
LAYERS = random_layers(0, 6, 8, 8, 4)
AGREE = "agree with the scores in the data"


def residual(head=None, skip=True, gain=0.1, dtype=np.float32):
    net = Net(dtype=dtype)
    first, second, (weight, bias) = ([each.astype(dtype) for each in layer] for layer in LAYERS)
    hidden = net.Relu(net.dense(net.input("n", 6), *first))
    branch = net.Relu(net.dense(hidden, *second))
    scores = net.dense(net.Add(hidden, branch) if skip else branch, dtype(gain) * weight, bias)
    if head:
        net.add(head, scores)
    return net.model()


def outputs_of(model, x=X):
    return session(model).run(None, {"x": x})[0]


@pytest.mark.parametrize(
    ("head", "said"),
    [(None, ""), ("Softmax", "softmax"), ("LogSoftmax", "log-softmax"), ("Sigmoid", "sigmoid"), ("Tanh", "tanh")],
)
def test_scores_before_or_after_a_head_agree(head, said):
    data = {"x": X, "scores": outputs_of(residual(head))}
    for model in (residual(), residual(head)):
        report = netcap.analyze(model, data=data)
        assert has_note(report, f"outputs, after a {said}, {AGREE}" if head else f"outputs {AGREE}")
        assert not has_note(report, "saturated")
    with pytest.raises(netcap.NetcapError, match="the graph is not this model's"):
        netcap.analyze(residual(head, skip=False), data=data)


def test_one_output_as_the_probabilities_of_two_classes():
    model = chain(*random_layers(0, 6, 3, 1))
    positive = 1 / (1 + np.exp(-outputs_of(model)))
    assert has_note(netcap.analyze(model, data={"x": X, "scores": np.hstack([1 - positive, positive])}), AGREE)
    with pytest.raises(netcap.NetcapError, match="not this model's"):
        netcap.analyze(model, data={"x": X, "scores": np.hstack([positive, 1 - positive])})


def test_a_softmax_over_the_classes_of_each_position():
    net = Net()
    net.Softmax(net.Conv(net.input("n", 2, 3), net.weights(4, 2, 1)), axis=1)
    x = X.reshape(-1, 2, 3)
    assert has_note(netcap.analyze(net.model(), data={"x": x, "scores": outputs_of(net.model(), x)}), AGREE)


@pytest.mark.parametrize(("off", "agrees"), [(5e-4, True), (2e-3, False)])
@pytest.mark.parametrize("head", [None, "Softmax"])
def test_float32_explains_a_thousandth_of_the_largest_score(head, off, agrees):
    scores = outputs_of(residual(head))
    scores[-1, -1] += off * np.abs(scores).max()
    if agrees:
        assert has_note(netcap.analyze(residual(), data={"x": X, "scores": scores}), AGREE)
    else:
        with pytest.raises(netcap.NetcapError, match=r"by 0\.002 of the largest score, where rounding explains 0\.001"):
            netcap.analyze(residual(), data={"x": X, "scores": scores})


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("gain", [0.1, 30])
@pytest.mark.parametrize("sigmoid", [False, True])
def test_a_narrow_type_explains_more_but_no_missing_skip(dtype, gain, sigmoid):
    def rounded(values):
        return values.astype(dtype).astype(np.float32)

    (w1, b1), (w2, b2), (w3, b3) = ([rounded(each) for each in layer] for layer in LAYERS)
    hidden = rounded(np.maximum(rounded(X) @ w1.T + b1, 0))
    joined = rounded(hidden + rounded(np.maximum(hidden @ w2.T + b2, 0)))
    scores = rounded(joined @ rounded(rounded(np.float32(gain)) * w3).T + b3)
    data = {"x": rounded(X), "scores": rounded((1 + np.tanh(scores / 2)) / 2) if sigmoid else scores}
    # onnxruntime has no kernels for bfloat16.
    runtime = "onnxruntime" if dtype == np.float16 else "netcap"
    assert has_note(netcap.analyze(residual(gain=gain, dtype=dtype), data=data, runtime=runtime), AGREE)
    with pytest.raises(netcap.NetcapError, match="not this model's"):
        netcap.analyze(residual(skip=False, gain=gain, dtype=dtype), data=data, runtime=runtime)


def test_saturated_probabilities_are_said_to_check_little():
    scores = outputs_of(residual("Softmax", gain=1e4), X[:20])
    report = netcap.analyze(residual(gain=2e4), data={"x": X[:20], "scores": scores})
    assert has_note(report, "they check only the predictions")


def test_an_architecture_file_that_leaves_out_a_skip_is_refused(tmp_path):
    state, data = state_of("abc", LAYERS), {"x": X, "scores": outputs_of(residual(gain=1))}
    first = ['op = "linear", weights = "a"', 'op = "relu", name = "hidden"']
    branch = ['op = "linear", weights = "b"', 'op = "relu", name = "branch"']
    skip, last = 'op = "add", inputs = ["hidden", "branch"]', 'op = "linear", weights = "c"'
    assert has_note(netcap.analyze(state, arch=arch_file(tmp_path, *first, *branch, skip, last), data=data), AGREE)
    with pytest.raises(netcap.NetcapError, match=r"the graph is not this model's.*missing skip"):
        netcap.analyze(state, arch=arch_file(tmp_path, *first, *branch, last), data=data)


def test_without_labels_the_measures_from_data_are_null():
    report = netcap.analyze(residual(), measure="all", data={"x": X, "scores": outputs_of(residual())})
    for key in ("sample_error", "margin", "phi_with_bias_over_margin", "flatness", "pac_bayes"):
        assert report.measures[key] is None
        assert has_note(report, f"{key} is null: the data has no labels y")


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (lambda scores: scores[::-1], "its outputs differ from the scores in the data"),
        (lambda scores: scores[:, :3], "it has 4 outputs, and the data 3 scores"),
        (lambda scores: scores[1:], "does not fit the 400 examples"),
        (lambda scores: scores * np.nan, "NaN or infinite"),
    ],
    ids=["shuffled", "other classes", "other examples", "NaN"],
)
def test_mismatched_scores_are_refused_with_the_cause(changed, cause, tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=np.zeros(400), scores=changed(outputs_of(residual())))
    assert cause in " ".join(refusal("analyze", saved(tmp_path, residual()), "--data", tmp_path / "data.npz").split())
