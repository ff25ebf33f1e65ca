"""Each file of a model is read as weights, is a setting, or is known to be neither."""

import json
import os
from dataclasses import replace

import numpy as np
import onnx
import pytest

from netcap.errors import NetcapError
from netcap.loaders import inventory
from netcap.loaders.contents import contents_of
from netcap.loaders.locate import locate
from tests.support.commands import refusal
from tests.support.nets import chain


def folder_of(root, *names):
    """An index is a pair of its name and its shards. Nothing reads the weights, so they need not be real."""
    for name in names:
        name, *shards = name if isinstance(name, tuple) else (name,)
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".onnx"):
            onnx.save(chain([[1.0]]), path)
        else:
            path.write_text(json.dumps({"weight_map": {shard: shard for shard in shards}}))
        folder_of(path.parent, *shards)
    return root


def sorted_out(root):
    contents = contents_of(root)
    checkpoints = {
        prefix: path.relative_to(contents.folder).as_posix() for prefix, path in contents.checkpoints.items()
    }
    return checkpoints, set(contents.others) - contents.copies, contents.copies


def shards(stem, suffix):
    return [f"{stem}-0000{i}-of-00002.{suffix}" for i in (1, 2)]


MODEL, PART = "model.safetensors", "diffusion_pytorch_model.safetensors"
HALF_PART = "diffusion_pytorch_model.fp16.safetensors"
# The weights by their prefixes, the settings, and the copies.
LAYOUTS = {
    "sentence-transformers": (
        {"": MODEL, "2_Dense/": f"2_Dense/{MODEL}", "3_Dense/": "3_Dense/pytorch_model.bin"},
        {"config.json", "1_Pooling/config.json", "vocab.txt", "merges.txt", "chat_template.jinja", "modeling.py"},
        {"pytorch_model.bin", "2_Dense/pytorch_model.bin", "onnx/model.onnx", "openvino/openvino_model.bin"},
    ),
    "a pipeline": (
        {"unet/": f"unet/{PART}", "vae/": f"vae/{HALF_PART}"},
        {"model_index.json", "scheduler/scheduler_config.json"},
        {f"unet/{HALF_PART}", "pruned.safetensors", "pruned-ema.safetensors", "vae_decoder/model.onnx"},
    ),
    "an ONNX pipeline": ({"unet/": "unet/model.onnx", "vae/": "vae/model.onnx"}, {"model_index.json"}, set()),
    "several in a subfolder": ({"onnx/": "onnx/model.onnx", "onnx/decoder/": "onnx/decoder.onnx"}, set(), set()),
    "other formats": ({"": MODEL}, {"head.pt"}, {"model.onnx", "tf_model.h5", "consolidated.safetensors", "q4.gguf"}),
    "an adapter beside its base": ({"": MODEL, "adapter_model/": "adapter_model.safetensors"}, set(), set()),
    "an adapter": ({"": "adapter_model.safetensors"}, {"adapter_config.json"}, {"adapter_model.bin"}),
    "PyTorch's own": ({"": "pytorch_model.bin"}, {"sparse_linear.pt", "voices/a.pt"}, {"onnx/model.onnx"}),
    "ONNX beside a pickle": ({"": "net.onnx"}, {"labels.txt"}, {"pytorch_model.bin"}),
    "names that only look like documents": ({"": "checkpoint-5.safetensors"}, {"license_plates.txt", "eval"}, set()),
}
NO_SETTINGS = [
    *(".gitattributes", ".cache/x.json", "README.md", "LICENSE", "NOTICE.txt", "figures/loss.PNG", "netcap.toml"),
    *("baselines.jsonl", "trainer_state.json", "optimizer.pt", "scheduler.pt", "rng_state_0.pth", "training_args.bin"),
    *("all_results.json", "train.log", "runs/a/events.out.tfevents.1", f"checkpoint-500/{MODEL}", "__pycache__/a.pyc"),
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_file_has_its_place(tmp_path, layout):
    weights, settings, copies = LAYOUTS[layout]
    assert sorted_out(folder_of(tmp_path, *weights.values(), *settings, *copies, *NO_SETTINGS)) == LAYOUTS[layout]


@pytest.mark.parametrize("variant", ["model.safetensors.index.fp16.json", "model.safetensors.fp16.index.json"])
def test_shards_are_weights_and_those_of_a_copy_are_copies(tmp_path, variant):
    half, pickled = shards("model.fp16", "safetensors"), shards("pytorch_model", "bin")
    folder_of(tmp_path, (variant, *half), ("pytorch_model.bin.index.json", *pickled))
    assert sorted_out(tmp_path) == ({"": variant}, set(), set(pickled))
    folder_of(tmp_path, (f"{MODEL}.index.json", *shards("model", "safetensors")))
    assert sorted_out(tmp_path) == ({"": f"{MODEL}.index.json"}, set(), {*half, *pickled})
    assert locate(tmp_path).name == f"{MODEL}.index.json"


def test_external_data_is_no_setting(tmp_path):
    onnx.save(chain(np.ones((40, 40))), tmp_path / "net.onnx", save_as_external_data=True, location="weights")
    assert sorted_out(folder_of(tmp_path, "labels")) == ({"": "net.onnx"}, {"labels"}, set())


def test_a_single_checkpoint_takes_along_its_configuration(tmp_path):
    folder_of(tmp_path, "a.safetensors", "b.safetensors", "c.onnx", "config.json", "vocab.txt")
    assert sorted_out(tmp_path / "a.safetensors") == ({"": "a.safetensors"}, {"config.json"}, set())
    assert sorted_out(tmp_path / "c.onnx") == ({"": "c.onnx"}, set(), set())


@pytest.mark.parametrize(
    "names",
    [
        ("a.safetensors", "b.safetensors"),
        (MODEL, "best.safetensors"),
        ("a.safetensors", "a.onnx"),
        ("model.onnx", "model.int8.onnx"),
        ("a.pt", "b.pt"),
        (MODEL, (f"{MODEL}.index.json", *shards("model", "safetensors"))),
        ("part/model.fp16.safetensors", "part/model.ema.safetensors"),
    ],
)
def test_netcap_does_not_guess_among_several_models(tmp_path, names):
    with pytest.raises(NetcapError, match="several models"):
        contents_of(folder_of(tmp_path, *names))


def test_a_folder_with_no_model_at_its_top_says_what_to_give(tmp_path):
    folder_of(tmp_path, f"out/checkpoint-1/{MODEL}", "out/training_args.bin", f"pipeline/unet/{PART}")
    pattern = repr(str(tmp_path / "out" / "checkpoint-*"))
    assert pattern in refusal("analyze", tmp_path / "out")
    with pytest.raises(NetcapError, match=r"checkpoint-\*"):
        contents_of(tmp_path / "out")
    message = refusal("analyze", tmp_path / "pipeline")
    assert f"unet/{PART}" in message
    assert "--arch none" in message


def test_links_are_followed(tmp_path):
    folder_of(tmp_path, "blobs/1", "blobs/2", "pooling/config.json", "model/README.md")
    for name, target in {MODEL: "blobs/1", "vocab.txt": "blobs/2", "a": "pooling", "b": "pooling"}.items():
        (tmp_path / "model" / name).symlink_to(f"../{target}")
    assert sorted_out(tmp_path / "model") == ({"": MODEL}, {"vocab.txt", "a/config.json", "b/config.json"}, set())


@pytest.mark.parametrize(("target", "words"), [("lost", "nowhere"), ("odd", "nowhere"), ("..", "in a circle")])
def test_a_bad_link_is_named(tmp_path, target, words):
    (folder_of(tmp_path, MODEL, "part/config.json") / "part" / "odd").symlink_to(target)
    with pytest.raises(NetcapError, match=f"part/odd leads {words}"):
        contents_of(tmp_path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="Windows has no such pipes")
def test_a_pipe_is_refused_without_waiting_for_it(tmp_path):
    os.mkfifo(folder_of(tmp_path, MODEL) / "config.json")
    for source in (tmp_path, tmp_path / MODEL):
        with pytest.raises(NetcapError, match=r"config\.json is no regular file"):
            contents_of(source)


@pytest.mark.parametrize(("name", "content"), [(f"vae/{PART}", ""), ("vae/model.onnx", "no model")])
def test_damaged_weights_in_a_subfolder_are_named(tmp_path, name, content):
    (folder_of(tmp_path, name) / name).write_text(content)
    with pytest.raises(NetcapError, match=f"{name}: the file is"):
        contents_of(tmp_path)


def test_pictures_count_toward_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(inventory, "FOLDER_ENTRIES", replace(inventory.FOLDER_ENTRIES, most=5))
    with pytest.raises(NetcapError, match="the limit is 5"):
        contents_of(folder_of(tmp_path, MODEL, *(f"images/{i}.jpg" for i in range(9))))


@pytest.mark.parametrize(
    "change",
    [lambda path: path.unlink(), lambda path: path.write_text("{}"), lambda path: path.with_suffix("").touch()],
)
def test_files_that_come_go_or_change_are_noticed(tmp_path, change):
    contents = contents_of(folder_of(tmp_path, MODEL, "part/config.json"))
    folder_of(tmp_path, "README.md", "baselines.jsonl")
    contents.require_unchanged()
    change(tmp_path / "part" / "config.json")
    with pytest.raises(NetcapError, match=r"part/config\S* changed while"):
        contents.require_unchanged()
