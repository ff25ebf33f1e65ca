"""Shards, metadata, and the files beside a checkpoint."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import netcap
from netcap.loaders.safetensors import architecture, file
from tests.support.checkpoints import arch_file, assert_same_network, state_of
from tests.support.commands import refusal
from tests.support.nets import chain, random_layers

LAYERS = random_layers(0, 3, 3, 3)
STATE = state_of(["fc1", "fc2"], LAYERS)


def save_shards(folder, names, index=None):
    shard_of = {}
    for name, module in zip(names, ("fc1", "fc2"), strict=True):
        own = {key: values for key, values in STATE.items() if key.startswith(module)}
        save_file(own, folder / name)
        shard_of |= dict.fromkeys(own, name)
    if index:
        (folder / index).write_text(json.dumps({"weight_map": shard_of}))


@pytest.mark.parametrize(
    ("template", "index"),
    [
        ("model-0000{}-of-00002.safetensors", None),
        ("model-0000{}-of-00002.fp16.safetensors", None),
        ("model_00{}_of_002.safetensors", None),
        ("MODEL-0000{}-OF-00002.SAFETENSORS", None),
        ("part{}.safetensors", "model.safetensors.index.json"),
    ],
)
def test_one_shard_alone_is_refused(tmp_path, template, index):
    save_shards(tmp_path, [template.format(1), template.format(2)], index)
    assert "one shard" in refusal("check", tmp_path / template.format(1), "--arch", "chain", "--max", "phi=1e9")


@pytest.mark.parametrize("name", ["model-00001-of-00001.fp16", "fold-1-of-5.best", "whole"])
def test_a_whole_file_is_no_shard(tmp_path, name):
    save_shards(tmp_path, ["a.safetensors", "b.safetensors"], "model.safetensors.index.json")
    (tmp_path / "broken.safetensors.index.json").write_text("{")
    save_file(STATE, tmp_path / f"{name}.safetensors")
    assert_same_network(tmp_path / f"{name}.safetensors", chain(*LAYERS))


def test_an_index_that_is_named_for_a_variant(tmp_path):
    index = "model.safetensors.index.fp16.json"
    save_shards(tmp_path, [f"model.fp16-0000{i}-of-00002.safetensors" for i in (1, 2)], index)
    assert_same_network(tmp_path, chain(*LAYERS))
    assert_same_network(tmp_path / index, chain(*LAYERS))


@pytest.mark.parametrize("key", ["first_layer", "stats.largest_weight"])
def test_metadata_that_names_a_tensor_is_no_tied_weight(tmp_path, key):
    save_file(STATE, tmp_path / "m.safetensors", {key: "fc1.weight"})
    assert f"not read as a tied weight: {key}" in " ".join(assert_same_network(tmp_path, chain(*LAYERS)).notes)


def test_a_type_of_the_future_is_not_called_damage(tmp_path):
    header = json.dumps({"w": {"dtype": "F3", "shape": [8], "data_offsets": [0, 3]}}).encode()
    (tmp_path / "m.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(3))
    assert "the type F3, which the installed safetensors does not know" in refusal("tensors", tmp_path)


@pytest.mark.parametrize("name", ["model.ort", "renamed.onnx"])
def test_onnxruntimes_own_format_is_refused_with_the_level_to_save(tmp_path, name):
    (tmp_path / name).write_bytes(b"\x14\0\0\0ORTM" + bytes(100))
    assert "ORT_ENABLE_EXTENDED" in refusal("analyze", tmp_path / name)
    assert "ORT_ENABLE_EXTENDED" in refusal("analyze", tmp_path)


@pytest.mark.parametrize(
    ("name", "module", "reader"),
    [
        ("arch.toml", architecture, "read_toml"),
        ("config.json", file, "read_json_object"),
        ("model.safetensors.index.json", file, "read_index"),
    ],
)
def test_a_description_that_is_replaced_right_after_it_was_read(tmp_path, monkeypatch, name, module, reader):
    save_shards(tmp_path, ["a.safetensors", "b.safetensors"], "model.safetensors.index.json")
    (tmp_path / "config.json").write_text("{}")
    arch = arch_file(tmp_path, *(f'op = "linear", weights = "fc{i}"' for i in (1, 2)))
    read = getattr(module, reader)

    def read_then_replace(path):
        content = read(path)
        (tmp_path / "new").write_bytes(path.read_bytes() + b"\n")
        (tmp_path / "new").replace(path)
        return content

    monkeypatch.setattr(module, reader, read_then_replace)
    with pytest.raises(netcap.NetcapError, match=f"{name} changed while it was read"):
        netcap.analyze(tmp_path, arch=arch if name == arch.name else None)


@pytest.mark.parametrize(("shape", "noted"), [((3, 3), True), ((2, 3), False)])
def test_spectral_norm_of_a_square_weight_does_not_state_its_axis(shape, noted):
    state = {"fc.weight_orig": np.ones(shape), "fc.weight_u": np.ones(shape[0]), "fc.weight_v": np.ones(shape[1])}
    assert any("dim = 0" in note for note in netcap.analyze(state).notes) == noted
