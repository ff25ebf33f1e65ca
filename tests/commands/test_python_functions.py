"""Each Python function gives what its command prints."""

import math

import pytest

import netcap
from tests.support.commands import FIXTURES, json_of, saved
from tests.support.nets import chain

CHAIN, SKIPS = str(FIXTURES / "chain.onnx"), str(FIXTURES / "skips.onnx")


def test_compare():
    reports = netcap.compare([CHAIN, SKIPS], p=2)
    assert [report.to_dict() for report in reports] == json_of("compare", CHAIN, SKIPS, "--p", 2)
    assert netcap.compare([chain([[2]]), chain([[6]])], jobs=2)[1].ratios["phi"].value == 3


def test_certify():
    model, data = str(FIXTURES / "xor.onnx"), FIXTURES / "xor.npz"
    assert netcap.certify(model, data, delta=0.1).to_dict() == json_of("certify", model, "--data", data, "--delta", 0.1)


def test_an_exceeded_budget_is_a_result():
    (verdict,) = netcap.check([CHAIN], max={"phi": 100.5, "mu": "1e726"})
    assert not verdict.passed
    assert verdict.to_dict() == json_of("check", CHAIN, "--max", "phi=100.5", "--max", "mu=1e726", status=1)


def test_check_tells_models_in_memory_apart():
    assert [each.passed for each in netcap.check([chain([[2]]), chain([[6]])], max={"phi": 3})] == [True, False]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: netcap.check([CHAIN, "gone.onnx"], max={"phi": 1e9}), "gone.onnx: no such file"),
        (lambda: netcap.check([], max={"phi": 1e9}), "no model"),
        (lambda: netcap.check([CHAIN], max={"phi": math.inf}), "not a finite number"),
        (lambda: netcap.compare([CHAIN, "gone.onnx"]), "gone.onnx: no such file"),
        (lambda: netcap.analyze(CHAIN, arch={"layers": []}), "TOML or ONNX file"),
        (lambda: netcap.analyze(CHAIN, input_bund=2), "Did you mean 'input_bound'?"),
        (lambda: netcap.analyze_many([CHAIN], input_bund=2), "Did you mean 'input_bound'?"),
        (lambda: netcap.rewrite(CHAIN, "unit", input_bund=2), "Did you mean 'input_bound'?"),
        (lambda: netcap.check([CHAIN], max={"phi": 1}, input_bund=2), "Did you mean 'input_bound'?"),
    ],
)
def test_a_failure_raises(call, words):
    with pytest.raises(netcap.NetcapError, match=words):
        call()


def test_the_output_of_rewrite_names_a_tensor(tmp_path):
    model = saved(tmp_path, chain([[1, 2]], [[3]], [[5]]))
    result = json_of("rewrite", model, "--to", "unit", "--output", "t2", "-o", tmp_path / "unit.onnx")
    assert [result[side]["measures"]["phi"]["value"] for side in ("before", "after")] == pytest.approx([9, 9])


def test_rewrite_warns_of_a_guess():
    with pytest.warns(UserWarning, match="assumed"):
        netcap.rewrite(FIXTURES / "chain.safetensors", "unit")
