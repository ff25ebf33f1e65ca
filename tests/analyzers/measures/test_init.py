"""Which matrix of --init belongs to which of the model's, and which models are refused as --init."""

import numpy as np
import pytest

import netcap
from tests.support.checkpoints import state_of
from tests.support.commands import refusal, saved
from tests.support.nets import Net, chain, random_layers
from tests.support.studies import has_note

A, B, C = np.float32(np.random.default_rng(0).normal(size=(3, 4, 4)))


def parallel(first, second, last="out.weight"):
    """Each branch is a name and a matrix."""
    net = Net()
    x = net.input("n", 4)
    branches = [net.Relu(net.dense(x, net.constant(weight, name))) for name, weight in (first, second)]
    net.dense(net.Add(*branches), net.constant(C, last))
    return net.model()


def in_series(*layers):
    net = Net()
    x = net.input("n", 4)
    for name, weight in layers:
        x = net.Relu(net.dense(x, net.constant(weight, name)))
    return net.model()


def distance_and_guess(model, init):
    report = netcap.analyze(model, init=init)
    return report.measures["distance"].value, has_note(report, "matched by order")


@pytest.mark.parametrize("last", ["out.weight", "onnx::Gemm_7"])
def test_parallel_matrices_are_matched_by_name(last):
    assert distance_and_guess(parallel(("a", A), ("b", B)), parallel(("b", B), ("a", A), last)) == (0, False)


def test_without_the_same_names_they_are_matched_by_order_with_a_note():
    model = parallel(("a", A), ("b", B))
    assert distance_and_guess(model, parallel(("c", A), ("d", B))) == (0, True)
    swapped = pytest.approx(2**0.5 * np.linalg.norm(A - B))
    assert distance_and_guess(model, parallel(("c", B), ("d", A))) == (swapped, True)


@pytest.mark.parametrize("name", ["onnx::MatMul_{}", "val_{}", "{}", "const_fold_opt__{}", "/Transpose_{}_output_0"])
def test_an_exporters_numbers_are_not_trusted(name):
    one, two = name.format(12), name.format(15)
    assert distance_and_guess(in_series((one, A), (two, B)), in_series((two, A), (one, B))) == (0, False)
    assert distance_and_guess(parallel((one, A), (two, B)), parallel((one, A), (two, B))) == (0, True)


def test_the_order_of_the_nodes_does_not_decide_where_the_graph_does():
    def block(prefix, shortcut_first):
        net = Net()
        x = net.input("n", 4)
        shortcut = net.dense(x, net.constant(C, f"{prefix}c")) if shortcut_first else None
        y = net.dense(net.Relu(net.dense(x, net.constant(A, f"{prefix}a"))), net.constant(B, f"{prefix}b"))
        net.Add(y, shortcut or net.dense(x, net.constant(C, f"{prefix}c")))
        return net.model()

    assert distance_and_guess(block("new.", True), block("old.", False))[0] == 0


@pytest.mark.parametrize(
    ("init", "cause"),
    [
        (chain(A, B), "it has 2 weight matrices, and the model 3"),
        (
            chain(*random_layers(0, 4, 5, 4, 4, bias=False)),
            "its matrix 'w0' has the shape [5, 4], and the model's 'w0' [4, 4]",
        ),
        (chain(*random_layers(0, 4, 4, 4, 2)), "its matrix 'w4' has the shape [2, 4], and the model's 'w2' [4, 4]"),
        (parallel(("a", A), ("b", B)), "its matrix 'b' comes after 0 others, and the model's 'w1' after 1"),
        (chain(A, B * np.nan, C), "--init: tensor 'w1' holds NaN"),
    ],
    ids=["fewer", "wider", "other classes", "other wiring", "diverged"],
)
def test_a_wrong_init_is_refused_with_the_cause(init, cause, tmp_path):
    message = refusal("analyze", saved(tmp_path, chain(A, B, C)), "--init", saved(tmp_path, init, "init.onnx"))
    assert cause in " ".join(message.split())


def test_a_kernel_of_another_shape_is_refused_though_its_matrix_fits():
    def convolution(*kernel):
        net = Net()
        net.Conv(net.input("n", 1, 6, 6), net.weights(2, 1, *kernel))
        return net.model()

    with pytest.raises(netcap.NetcapError, match=r"does not match the model: .*\[2, 1, 3, 2\]"):
        netcap.analyze(convolution(2, 3), init=convolution(3, 2))


def test_a_guess_about_the_graph_of_init_is_stated():
    layers = random_layers(0, 4, 5, 3)
    report = netcap.analyze(chain(*layers), init=state_of(["0", "2"], layers))
    assert report.measures["distance"] == 0
    assert has_note(report, "For --init: ")
