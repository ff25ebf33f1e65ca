"""The command `certify`: the choice of a method, held-out data, and what the report says."""

import csv
from math import comb, log

import numpy as np
import pytest

import netcap
from netcap.certificates.cell import method as cell
from tests.support.cells import tabular_classifier
from tests.support.commands import FIXTURES, command, json_of, refusal, saved
from tests.support.nets import Net, chain, random_layers, session

XOR, DATA = FIXTURES / "xor.onnx", ("--data", FIXTURES / "xor.npz")
X, Y = np.load(FIXTURES / "xor.npz").values()


def certificate(*arguments):
    return json_of("certify", XOR, *DATA, *arguments)["certificate"]


def text_of(*arguments):
    return " ".join(command("certify", *arguments).stdout.split())


def own_labels(model, x):
    return session(model).run(None, {"x": x})[0].argmax(1)


def kl(share, chance):
    return sum(a * log(a / b) for a, b in ((share, chance), (1 - share, 1 - chance)) if a)


def test_the_xor_fixture():
    result = certificate()
    assert (result["method"], result["j"], result["delta"], result["vacuous"]) == ("cell", None, 0.05, False)
    assert result["error_bound"] <= 0.025


@pytest.mark.parametrize(("method", "share_of_delta"), [("cell", 0.01), ("best", 0.005)])
def test_the_terms_of_a_cell(method, share_of_delta):
    y = np.where(np.arange(len(Y)) % 20, Y > 0, Y <= 0)
    result = netcap.certify(XOR, (X, y), method=method, delta=0.01).certificate
    assert result.margin_loss >= result.sample_error == 0.05
    nats = len(y) * kl(result.margin_loss, result.error_bound)
    assert nats == pytest.approx(result.bits * log(2) - log(share_of_delta))
    without_code = len(y) * kl(result.margin_loss, result.margin_loss + result.confidence)
    assert without_code == pytest.approx(-log(share_of_delta))


def test_path_norm_wins_for_a_wide_network_of_small_norm():
    copies = np.random.default_rng(0).uniform(0.5, 1, (4000, 1))
    x = np.resize(np.float32([[1], [-1]]), (4000, 1))
    model = chain(np.r_[copies, -copies], np.c_[copies.T, -copies.T])
    best = netcap.certify(model, (x, x[:, 0])).certificate
    named = netcap.certify(model, (x, x[:, 0]), method="path_norm", delta=0.025).certificate
    assert (best.method, best.bits, best.vacuous) == ("path_norm", None, False)
    assert best.error_bound == pytest.approx(named.error_bound, rel=1e-12)


def test_data_outside_the_box_rules_out_only_path_norm():
    report = netcap.certify(XOR, (3 * X, Y))
    assert (report.certificate.method, report.certificate.vacuous) == ("cell", False)
    assert any("outside the input box" in note for note in report.notes)


@pytest.mark.parametrize(("errors", "examples"), [(0, 200), (7, 200), (199, 200), (1, 3)])
def test_held_out_against_the_binomial_distribution(errors, examples):
    y = np.where(np.arange(examples) < errors, Y[:examples] <= 0, Y[:examples] > 0)
    result = netcap.certify(XOR, (X[:examples], y), held_out=True).certificate
    limit = result.error_bound
    assert sum(
        comb(examples, k) * limit**k * (1 - limit) ** (examples - k) for k in range(errors + 1)
    ) == pytest.approx(0.05)
    assert (result.method, result.margin_loss, result.complexity, result.bits) == (
        "held_out",
        errors / examples,
        0,
        None,
    )


@pytest.mark.parametrize("keywords", [{}, {"method": "cell"}, {"held_out": True}])
def test_a_network_that_is_always_wrong(keywords):
    result = netcap.certify(XOR, (X[:50], Y[:50] <= 0), **keywords).certificate
    assert (result.error_bound, result.sample_error, result.vacuous) == (1, 1, True)


def test_ties_count_as_errors():
    result = netcap.certify(chain([[1, 2], [1, 2]]), (X, np.zeros(len(X))), method="cell").certificate
    assert (result.sample_error, result.error_bound) == (1, 1)


@pytest.mark.parametrize("size", [1e-320, 1e304])
def test_inputs_at_the_ends_of_float64(size):
    x = size * X[:500].astype(np.float64)
    result = netcap.certify(chain([[1, 0.3]], dtype=np.float64), (x, X[:500] @ [1, 0.3] > 0), method="cell").certificate
    assert result.sample_error <= result.margin_loss <= result.error_bound <= 1


def test_the_classes_are_in_the_order_of_the_output():
    net, x = Net(), np.random.default_rng(0).normal(size=(3000, 2)).astype(np.float32)
    grid = net.Reshape(net.dense(net.input("n", 2), net.weights(6, 2)), np.array([0, 2, 3]))
    model = net.model(net.Flatten(net.Transpose(grid, perm=[0, 2, 1])))
    result = netcap.certify(model, (x, own_labels(model, x))).certificate
    assert result.sample_error == 0
    assert result.error_bound < 0.1


def test_a_tabular_model_is_certified_by_its_cell_alone():
    model, data = tabular_classifier(np.random.default_rng(0), 5000)
    y = session(model).run(None, data)[0].argmax(1)
    result = netcap.certify(model, (data, y)).certificate
    assert (result.method, result.sample_error) == ("cell", 0)
    assert result.error_bound < 0.3
    with pytest.raises(netcap.NetcapError, match="fills in or looks up"):
        netcap.certify(model, (data, y), method="path_norm", input_bound=100)


def test_a_quantized_model_takes_held_out_data():
    net, zero = Net(), np.array(0, np.int8)
    coarse = net.DequantizeLinear(net.QuantizeLinear(net.input("n", 2), 0.5, zero), 0.5, zero)
    model = net.model(net.dense(coarse, net.weights(2, 2), net.weights(2)))
    data = X, own_labels(model, X)
    assert netcap.certify(model, data, held_out=True).certificate.sample_error == 0
    with pytest.raises(netcap.NetcapError, match=r"quantized.*--held-out"):
        netcap.certify(model, data)


def test_a_network_far_too_large_gets_advice_without_a_search(tmp_path, monkeypatch):
    monkeypatch.delattr(cell, "CellSearch")
    model, x = chain(*random_layers(0, 20, 50, 3)), np.random.default_rng(0).normal(size=(300, 20)).astype(np.float32)
    np.savez(tmp_path / "data.npz", x=x, y=own_labels(model, x))
    arguments = saved(tmp_path, model), "--data", tmp_path / "data.npz"
    result = json_of("certify", *arguments)["certificate"]
    assert (result["error_bound"], result["vacuous"], result["sample_error"]) == (pytest.approx(1), True, 0)
    assert result["parameters_allowed"] < 300 < result["parameters"] < result["examples_needed"]
    for words in ("more parameters than there are examples", "examples, if", "parameters other than 0", "--held-out"):
        assert words in text_of(*arguments)
    assert "netcap.PathNorm" in text_of(*arguments)


def test_the_examples_that_a_vacuous_cell_asks_for_are_enough():
    model, x = chain(*random_layers(0, 5, 10, 3)), np.random.default_rng(0).normal(size=(300, 5)).astype(np.float32)
    y = own_labels(model, x)
    few = netcap.certify(model, (x, y)).certificate
    assert (few.vacuous, few.abandoned) == (True, None)
    copies = few.examples_needed // 300 + 1
    assert not netcap.certify(model, (np.tile(x, (copies, 1)), np.tile(y, copies))).certificate.vacuous


@pytest.mark.parametrize(
    ("delta", "chance"), [(0.05, "0.95,"), (1e-5, "0.99999,"), (1e-13, "1 - 1e-13,"), (5e-324, "1 - ")]
)
def test_the_probability_is_never_rounded_up(delta, chance):
    assert f"probability at least {chance}" in text_of(XOR, *DATA, "--delta", delta)


def test_the_exponents_neither_change_a_certificate_nor_stand_above_it():
    assert certificate("--p", 2) == certificate()
    assert "p = 2" not in text_of(XOR, *DATA, "--p", 2)


def test_the_columns_of_the_first_release_keep_their_places():
    header, _ = csv.reader(command("certify", XOR, *DATA, "--format", "csv").stdout.splitlines())
    released = "error_bound vacuous margin_loss complexity confidence sample_error constant_error samples delta j error"
    assert f"row_sums_log10 {released} method bits" in " ".join(header)


def test_options_that_make_no_sense_are_refused():
    assert "excludes" in refusal("certify", XOR, *DATA, "--held-out", "--method", "cell")
    for keywords, words in [
        ({"method": "cel"}, "'cell'"),
        ({"held_out": "test.npz"}, "True"),
        ({"delta": "x"}, "delta"),
    ]:
        with pytest.raises(netcap.NetcapError, match=words):
            netcap.certify(XOR, (X, Y), **keywords)
