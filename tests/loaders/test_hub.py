"""hf:// names, which huggingface_hub serves from a cache that the test builds."""

import sys

import pytest

from netcap.loaders.contents import contents_of
from tests.support.commands import FIXTURES, json_of, refusal

constants = pytest.importorskip("huggingface_hub.constants")

NAME, CHAIN = "hf://team/net", FIXTURES / "chain.safetensors"


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """Adds a revision of team/net with these files to the cache."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def add(*names, revision="main", weights=CHAIN):
        repository, commit = tmp_path / "models--team--net", revision.encode().hex().ljust(40, "0")
        files = {f"snapshots/{commit}/{name}": b"{}" if ".json" in name else weights.read_bytes() for name in names}
        for name, content in (files | {f"refs/{revision}": commit.encode()}).items():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            (repository / name).write_bytes(content)

    return add


def test_a_name_and_a_revision_serve_wherever_a_model_does(snapshot):
    snapshot("model.safetensors")
    snapshot("model.safetensors", revision="refs/pr/1", weights=FIXTURES / "cnn.safetensors")
    reports = json_of("analyze", NAME, CHAIN, "--init", NAME, "--jobs", 2)
    assert reports[0]["model"]["path"] == NAME
    assert reports[0]["measures"] == reports[1]["measures"]
    assert "conv.weight" in str(json_of("tensors", f"{NAME}@refs/pr/1"))


def test_the_model_is_the_same_whatever_else_the_cache_holds(snapshot):
    snapshot("model.safetensors", "config.json", "vocab.txt", "2_Dense/pytorch_model.bin")
    before = contents_of(NAME)
    assert (list(before.checkpoints), list(before.others)) == (["", "2_Dense/"], ["config.json", "vocab.txt"])
    snapshot("pytorch_model.bin", "model.onnx", "onnx/model.onnx", "tf_model.h5", "checkpoint-5/model.safetensors")
    assert contents_of(NAME) == before


def test_what_cannot_be_fetched(snapshot, monkeypatch):
    assert "the download failed" in refusal("analyze", NAME)
    assert "hf://ORG/NAME@REVISION" in refusal("analyze", f"{NAME}/onnx/model.onnx")
    snapshot("config.json", "onnx/model.onnx")
    assert "hf download team/net FILE" in refusal("analyze", NAME)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "pip install huggingface_hub" in refusal("analyze", NAME)


def test_any_other_name_is_a_path(snapshot):
    snapshot("model.safetensors")
    assert "no such file" in refusal("analyze", "team/net")
