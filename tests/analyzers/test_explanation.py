"""Shares of φ, against every path listed one by one."""

import csv
import math

import numpy as np
import pytest

from netcap import NetcapError, explain
from tests.support.brute_force import BruteForce
from tests.support.commands import FIXTURES, command, json_of, refusal, saved
from tests.support.nets import Net, chain, random_layers
from tests.support.random_dags import RandomDag


def listed_shares(listing, p):
    """For each unit, the part of the sum on the paths through it, and on those that start at its bias."""
    inputs = {unit for name in listing.inputs for unit in listing.layers[name]}
    through, from_bias = ({unit: 0.0 for units in listing.layers.values() for unit in units} for _ in range(2))

    def follow(unit, product, visited):
        amount = product * (1.0 if unit in inputs else abs(unit.bias) ** p)
        from_bias[unit] += 0.0 if unit in inputs else amount
        for each in (*visited, unit):
            through[each] += amount
        return amount + sum(follow(source, product * abs(w) ** p, (*visited, unit)) for source, w in unit.edges)

    ends = [entry for name in {listing.base(name) for name in listing.outputs} for entry in listing.entries[name]]
    total = sum(follow(unit, 1.0, ()) for entry in ends for unit, _ in entry.edges)
    return [
        (listing.levels[name], np.array([through[u] for u in units]) / total, sum(from_bias[u] for u in units) / total)
        for name, units in listing.layers.items()
    ]


@pytest.mark.parametrize("seed", range(40))
def test_shares_on_a_random_dag(seed):
    model, p = RandomDag(seed, steps=6).model, [1, 2, 7.5][seed % 3]
    expected = sorted(listed_shares(BruteForce(model), p), key=lambda layer: layer[0])
    found = explain(model, p).shares
    assert len(found) == len(expected)
    for layer, (level, units, bias_share) in zip(found, expected, strict=True):
        assert (layer.level, layer.idle_units) == (level, (units == 0).sum())
        assert layer.of_units.ravel() == pytest.approx(units, rel=1e-3, abs=1e-9)
        effective = units.sum() ** 2 / (units**2).sum() if units.any() else 0
        figures = (layer.share, layer.bias_share, layer.effective_units)
        assert figures == pytest.approx((units.sum(), bias_share, effective), rel=1e-3, abs=1e-9)
    assert sum(layer.bias_share if layer.level else layer.share for layer in found) == pytest.approx(1)


def rescaled_dag(seed, spread):
    """A random DAG of ReLU units, each of which is multiplied by a factor that its consumers take out again."""
    random, factors, net = np.random.default_rng(seed), np.random.default_rng(99), Net(dtype=np.float64)
    layers = [(net.input(1, 3), np.ones(3))]
    for is_last in [False] * 5 + [True]:
        own = np.ones(3) if is_last else 2.0 ** factors.uniform(-spread, spread, 3)
        sources = [layers[-1], *(layer for layer in layers[:-1] if random.random() < 0.4)]
        terms = [net.dense(name, own[:, None] * random.normal(size=(3, 3)) / theirs) for name, theirs in sources]
        layers.append((net.Relu(net.Add(net.Sum(*terms), own * random.normal(size=3))), own))
    return net.model()


@pytest.mark.parametrize("seed", range(10))
def test_rescaling_units_changes_no_share(seed):
    plain, rescaled = (explain(rescaled_dag(seed, spread), 1 + seed % 3) for spread in (0, 200))
    assert plain.report.measures["mu"] != rescaled.report.measures["mu"]
    for name, shares in plain.arrays().items():
        assert rescaled.arrays()[name] == pytest.approx(shares, rel=1e-8)


@pytest.mark.parametrize("scale", [1e30, 1e-30])
def test_beyond_the_range_of_float64(scale):
    explanation = explain(chain(*[scale * np.diag([1.0, 1.0, 0.0])] * 30, [[3.0, 1.0, 5.0]]), 2)
    assert abs(explanation.report.measures["phi"].log10) > 800
    for layer in explanation.shares[:-1]:
        assert layer.of_units.ravel() == pytest.approx([0.9, 0.1, 0])
        assert (layer.share, layer.effective_units, layer.idle_units) == (1, pytest.approx(1 / 0.82), 1)


def test_what_has_no_shares():
    with pytest.raises(NetcapError, match="phi is 0"):
        explain(chain([[1.0]], [[0.0]]))
    with pytest.raises(NetcapError, match="p must be finite"):
        explain(FIXTURES / "chain.onnx", math.inf)


def test_a_saved_layer_has_the_shape_and_order_of_its_tensor(tmp_path):
    net = Net()
    x = net.input(1, 2, 3)
    net.MatMul(np.array([[1, 0], [0, 1], [1, 1], [0, 0]], np.float32), x)
    net.nodes[-1].output[0] = "file"
    explain(net.model(), save=tmp_path / "shares.npz")
    with np.load(tmp_path / "shares.npz") as shares:
        assert shares["x"] == pytest.approx(np.full((1, 2, 3), 1 / 6))
        assert shares["file"] == pytest.approx(np.array([[[1] * 3, [1] * 3, [2] * 3, [0] * 3]]) / 12)


def test_every_format_has_the_same_shares(tmp_path):
    path = saved(tmp_path, chain(*random_layers(0, 3, 4, 2)))
    shares = json_of("explain", path)["shares"]
    rows = list(csv.DictReader(command("explain", path, "--format", "csv").stdout.splitlines()))
    assert [float(row["share"]) for row in rows] == [layer["share"] for layer in shares]
    for form in ("table", "markdown"):
        assert f"{100 * shares[0]['share']:.3g}%" in command("explain", path, "--format", form).stdout


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ([([[1.0]], [99.0]), [[1.0]]], "Only 1% of phi starts at the inputs"),
        ([[[1.0, 1.0], [0.0, 0.0]], [[1.0, 1.0]]], "passes through 1 unit"),
        ([[[100.0]] + [[0.01]] * 9, [[1.0] * 10]], "concentrated in t1, where in effect 1.0 of 10 units"),
        ([np.ones((4, 2)), np.ones((1, 4))], "spread widely"),
    ],
)
def test_the_table_ends_with_what_stands_out(layers, words, tmp_path):
    ending = command("explain", saved(tmp_path, chain(*layers))).stdout.split("\n\n")[-1]
    assert words in " ".join(ending.split())


@pytest.mark.parametrize("name", ["chain.onnx", "cnn.onnx"])
def test_the_picture_has_bars_or_a_heat_map(name, tmp_path):
    assert command("explain", FIXTURES / name, "--plot", tmp_path / "shares.svg").exit_code == 0
    assert ("at a position" in (tmp_path / "shares.svg").read_text()) == (name == "cnn.onnx")


def test_saving_never_replaces_the_model(tmp_path):
    path = saved(tmp_path, chain([[1.0]]))
    (tmp_path / "link.npz").symlink_to(path)
    for target in (path, tmp_path / "link.npz"):
        assert ".npz" in refusal("explain", path, "--save", target)
    assert explain(path).shares[0].share == 1


@pytest.mark.parametrize("name", ["n" * 70_000, "\N{SNOWMAN}" * 30_000, "a\0"], ids=["long", "wide", "NUL"])
def test_any_name_can_be_saved(tmp_path, name):
    model = chain([[1, 2]], [[3]])
    model.graph.node[1].output[0] = model.graph.node[2].input[0] = f"{name}1"
    model.graph.node[2].output[0] = model.graph.output[0].name = f"{name}2"
    explain(model, save=tmp_path / "shares.npz")
    with np.load(tmp_path / "shares.npz") as saved:
        assert [saved[key].size for key in saved.files] == [2, 1, 1]


@pytest.mark.parametrize("keywords", [{"save": 1}, {"save": b"a.npz"}, {"progress": 1}])
def test_an_argument_of_the_wrong_type_is_refused(keywords):
    with pytest.raises(NetcapError, match="must be "):
        explain(chain([[1, 2]]), **keywords)
