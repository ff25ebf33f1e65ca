"""The default limits stop any one change to a model, and pass what only looks different."""

import json

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

import netcap
from tests.support.folders import random_folder, random_graph, respelled, write_folder

WEIGHTS = "model.safetensors"


def what_stops(model, reference):
    """The names that the verdict blames, or the error. It is empty if the model passes."""
    try:
        (verdict,) = netcap.check([model], reference=reference)
    except netcap.NetcapError as error:
        return error.cause
    return " ".join(f"{name}: {detail}" for finding in verdict.findings for name, detail in finding.culprits)


def pick(random, items):
    return list(items)[random.integers(len(items))]


def change_a_key(files, random):
    name = pick(random, [name for name in files if name.endswith(".json")])
    key = pick(random, [*files[name], "new_key"])
    files[name][key] = pick(random, [None, "other", [1]] if key in files[name] else [False, 0])
    return f"{name}" if len(files[name]) == 1 else f"{name}:{key}"


def change_a_file(files, random):
    name = pick(random, ["vocab.txt", "merges.txt", "modeling.py", "sub/spiece.model"])
    files[name] = files.get(name, "") + "x"
    return name


def lose_a_file(files, random):
    name = pick(random, sorted(files.keys() - {WEIGHTS}))
    del files[name]
    return name.partition("/")[0]


def change_a_tensor(files, random):
    tensors = files[pick(random, [WEIGHTS, "2_Dense/model.safetensors"])]
    name = pick(random, tensors)
    w = tensors[name]
    tensors[name] = pick(random, [0 * w, -w, 2 * w, w * np.nan, w[..., 1:], w.astype(np.uint8)])
    return name


def zero_a_unit(files, random):
    tensors = files[WEIGHTS]
    name = pick(random, [name for name, w in tensors.items() if w.ndim > 1 and len(w) > 1])
    units = np.moveaxis(tensors[name], random.integers(2), 0)
    units[random.integers(len(units))] = 0
    return name


@pytest.mark.parametrize("change", [change_a_key, change_a_file, lose_a_file, change_a_tensor, zero_a_unit])
@pytest.mark.parametrize("seed", range(12))
def test_one_change_to_a_folder_is_stopped_and_named(change, seed, tmp_path):
    random = np.random.default_rng(seed)
    files = random_folder(random)
    old = write_folder(tmp_path / "old", files)
    name = change(files, random)
    assert name in what_stops(write_folder(tmp_path / "new", files), old)


def change_an_operator(graph, random):
    pick(random, [node for node in graph.node if node.op_type == "Tanh"]).op_type = "Softsign"
    return "came: Softsign; went: Tanh"


def change_an_attribute(graph, random):
    pick(random, [node for node in graph.node if node.op_type == "LeakyRelu"]).attribute[0].f *= 1.02
    return "changed: LeakyRelu"


def change_a_constant(graph, random):
    tensor = pick(random, [node for node in graph.node if node.op_type == "Constant"]).attribute[0].t
    values = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.roll(values, 1) if values.ndim else np.float32(1.02 * values)))
    return "changed: Gather" if values.ndim else "changed: Div"


def change_the_wiring(graph, random):
    pick(random, [node for node in graph.node if node.op_type == "MatMul" and node.input[0] != "x"]).input[0] = "x"
    return ""


def swap_two_weights(graph, random):
    first, second = random.choice([node for node in graph.node if node.op_type == "MatMul"], 2, replace=False)
    first.input[1], second.input[1] = second.input[1], first.input[1]
    return "swapped"


@pytest.mark.parametrize(
    "change", [change_an_operator, change_an_attribute, change_a_constant, change_the_wiring, swap_two_weights]
)
@pytest.mark.parametrize("seed", range(8))
def test_one_change_to_a_graph_is_stopped_and_named(change, seed):
    random = np.random.default_rng(seed)
    model = random_graph(random)
    old = respelled(model, random)
    words = change(model.graph, random)
    assert (stop := what_stops(model, old))
    assert words in stop


def resharded(files, random):
    tensors = files.pop(WEIGHTS)
    shard_of = {name: f"model-0000{random.integers(1, 4)}-of-00003.safetensors" for name in tensors}
    files |= {
        shard: {name: tensors[name] for name in tensors if shard_of[name] == shard} for shard in shard_of.values()
    }
    files["model.safetensors.index.json"] = {"weight_map": shard_of}


def reformatted(files, random):
    config = dict(reversed(files["config.json"].items())) | {"heads": 4.0, "unset": None, "transformers_version": "9"}
    files["config.json"] = "\ufeff" + json.dumps(config, indent=int(random.integers(1, 5))).replace("\n", "\r\n")
    files |= {"vocab.txt": files["vocab.txt"].replace("\n", "\r\n"), "README.md": "# A model"}


def in_bfloat16(files, random):
    for tensors in (content for name, content in files.items() if name.endswith(".safetensors")):
        tensors |= {
            name: w.astype(ml_dtypes.bfloat16 if w.dtype.kind == "f" else np.int32) for name, w in tensors.items()
        }


@pytest.mark.parametrize("change", [resharded, reformatted, in_bfloat16])
@pytest.mark.parametrize("seed", range(5))
def test_a_folder_that_only_looks_different_passes(change, seed, tmp_path):
    random = np.random.default_rng(seed)
    files = random_folder(random)
    old = write_folder(tmp_path / "old", files)
    change(files, random)
    assert what_stops(write_folder(tmp_path / "new", files), old) == ""


@pytest.mark.parametrize("seed", range(20))
def test_a_renumbered_graph_is_the_same_model_by_every_road(seed):
    random = np.random.default_rng(seed)
    model = random_graph(random)
    other = respelled(model, random)
    assert what_stops(other, model) == ""
    assert netcap.compare([model, other], arch="none")[1].drifts["drift"] == 0
    assert [netcap.analyze(other, init=model, arch=arch).measures["distance"] for arch in (None, "none")] == [0, 0]
