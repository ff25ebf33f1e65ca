"""Checkpoints that are read as stacks of dense layers, in the ways that frameworks save them."""

import json
import os

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import netcap
from netcap import NetcapError
from tests.support.checkpoints import assert_same_network, norm_state, state_of
from tests.support.commands import FIXTURES, command, json_of, refusal
from tests.support.nets import Net, chain, random_layers

LAYERS = random_layers(0, 4, 4, 4, 4)
REFERENCE = chain(*LAYERS)
STATE = state_of(["0", "2", "10"], LAYERS)


def test_an_assumed_graph_says_so_first():
    result = command("analyze", FIXTURES / "chain.safetensors")
    assert result.stdout.startswith("fc1 -> fc2 -> fc3: ReLU and no skips assumed.")
    assert "assumed" in command("analyze", FIXTURES / "chain.safetensors", "--format", "csv").stderr
    assert assert_same_network(FIXTURES / "chain.safetensors", FIXTURES / "chain.onnx").network.graph == "assumed"
    assert json_of("analyze", FIXTURES / "chain.safetensors", "--arch", "chain")["network"]["graph"] == "arch"


@pytest.mark.parametrize(
    "names",
    [
        ["0", "2", "10"],
        ["dense", "dense_1", "dense_2"],
        ["0.0", "1.0", "2"],
        ["net.fc1", "net.fc2", "net.fc3"],
        ["module._orig_mod.0", "module._orig_mod.1", "module._orig_mod.2"],
    ],
)
def test_numbers_in_names_give_the_order(names):
    assert_same_network(dict(reversed(state_of(names, LAYERS).items())), REFERENCE)


def test_shapes_give_the_order_if_only_one_fits():
    layers = random_layers(1, 2, 3, 4, 5)
    assert_same_network(state_of(["z", "a", "m"], layers), chain(*layers))
    for names, own, words in [
        (["z", "a", "m"], LAYERS, "neither names nor shapes"),
        (["fc3", "fc2", "fc1"], layers, "do not form one chain"),
        (["fc1", "fc_1", "fc2"], LAYERS, "neither names nor shapes"),
    ]:
        with pytest.raises(
            NetcapError, match=f"(?s){words}.*--arch graph.onnx.*optimize=False.*netcap arch.*netcap tensors"
        ):
            netcap.analyze(state_of(names, own))


def test_layers_in_different_modules_need_confirming():
    layers = random_layers(1, 2, 3, 4, 5)
    state = state_of(["encoder.0", "encoder.2", "head"], layers)
    with pytest.raises(NetcapError, match="different modules"):
        netcap.analyze(state)
    assert_same_network(state, chain(*layers), arch="chain")


@pytest.mark.parametrize(
    ("config", "runs"),
    [({"hidden_act": "gelu"}, False), ({"model": {"activationFn": "nn.Tanh"}}, False), ({"activation": "ReLU"}, True)],
)
def test_a_config_that_names_another_activation(tmp_path, config, runs):
    save_file(STATE, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config | {"action_space": "discrete"}))
    assert command("analyze", tmp_path / "model.safetensors").exit_code == (0 if runs else 2)
    assert command("analyze", tmp_path, "--arch", "chain").exit_code == (0 if runs else 2)
    (tmp_path / "config.json").write_text(json.dumps({"output_activation": "softmax"}))
    assert json_of("analyze", tmp_path, "--arch", "chain")["warnings"] == []


@pytest.mark.parametrize("template", ["params/Dense_{}/{}", "dense_{}/{}:0"])
def test_kernels_are_transposed(template):
    state = {
        template.format(i, leaf): v for i, (w, b) in enumerate(LAYERS) for leaf, v in (("kernel", w.T), ("bias", b))
    }
    assert_same_network(state, REFERENCE)


def with_norm(relu_first, epsilon=1e-5, widths=(3, 5, 2)):
    (w1, b1), (w2, b2) = layers = random_layers(2, *widths)
    net = Net()
    x = net.dense(net.input(1, widths[0]), np.float32(w1), np.float32(b1))
    x = net.BatchNormalization(net.Relu(x) if relu_first else x, *norm_state("", widths[1]).values(), epsilon=epsilon)
    return layers, net.model(net.dense(x if relu_first else net.Relu(x), np.float32(w2), np.float32(b2)))


@pytest.mark.parametrize(
    ("dense", "norm", "relu_first", "graph"),
    [
        (["0", "3"], "1", False, "arch"),
        (["0", "3"], "2", True, "arch"),
        (["0", "4"], "2", False, "assumed"),
        (["0.0", "1.0"], "0.1", False, "assumed"),
        (["fc1", "fc2"], "norm", False, "assumed"),
    ],
)
def test_where_batch_norm_goes(dense, norm, relu_first, graph):
    layers, reference = with_norm(relu_first)
    state = state_of(dense, layers) | norm_state(norm, 5) | {f"{norm}.num_batches_tracked": np.array(7)}
    assert assert_same_network(state, reference, arch="chain").network.graph == graph


def test_batch_norm_of_an_ambiguous_width_goes_by_its_number():
    layers, reference = with_norm(False, widths=(3, 5, 5))
    assert_same_network(state_of(["fc1", "fc2"], layers) | norm_state("bn1", 5), reference)
    with pytest.raises(NetcapError, match="which layer the batch norm 'bn' follows"):
        netcap.analyze(state_of(["fc1", "fc2"], layers) | norm_state("bn", 5))


def test_batch_norm_that_opens_a_sequence_acts_on_the_input():
    net = Net()
    x = net.BatchNormalization(net.input(1, 4), *norm_state("", 4).values())
    reference = net.model(net.dense(x, *map(np.float32, LAYERS[0])))
    assert_same_network(norm_state("0", 4) | state_of(["1"], LAYERS[:1]), reference)


@pytest.mark.parametrize(
    ("leaves", "epsilon"),
    [(("scale", "bias", "mean", "var"), 1e-5), (("gamma", "beta", "moving_mean", "moving_variance"), 1e-3)],
)
def test_batch_norm_as_flax_and_keras_spell_it(leaves, epsilon):
    layers, reference = with_norm(False, epsilon)
    norm = {
        ("batch_stats." if i > 1 else "params.") + k: v for i, (k, v) in enumerate(norm_state("n", 5, leaves).items())
    }
    assert_same_network(state_of(["fc1", "fc2"], layers) | norm, reference)


W, U, V, G = LAYERS[0][0], *np.random.default_rng(5).normal(size=(3, 4))
NEW = "parametrizations.weight."


@pytest.mark.parametrize(
    ("stored", "weight"),
    [
        ({"weight_v": W, "weight_g": G[:, None]}, W * (G / np.linalg.norm(W, axis=1))[:, None]),
        ({NEW + "original1": W, NEW + "original0": G[None]}, W * G / np.linalg.norm(W, axis=0)),
        ({"weight_v": W, "weight_g": np.array(2.0)}, 2 * W / np.linalg.norm(W)),
        ({"weight_orig": W, "weight_u": U, "weight_v": V}, W / (U @ W @ V)),
        ({NEW + "original": W, NEW + "0._u": U, NEW + "0._v": V}, W / (U @ W @ V)),
        ({"weight_orig": W, "weight_mask": W > 0}, W * (W > 0)),
    ],
)
@pytest.mark.parametrize("block", [5, 1000])
def test_derived_weights(stored, weight, block, monkeypatch):
    monkeypatch.setattr("netcap.weights.tensors.BLOCK_ENTRIES", block)
    monkeypatch.setattr("netcap.engine.products._LARGEST_TILE", block)
    state = {name: values for name, values in STATE.items() if name != "0.weight"}
    state |= {f"0.{leaf}": values for leaf, values in stored.items()}
    assert_same_network(state, chain((weight, LAYERS[0][1]), *LAYERS[1:]))


def test_a_tied_weight_is_saved_once(tmp_path):
    state = {name: values for name, values in STATE.items() if name != "2.weight"}
    save_file(state, tmp_path / "m.safetensors", {"format": "pt", "2.weight": "0.weight"})
    assert_same_network(tmp_path, chain(LAYERS[0], (LAYERS[0][0], LAYERS[1][1]), LAYERS[2]))
    assert {tensor["name"] for tensor in json_of("tensors", tmp_path)["tensors"]} == set(state)


def test_prefix_and_ignore():
    state = {f"{net}.{name}": values for net in ("actor", "actor2") for name, values in STATE.items()}
    state = {f"module.{name}": values for name, values in state.items()} | {"module.actor.step": np.array(3)}
    with pytest.raises(NetcapError, match=r"uses the tensors module\.actor\.step"):
        netcap.analyze(state, prefix="actor")
    with pytest.raises(NetcapError, match="Did you mean 'actor'"):
        netcap.analyze(state, prefix="acto")
    notes = " ".join(assert_same_network(state, REFERENCE, prefix="actor", ignore="module.*.step").notes)
    assert "--prefix actor kept 7 of the 13" in notes
    assert "left out module.actor.step" in notes


@pytest.mark.parametrize(
    "dtype", [np.float64, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
)
def test_each_float_type(tmp_path, dtype):
    save_file({name: values.astype(dtype) for name, values in STATE.items()}, tmp_path / "m.safetensors")
    assert_same_network(tmp_path, chain(*[tuple(np.float32(v).astype(dtype) for v in layer) for layer in LAYERS]))


def test_quantized_and_diverged_weights_are_named(tmp_path):
    for values, words in ((np.ones((4, 4), np.int8), "holds int8"), (np.full((4, 4), np.nan), "holds NaN")):
        save_file(STATE | {"2.weight": values}, tmp_path / "m.safetensors")
        assert f"'2.weight' {words}" in refusal("analyze", tmp_path)


def test_shards_in_a_snapshot_of_symbolic_links(tmp_path):
    snapshot, shard_of = tmp_path / "snapshot", {}
    snapshot.mkdir()
    for i, name in enumerate(STATE):
        shard_of[name] = f"part{i}.safetensors"
        save_file({name: STATE[name]}, tmp_path / f"blob{i}")
        os.symlink(f"../blob{i}", snapshot / shard_of[name])
    (snapshot / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    assert_same_network(snapshot, REFERENCE)
    assert_same_network(snapshot / "model.safetensors.index.json", REFERENCE)


class TorchLike:
    """Like a PyTorch parameter in bfloat16, which numpy takes only once it is detached and widened."""

    def __init__(self, values, attached=True, narrow=True):
        self.values, self.attached, self.narrow = values, attached, narrow

    def detach(self):
        return TorchLike(self.values, False, self.narrow)

    def cpu(self):
        return self

    def float(self):
        return TorchLike(self.values, self.attached, False)

    def numpy(self):
        if self.attached or self.narrow:
            raise (RuntimeError if self.attached else TypeError)("not for numpy")
        return self.values


def test_a_state_dict_of_tensors_or_nested_mappings():
    assert_same_network({name: TorchLike(values) for name, values in STATE.items()}, REFERENCE)
    assert_same_network(
        {"params": {f"Dense_{i}": {"kernel": w.T, "bias": b} for i, (w, b) in enumerate(LAYERS)}}, REFERENCE
    )
    with pytest.raises(NetcapError, match="state_dict"):
        netcap.analyze(object())
