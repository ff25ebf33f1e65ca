"""The exponent of the matrices' spectra, as a measure and in the listing of tensors."""

import numpy as np
import pytest
from safetensors.numpy import save_file

import netcap
from netcap.analyzers.matrices import spectrum
from netcap.limits import SizeLimit
from tests.support.commands import json_of
from tests.support.nets import Net, chain


def with_eigenvalues(values, rows, seed=0):
    random = np.random.default_rng(seed)
    left, right = (np.linalg.qr(random.normal(size=(size, len(values))))[0] for size in (rows, len(values)))
    return left * np.sqrt(values) @ right


def by_definition(matrix):
    values = np.sort(np.linalg.svd(np.float64(matrix).reshape(len(matrix), -1), compute_uv=False) ** 2)
    values, fits = values[values >= 1e-9 * values[-1]], []
    for tail in (values[start:] for start in range(len(values) - 1)):
        alpha = 1 + len(tail) / np.log(tail / tail[0]).sum()
        gaps = [abs(1 - (each / tail[0]) ** (1 - alpha) - i / len(tail)) for i, each in enumerate(tail)]
        fits.append((max(gaps), alpha))
    return min(fits)[1]


def alpha_of(**state):
    return netcap.analyze(state, arch="none", measure="alpha").measures["alpha"]


@pytest.mark.parametrize("exponent", [2.0, 3.0, 5.0])
def test_it_recovers_the_exponent_of_a_drawn_tail(exponent):
    random = np.random.default_rng(0)
    values = np.r_[random.uniform(0, 1, 100), 1 + random.pareto(exponent - 1, 500)]
    assert alpha_of(w=np.float32(with_eigenvalues(values, 700))).value == pytest.approx(exponent, rel=0.12)


def test_it_is_the_mean_over_the_matrices_that_have_one(monkeypatch):
    monkeypatch.setattr(spectrum, "_BLOCK_ENTRIES", 64)
    random = Net().weights
    fitted = {"tall": random(50, 20), "kernel": random(24, 4, 3, 3), "low": random(40, 9) @ random(9, 40)}
    others = {"narrow": random(19, 90), "zero": np.zeros((20, 20)), "even": with_eigenvalues(np.ones(20), 30)}
    expected = np.mean([by_definition(each) for each in fitted.values()])
    assert alpha_of(**fitted, **others).value == pytest.approx(expected)
    assert alpha_of(**others) is None
    assert alpha_of(w=1e-200 * np.float64(fitted["tall"])).value == pytest.approx(by_definition(fitted["tall"]))


def test_with_a_graph_the_scales_are_folded_in():
    net = Net()
    weight, gains = net.weights(30, 25), net.weights(30)
    net.Mul(net.MatMul(net.input("n", 25), weight.T.copy()), gains)
    for model in (net.model(), chain(gains[:, None] * weight)):
        found = netcap.analyze(model, measure="alpha").measures["alpha"]
        assert found.value == pytest.approx(by_definition(gains[:, None] * weight), rel=1e-5)


def test_a_matrix_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(spectrum, "SIDE", SizeLimit(20, "rows", ""))
    state = {"w": Net().weights(21, 30)}
    for call in (lambda: alpha_of(**state), lambda: netcap.tensors(state, spectra=True)):
        with pytest.raises(netcap.NetcapError, match="'w' has 21 rows"):
            call()


def test_the_listing_has_each_matrixs_spectrum(tmp_path):
    random, path = Net().weights, tmp_path / "model.safetensors"
    state = {"large": random(30, 40), "small": np.diag([3.0, 4.0]), "zero": np.zeros((2, 2)), "bias": random(30)}
    save_file(state | {"broken": np.full((20, 20), np.nan)}, path)
    shares = []
    spectra = netcap.tensors(path, spectra=True, progress=shares.append).spectra
    largest = np.linalg.norm(state["large"], 2)
    expected = [largest, np.square(state["large"]).sum() / largest**2, by_definition(state["large"])]
    assert [each.value for each in spectra["large"]] == pytest.approx(expected, rel=1e-5)
    assert [spectra[name] for name in ("small", "zero", "broken")] == [(4, 25 / 16, None), (0, 0, None), (None,) * 3]
    assert (shares == sorted(shares), shares[-1]) == (True, 1)

    entries = json_of("tensors", path, "--spectra")["tensors"]
    assert {entry["name"] for entry in entries if "alpha" in entry} == state.keys() - {"bias"} | {"broken"}
    assert netcap.tensors(path).spectra is None


def test_an_orthogonal_matrix_has_no_alpha():
    orthogonal = np.linalg.qr(np.random.default_rng(0).normal(size=(64, 64)))[0].astype(np.float32)
    assert netcap.analyze({"w": orthogonal}, arch="none", measure="alpha").measures["alpha"] is None
