"""`netcap lipschitz`: its brackets, and witnesses that onnxruntime confirms."""

import csv
import math
from dataclasses import replace

import numpy as np
import onnx
import pytest

import netcap
from netcap.analyzers.slopes import bracket_slopes
from netcap.graph import activations
from netcap.loaders import load
from netcap.options import Options
from tests.support.activations import Softsign
from tests.support.commands import FIXTURES, command, json_of, refusal, saved
from tests.support.nets import Net, chain, random_layers, with_activation
from tests.support.random_dags import RandomDag
from tests.support.slopes import assert_confirmed, slope_in_onnxruntime


def test_the_witness_lies_in_the_box_and_shows_the_slope(tmp_path):
    path, target = FIXTURES / "cnn.onnx", tmp_path / "pairs.npz"
    result = json_of("lipschitz", path, "--input-bound", 0.1, "--witness", target)
    assert result["slopes"]["2"]["upper"] == result["measures"]["lipschitz_2"]
    assert result["measures"] == json_of("analyze", path, "--measure", "lipschitz_2")["measures"]
    for norm, bracket in result["slopes"].items():
        pair = np.load(target)[f"x_{norm}"]
        assert (pair.dtype, list(pair.shape)) == (np.float64, [2, *next(iter(result["input_shapes"].values()))])
        assert np.abs(pair).max() <= 0.1
        assert slope_in_onnxruntime(onnx.load(path), pair, norm) == pytest.approx(bracket["lower"]["value"], rel=4e-3)
    assert json_of("lipschitz", path, "--input-bound", 0.1) == result


@pytest.mark.parametrize("seed", range(20))
def test_random_dags_are_bracketed(seed):
    dag = RandomDag(seed)
    if len(dag.model.graph.input) > 1:
        with pytest.raises(netcap.NetcapError, match="one input"):
            netcap.lipschitz(dag.model)
    else:
        assert_confirmed(dag.model, netcap.lipschitz(dag.model))


ACTIVATIONS = {
    **{name: {} for name in ("Relu", "Abs", "Tanh", "Sigmoid", "Selu", "Softplus", "HardSwish", "Gelu", "Mish")},
    "LeakyRelu": {"alpha": -2.0},
    "Elu": {"alpha": 3.0},
    "Celu": {"alpha": 0.5},
    "HardSigmoid": {"alpha": -1.5},
}
SPELLED_OUT = {
    "PRelu": lambda net, x: net.PRelu(x, 2 * net.weights(1)),
    "Clip": lambda net, x: net.Clip(x, -0.5, 0.25),
    "GeluTanh": lambda net, x: net.Gelu(x, approximate="tanh"),
    "Silu": lambda net, x: net.Mul(x, net.Sigmoid(x)),
}


def activated(net, name, x):
    return SPELLED_OUT[name](net, x) if name in SPELLED_OUT else net.add(name, x, **ACTIVATIONS[name])


def test_every_activation_is_tried():
    kinds = {name for name, each in vars(activations).items() if isinstance(getattr(each, "kind", None), str)}
    assert kinds == {*ACTIVATIONS, *SPELLED_OUT}


@pytest.mark.parametrize("name", [*ACTIVATIONS, *SPELLED_OUT])
def test_every_activation_is_bracketed_in_a_chain_and_around_a_max_pool(name):
    net = Net(opset=20)
    x = activated(net, name, net.Conv(net.input(1, 1, 6), net.weights(2, 1, 2), net.weights(2)))
    x = net.Flatten(net.MaxPool(x, kernel_shape=[2]))
    for sources, units in [(8, 3), (3, 3)]:
        x = activated(net, name, net.dense(x, net.weights(units, sources), net.weights(units)))
    net.dense(x, net.weights(2, 3))
    assert_confirmed(net.model(), netcap.lipschitz(net.model()))


@pytest.mark.parametrize("name", [*ACTIVATIONS, *SPELLED_OUT])
def test_the_bracket_closes_for_one_unit(name, full_search):
    net = Net(opset=20)
    net.dense(activated(net, name, net.dense(net.input(1, 2), [[3.0, -4.0]])), [[2.0]])
    result = netcap.lipschitz(net.model())
    assert_confirmed(net.model(), result)
    assert all(1 <= bracket.ratio <= 1.02 for bracket in result.slopes.values())


def test_a_narrow_cliff_is_found(full_search):
    net = Net(dtype=np.float64)
    net.Clip(net.dense(net.input(1, 1), [[1e7]], [-3.3e6]), 0.0, 1.0)
    result = netcap.lipschitz(net.model())
    assert all(bracket.lower >= 0.98e7 for bracket in result.slopes.values())
    assert_confirmed(net.model(), result, np.float64)


def test_the_search_starts_from_examples_without_labels(tmp_path):
    """The only slope is near one corner of a box with 60 dimensions."""
    corner = np.random.default_rng(5).choice([-1.0, 1.0], 60)
    path = saved(tmp_path, chain(([corner], [-55.0]), [[1.0]]))
    unseen = json_of("lipschitz", path)
    assert (unseen["slopes"]["2"]["lower"]["value"], unseen["slopes"]["2"]["ratio"]) == (0, None)
    assert "No l2 slope was seen" in unseen["warnings"][0]
    np.savez(tmp_path / "x.npz", x=[2 * corner])
    seen = json_of("lipschitz", path, "--data", tmp_path / "x.npz")
    assert seen["slopes"]["2"]["lower"]["value"] == pytest.approx(math.sqrt(60), rel=0.02)
    assert any("clipped" in note for note in seen["notes"])


def test_a_huge_box_does_not_hide_the_slope_near_zero(full_search):
    result = netcap.lipschitz(chain(np.eye(6), np.ones((1, 6)), activation="Tanh"), input_bound=1e6)
    assert all(bracket.ratio <= 1.05 for bracket in result.slopes.values())


def test_rounding_noise_is_not_taken_for_a_slope():
    model = chain(([[1.0]], [1e9]), ([[1.0]], [-1e9]), dtype=np.float64)
    result = netcap.lipschitz(model, input_bound=0.7)
    assert 0.9 <= result.slopes["2"].lower <= 1 + 1e-6
    assert "too fine for float32" in result.report.warnings[0]
    assert_confirmed(model, result, np.float64)


def test_a_network_of_zeros_and_one_beyond_float64():
    zero = netcap.lipschitz(chain([[0.0, 0.0]], [[1.0]])).slopes["inf"]
    assert (zero.lower, zero.upper, zero.ratio) == (0, 0, 1)
    huge = netcap.lipschitz(chain([[1e200]], [[1e200]], dtype=np.float64)).slopes["2"]
    assert (huge.lower, huge.upper.log10) == (0, pytest.approx(400))


def test_whole_numbers_get_a_witness_of_whole_numbers():
    net = Net()
    net.dense(net.Cast(net.input(1, 2, dtype=np.uint8), to=1), [[3.0, -4.0]])
    result = netcap.lipschitz(net.model(), input_bound=255)
    assert_confirmed(net.model(), result, np.uint8)
    assert [each.lower.value for each in result.slopes.values()] == pytest.approx([5, 7], rel=0.01)


@pytest.mark.parametrize("output_format", ["table", "markdown", "json", "csv"])
def test_every_format_says_that_a_head_was_cut_off(output_format, tmp_path):
    net = Net()
    net.Mul(net.Tanh(net.dense(net.input(1, 1), [[1.0]])), 10.0)
    shown = command("lipschitz", saved(tmp_path, net.model()), "--format", output_format)
    assert "not for the file's own output" in " ".join(shown.output.replace("\\", "").split())
    if output_format == "table":
        assert ["l2", "1", "1", "1", "operator", "norms"] in [line.split() for line in shown.stdout.splitlines()]
    if output_format == "csv":
        rows = list(csv.DictReader(shown.stdout.splitlines()))
        assert [(row["norm"], round(float(row["upper"]), 9)) for row in rows] == [("2", 1), ("inf", 1)]


def test_the_table_rounds_outward(tmp_path):
    shown = command("lipschitz", saved(tmp_path, chain([[1.2345651]], dtype=np.float64))).stdout
    assert ["l2", "1.23456", "1.23457"] in [line.split()[:3] for line in shown.splitlines()]


def test_lookups_are_refused(tmp_path):
    net = Net()
    net.dense(net.Flatten(net.Gather(net.weights(5, 2), net.input(1, 1, dtype=np.int64))), net.weights(1, 2))
    assert "looks its input up" in refusal("lipschitz", saved(tmp_path, net.model()))


def test_a_network_with_gates_has_no_slope(tmp_path):
    net = Net()
    x = net.input(1, 2)
    net.dense(net.Mul(net.dense(x, [[1.0, 2.0]]), net.Sigmoid(net.dense(x, [[5.0, 7.0]]))), [[3.0]])
    path = saved(tmp_path, net.model())
    for flags in ((), ("--box", "0:1"), ("--box", "0:0")):
        assert "has gated units" in refusal("lipschitz", path, *flags)
    report = netcap.analyze(path, measure="lipschitz_2", box="0:1")
    for name in ("lipschitz_2", "lipschitz_2_on_box", "lipschitz_on_box"):
        assert report.measures[name] is None
        assert "has gated units" in report.undefined[name]
        assert command("check", path, "--box", "0:1", "--max", f"{name}=1e9").exit_code == 2


def test_a_witness_never_replaces_an_input(tmp_path):
    path, data = saved(tmp_path, chain([[1.0]])), tmp_path / "x.npz"
    np.savez(data, x=np.ones((1, 1)))
    (tmp_path / "link.npz").symlink_to(path)
    before = path.read_bytes(), data.read_bytes()
    for target in (path, data, tmp_path / "link.npz"):
        assert "is an input" in refusal("lipschitz", path, "--data", data, "--witness", target)
    assert ".npz" in refusal("lipschitz", path, "--witness", tmp_path / "other.onnx")
    assert "folder" in refusal("lipschitz", path, "--witness", tmp_path / "absent" / "pairs.npz")
    assert (path.read_bytes(), data.read_bytes()) == before


def test_a_gate_holds_a_model_to_the_bound(tmp_path):
    path = saved(tmp_path, chain(*random_layers(0, 3, 8, 2)))
    bound = netcap.lipschitz(path).slopes["2"].upper.value
    statuses = [command("check", path, "--max", f"lipschitz_2={bound * share}").exit_code for share in (1, 0.999)]
    assert statuses == [0, 1]


def test_progress_goes_forward():
    shares = []
    netcap.lipschitz(FIXTURES / "skips.onnx", progress=shares.append)
    assert shares == sorted(shares)
    assert 0 <= shares[0] < 0.9 < shares[-1] <= 1


def test_a_new_activation_needs_only_its_class():
    model = load(chain([[3.0]], [[2.0]]), Options())
    model = replace(model, graph=with_activation(model.graph, Softsign()))
    for bracket in bracket_slopes("softsign", model, Options(), print, print).slopes.values():
        assert 5.8 < bracket.lower <= 6 <= bracket.upper < 6.01


@pytest.mark.parametrize("wide", [3, 1100])
def test_a_tensor_that_is_several_outputs_counts_each_time(wide):
    net = Net()
    y = net.Relu(net.dense(net.input(1, wide), np.eye(wide, dtype=np.float32)))
    model = net.model(y, net.Identity(y), net.Transpose(y), net.Flatten(y))
    result = netcap.lipschitz(model)
    assert_confirmed(model, result)
    assert [each.lower.value for each in result.slopes.values()] == pytest.approx([2, 1], rel=0.02)
    assert netcap.analyze(model, measure="lipschitz_2").measures["lipschitz_2"].value == pytest.approx(2)


@pytest.mark.parametrize(
    "model",
    [
        chain(([[1.0]], [-20.0]), [[1e8]], activation="Sigmoid"),
        chain([[1e-9]], [[1e9]], activation="Elu"),
        chain([[1e-25]], [[1e-25]], [[1e25]], [[1e25]], activation="Identity"),
        chain([[1e30]], [[1e30]], [[1e-30]], [[1e-30]], activation="Identity"),
    ],
    ids=["saturated", "small", "underflow", "overflow"],
)
def test_a_witness_that_float32_cannot_show_says_so(model):
    result = netcap.lipschitz(model)
    for norm, bracket in result.slopes.items():
        assert bracket.ratio is not None
        if not any(f"l{norm} witness is too fine for float32" in warning for warning in result.report.warnings):
            assert slope_in_onnxruntime(model, bracket.witness, norm) == pytest.approx(bracket.lower.value, rel=0.01)


def test_the_report_says_what_the_bound_is_proved_for():
    model = chain([[1.0]], dtype=np.float16)
    result = netcap.lipschitz(model)
    assert any("computes in float16" in warning for warning in result.report.warnings)
    for notes in (result.assumptions, netcap.analyze(model, measure="lipschitz_2").notes):
        assert sum("as netcap reads it" in note for note in notes) == 1


@pytest.mark.parametrize("keywords", [{"witness": 1}, {"witness": b"a.npz"}, {"witness": "a\0.npz"}, {"progress": 1}])
def test_an_argument_of_the_wrong_type_is_refused(keywords):
    with pytest.raises(netcap.NetcapError, match="must be"):
        netcap.lipschitz(FIXTURES / "xor.onnx", **keywords)
