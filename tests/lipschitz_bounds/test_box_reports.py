"""--box in `netcap lipschitz`, in the measures and in a gate."""

import csv

import numpy as np
import pytest

import netcap
from netcap.lipschitz_bounds.box import bound
from tests.support.commands import FIXTURES, command, json_of, refusal, saved
from tests.support.nets import Net, chain, random_layers
from tests.support.slopes import assert_confirmed

MODEL = chain(*random_layers(0, 3, 10, 10, 2))
# Its slope is 1 below 1, 101 up to 2, and 3 above.
RAMP = chain(([[1.0], [1.0], [1.0]], [9.0, -1.0, -2.0]), [[1.0, 100.0, -98.0]])


def test_the_witness_lies_in_the_box_and_keeps_its_constants():
    lower, upper = np.array([0.1, 1.4, -30.0]), np.array([0.3, 1.4, 2.0])
    result, everywhere = netcap.lipschitz(MODEL, box=(lower, upper)), netcap.lipschitz(MODEL)
    assert_confirmed(MODEL, result)
    for norm, bracket in result.slopes.items():
        assert ((lower <= bracket.witness) & (bracket.witness <= upper)).all()
        assert bracket.ratio < 1.05
        assert bracket.upper < everywhere.slopes[norm].upper
    assert not result.report.warnings


def test_the_measures_are_the_upper_slopes_on_every_run(tmp_path):
    path, flags = saved(tmp_path, MODEL), ("--box", "-1:1", "--max-boxes", 101)
    result, report = json_of("lipschitz", path, *flags), json_of("analyze", path, *flags)
    assert result == json_of("lipschitz", path, *flags)
    assert result["box"] == report["box"]
    for norm, name in (("2", "lipschitz_2_on_box"), ("inf", "lipschitz_on_box")):
        assert result["slopes"][norm]["upper"] == report["measures"][name]
        assert 1 < result["slopes"][norm]["boxes"] <= 101
    rows = csv.DictReader(command("lipschitz", path, *flags, "--format", "csv").stdout.splitlines())
    assert [int(row["boxes"]) for row in rows] == [result["slopes"]["2"]["boxes"]] * 2


def test_several_boxes_give_the_worst_and_not_what_lies_between(tmp_path, full_search):
    path = tmp_path / "two.vnnlib"
    path.write_text("(assert (or (<= 0 X_0 0.9) (<= 2.1 X_0 3))) (assert (<= Y_0 0))")
    result = netcap.lipschitz(RAMP, box=path)
    for norm, bracket in result.slopes.items():
        assert [bracket.lower.value, bracket.upper.value] == pytest.approx([3, 3], rel=1e-3)
        assert result.stages[-1].lower[norm].value == pytest.approx(3)
    assert sum("has 2 boxes" in note or "outputs is ignored" in note for note in result.assumptions) == 2


def test_a_wide_bracket_says_what_would_help():
    (warning,) = netcap.lipschitz(MODEL, box="-1:1", max_boxes=1).report.warnings
    assert "A higher --max-boxes" in warning


def test_the_advice_follows_the_splitting_while_another_bound_is_the_best():
    result = netcap.lipschitz(chain(*random_layers(0, 2, *[12] * 7, 2)), box="-1:1", max_boxes=32)
    assert "splitting" not in result.slopes["2"].method
    assert "A higher --max-boxes" in result.report.warnings[0]


def test_more_boxes_are_not_advised_where_units_share_a_kink():
    """relu(x) - relu(x) is 0, but round the kink the two units are bounded apart."""
    model = chain([[1.0, 1.0], [1.0, 1.0]], [[1.0, -1.0]])
    assert "may not help" in netcap.lipschitz(model, box="-1:1", max_boxes=64).report.warnings[0]


def test_the_default_stops_by_a_count_of_operations(monkeypatch):
    monkeypatch.setattr(bound, "_DEFAULT_WORK", 1)
    assert [netcap.lipschitz(MODEL, box="-1:1", max_boxes=most).slopes["2"].boxes for most in (None, 5)] == [1, 5]


def test_a_network_that_is_too_deep_gets_the_bound_for_all_inputs(monkeypatch):
    monkeypatch.setattr(bound, "_MOST_WORK_AT_FIRST", 1e6)
    result = netcap.lipschitz(MODEL, box="0:0.1")
    assert (result.slopes["2"].upper, result.slopes["2"].boxes) == (result.report.measures["lipschitz_2"], 0)
    assert "those for all inputs" in result.report.warnings[0]


def test_a_box_of_one_point_warns():
    result = netcap.lipschitz(MODEL, box="0.1:0.1")
    assert [bracket.upper for bracket in result.slopes.values()] == [0, 0]
    assert "fixes every input" in result.report.warnings[0]


def test_a_box_is_never_read_in_the_wrong_units_of_a_quantized_input():
    net = Net()
    x = net.DequantizeLinear(net.input(1, 1, dtype=np.uint8), np.array(0.5, np.float32), np.array(10, np.uint8))
    net.Relu(net.dense(x, [[2.0]], [4.0]))
    assert "quantized" in netcap.analyze(net.model(), box="0:255").undefined["lipschitz_on_box"]


def test_progress_shows_the_bracket_closing():
    shares, texts = [], []
    result = netcap.lipschitz(MODEL, box="-1:1", progress=shares.append, describe=texts.append)
    assert shares == sorted(shares)
    assert result.slopes["2"].upper.text(4) in texts[-1]
    uppers = [stage.upper["2"] for stage in result.stages]
    assert uppers == sorted(uppers, reverse=True)
    assert uppers[0] > uppers[-1]


@pytest.mark.parametrize("model", ["skips.onnx", "cnn.onnx"])
def test_the_plot_names_both_ends(model, tmp_path):
    flags = ("--box", "0:1", "--max-boxes", 20, "--plot", tmp_path / "bracket.svg")
    assert command("lipschitz", FIXTURES / model, *flags).exit_code == 0
    picture = (tmp_path / "bracket.svg").read_text()
    assert all(text in picture for text in ("upper, proved", "lower, seen", "linf", ">10<"))
    assert "mathdefault" not in picture


def test_flags_that_need_a_box_say_so(tmp_path):
    for flags in (("--max-boxes", 3), ("--plot", tmp_path / "bracket.png")):
        assert "Give --box" in refusal("lipschitz", FIXTURES / "xor.onnx", *flags)


def test_a_witness_never_replaces_the_box(tmp_path):
    np.savez(path := tmp_path / "box.npz", lower=0, upper=1)
    assert "is an input" in refusal("lipschitz", FIXTURES / "xor.onnx", "--box", path, "--witness", path)


def test_a_budget_holds_a_model_to_its_box(tmp_path):
    saved(tmp_path, RAMP)
    box, config = tmp_path / "range.vnnlib", tmp_path / "netcap.toml"
    budget = '[[budget]]\nmodels = "model.onnx"\nbox = "range.vnnlib"\n'
    config.write_text(budget + "max = { lipschitz_on_box = 4 }")
    for limits, status in (("0 X_0 1.001", 1), ("2.5 X_0 3", 0)):
        box.write_text(f"(assert (<= {limits}))")
        assert command("check", "--config", config).exit_code == status

    config.write_text(budget + 'baseline = "baseline.json"\nmax_ratio = { lipschitz_2_on_box = 1.1 }')
    assert command("check", "--config", config, "--update-baseline").exit_code == 0
    box.write_text("; the same box\n(assert (>= 3 X_0 2.5))")
    assert command("check", "--config", config).exit_code == 0
    box.write_text("(assert (<= 0 X_0 0.5))")
    result = command("check", "--config", config)
    assert (result.exit_code, "on another box" in result.stderr) == (2, True)


def test_a_baseline_with_another_max_boxes_is_not_compared(tmp_path):
    budget = {"box": "0:1", "max_ratio": {"lipschitz_on_box": 1.1}, "baseline": tmp_path / "baseline.json"}
    assert netcap.check([FIXTURES / "xor.onnx"], max_boxes=1, update_baseline=True, **budget)[0].passed
    with pytest.raises(netcap.NetcapError, match="another max_boxes"):
        netcap.check([FIXTURES / "xor.onnx"], max_boxes=20, **budget)
