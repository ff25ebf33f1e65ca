"""PyTorch's own checkpoints give the numbers of the same weights in safetensors, and never run code."""

import json
import os
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

import netcap
from netcap.loaders.safetensors.file import open_checkpoint
from tests.support.commands import FIXTURES, json_of, refusal

torch = pytest.importorskip("torch")

CHAIN = FIXTURES / "chain.safetensors"
STATE = {name: torch.from_numpy(values) for name, values in load_file(CHAIN).items()}


def measures(*arguments):
    return json_of("analyze", *arguments, "--arch", "chain")["measures"]


def written(path, content, **options):
    torch.save(content, path, **options)
    return path


@pytest.mark.parametrize("name", ["a.pt", "a.pth", "a.pth.tar", "a.ckpt", "pytorch_model.bin"])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_state_dict_as_a_file_and_in_a_folder(tmp_path, name, zipped):
    path = written(tmp_path / name, STATE, _use_new_zipfile_serialization=zipped)
    written(tmp_path / "optimizer.pt", {"state": {}})
    assert measures(path) == measures(tmp_path) == measures(CHAIN)
    assert measures(CHAIN, "--init", path)["distance"]["value"] == 0


@pytest.mark.parametrize("entry", ["state_dict", "model_state_dict", "model"])
def test_the_model_within_a_trainers_checkpoint(tmp_path, entry):
    path = written(tmp_path / "a.ckpt", {"epoch": 3, "optimizer": {"state": {0: torch.ones(2)}}, entry: STATE})
    assert measures(path) == measures(CHAIN)
    note = f"The model is the entry {entry!r} of a.ckpt, without 'epoch', 'optimizer'."
    assert note in netcap.analyze(path, arch="chain").notes


def test_nested_dictionaries_give_dotted_names(tmp_path):
    path = written(tmp_path / "a.pt", {"actor": STATE, "critic": {"weight": torch.ones(2, 2)}, "model": {"width": 7}})
    assert measures(path, "--prefix", "actor") == measures(CHAIN)


def test_views_ties_and_bfloat16(tmp_path):
    base = torch.arange(24.0).reshape(4, 6)
    state = {"turned": base.T, "part": base[1:, ::2], "a": base, "b": base, "narrow": base.bfloat16()}
    checkpoint = open_checkpoint(written(tmp_path / "a.pt", state))
    for name, tensor in state.items():
        np.testing.assert_array_equal(checkpoint.tensors[name].whole().astype("f4"), tensor.float().numpy())
    assert [checkpoint.first_name(name) for name in state] == ["turned", "part", "a", "a", "narrow"]


def test_shards(tmp_path):
    shard_of = {name: f"pytorch_model-0000{1 + i % 2}-of-00002.bin" for i, name in enumerate(STATE)}
    for shard in shard_of.values():
        written(tmp_path / shard, {name: STATE[name] for name in STATE if shard_of[name] == shard})
    assert "one shard" in refusal("analyze", tmp_path / shard)
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shard_of}))
    assert measures(tmp_path) == measures(CHAIN)


def test_in_a_folder_it_is_the_model_only_if_there_is_no_other(tmp_path):
    written(tmp_path / "pytorch_model.bin", {name: 2 * tensor for name, tensor in STATE.items()})
    (tmp_path / "a.safetensors").write_bytes(CHAIN.read_bytes())
    assert measures(tmp_path) == measures(CHAIN)


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.makedirs, (self.path,)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_that_would_call_a_function_is_refused_without_the_call(tmp_path, monkeypatch, zipped):
    made = tmp_path / "made"
    path = written(tmp_path / "a.pt", STATE | {"more": MakesFolder(made)}, _use_new_zipfile_serialization=zipped)
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    message = refusal("analyze", path)
    assert not made.exists()
    assert "os.makedirs" in message
    assert "model.state_dict()" in message
    assert "weights_only" not in message
    # The file does make the call where nothing stops it.
    torch.load(path, weights_only=False)
    assert made.exists()


def circular():
    state = {}
    state["a"] = state
    return state


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (torch.nn.Linear(2, 2), "torch.nn.modules.linear.Linear"),
        (torch.ones(2), "holds a Tensor"),
        (circular(), "levels of nesting"),
        ({"a.b": torch.ones(2), "a": {"b": torch.ones(2)}}, "both named 'a.b'"),
        ({"weight": torch.ones(1).expand(10**6, 10**6)}, "the limit is"),
    ],
)
def test_what_is_no_state_dict(tmp_path, content, words):
    assert words in refusal("analyze", written(tmp_path / "a.pt", content))


def test_a_file_that_is_cut_off(tmp_path):
    path = written(tmp_path / "a.pt", STATE)
    path.write_bytes(path.read_bytes()[:-99])
    assert "cut off" in refusal("analyze", path)


def test_an_old_or_missing_pytorch_opens_nothing(tmp_path, monkeypatch):
    path = written(tmp_path / "a.pt", STATE)
    monkeypatch.setattr(torch, "load", lambda *arguments, **options: pytest.fail("it was opened"))
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    assert "pip install 'torch>=2.10'" in refusal("analyze", path)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install 'torch>=2.10'" in refusal("analyze", path)
