"""Each mistaken, damaged or oversized file gets status 2 and its cause."""

import gzip
import json
import os
import sys
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import pytest
from safetensors.numpy import save_file

from netcap import limits
from tests.support.commands import FIXTURES, command, program, refusal, saved
from tests.support.nets import Net, chain, ints


@pytest.mark.parametrize("name", ["chain.onnx", "chain.safetensors"])
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda content: b"", "empty"),
        (lambda content: content[: len(content) // 2], "cut off"),
        (lambda content: content[:2], "cut off"),
        (lambda content: b"\n<!DOCTYPE html><html>Not found</html>", "web page"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (lambda content: b"PK\x03\x04....archive/data.pkl", "ends in .pt"),
        (lambda content: b"Some notes on the model.\n", "damaged"),
    ],
)
def test_what_lies_under_a_models_name(tmp_path, name, spoil, words):
    (tmp_path / name).write_bytes(spoil((FIXTURES / name).read_bytes()))
    message = refusal("analyze", tmp_path / name)
    assert name in message
    assert words in message


def test_paths_that_are_no_model(tmp_path):
    assert "no such file" in refusal("analyze", tmp_path / "missing.onnx")
    assert "no such file" in refusal("analyze", tmp_path / "*.onnx")
    assert "holds no model" in refusal("analyze", tmp_path)
    assert "several models" in refusal("analyze", FIXTURES)
    assert "netcap reads .onnx" in refusal("analyze", FIXTURES / "xor.npz")
    (tmp_path / "cut.onnx.gz").write_bytes(gzip.compress((FIXTURES / "chain.onnx").read_bytes())[:-20])
    assert "cut off" in refusal("analyze", tmp_path / "cut.onnx.gz")


@pytest.mark.parametrize("suffix", [".pt", ".pth", ".ckpt", ".bin", ".h5"])
def test_no_file_runs_code(tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    path.write_bytes(f"cos\nmkdir\n(V{tmp_path / 'opened'}\ntR.".encode())
    assert ("keras" if suffix == ".h5" else "torch") in refusal("analyze", path)
    assert not (tmp_path / "opened").exists()


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("p", [1, 2, 40, "inf"])
def test_a_weight_that_is_not_finite_is_named(tmp_path, value, p):
    assert "tensor 'w2'" in refusal("analyze", saved(tmp_path, chain(([[0]], [0]), [[value]])), "--p", p)
    assert "tensor 'w1'" in refusal("analyze", saved(tmp_path, chain(([[1]], [value]))), "--p", p)


def test_a_folded_weight_is_named_after_the_stored_one(tmp_path):
    net = Net()
    net.MatMul(net.input(1, 1), net.Sqrt(net.Abs(net.constant([[np.nan]], "stored"))))
    assert "tensor 'stored'" in refusal("analyze", saved(tmp_path, net.model()))


@pytest.mark.parametrize(
    "option",
    [("--p", 0.5), ("--q", "nan"), ("--p", "two"), ("--samples", 0), ("--input-bound", -1), ("--input-shape", "1,a")],
)
def test_options_out_of_range(option):
    assert str(option[1]) in refusal("analyze", FIXTURES / "chain.onnx", *option)


@pytest.mark.parametrize(
    ("add", "words"),
    [
        (lambda net, x: net.Relu(net.Add(x, "t1")), "cycle"),
        (lambda net, x: net.Add(x, "nowhere"), "'nowhere' is used but missing"),
        (lambda net, x: net.MatMul(x, net.weights(3, 3)), "does not fit"),
        (lambda net, x: net.Add(x, net.weights(3)), "do not fit"),
        (lambda net, x: net.Identity(x), "depth 0"),
    ],
)
def test_broken_graphs(tmp_path, add, words):
    net = Net()
    assert words in refusal("analyze", saved(tmp_path, net.model(add(net, net.input(1, 4)))))


def with_external_data(folder, location):
    model = chain(np.ones((40, 40)))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights.data")
    model.graph.initializer[0].external_data[0].value = location
    return saved(folder, model)


def test_external_data_that_is_missing_short_or_a_pointer(tmp_path):
    path, data = with_external_data(tmp_path, "weights.data"), tmp_path / "weights.data"
    data.write_bytes(data.read_bytes()[:100])
    assert "too short" in refusal("analyze", path)
    data.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS" in refusal("analyze", path)
    data.unlink()
    assert "'weights.data' is missing" in refusal("analyze", path)


@pytest.mark.parametrize("name", ["../weights.data", "sub/../../weights.data", "..\\weights.data", "{}/weights.data"])
def test_external_data_and_shards_stay_inside_the_folder(tmp_path, name):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "weights.data").write_bytes(bytes(6400))
    assert "outside the model's folder" in refusal("analyze", with_external_data(folder, name.format(tmp_path)))
    (folder / "m.safetensors.index.json").write_text(json.dumps({"weight_map": {"weight": name.format(tmp_path)}}))
    assert "outside the model's folder" in refusal("analyze", folder / "m.safetensors.index.json")


def test_a_shard_that_is_missing_or_alone(tmp_path):
    shards = {"0.weight": "model-00001-of-00002.safetensors", "2.weight": "model-00002-of-00002.safetensors"}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    save_file({"0.weight": np.ones((2, 2))}, tmp_path / shards["0.weight"])
    assert f"{shards['2.weight']!r} is missing" in refusal("analyze", tmp_path)
    assert "one shard" in refusal("analyze", tmp_path / shards["0.weight"])
    save_file({"other": np.ones(1)}, tmp_path / shards["2.weight"])
    assert "'2.weight' is missing" in refusal("analyze", tmp_path)


def oversized(add, *shape):
    net = Net()
    return net.model(net.Relu(add(net, net.input(*shape or (1, 1)))))


def nested_functions(depth, calls):
    body = " ".join(f"v{i + 1} = own.f{{0}}(v{i})" for i in range(calls))
    header = '<domain: "own", opset_import: ["": 19, "own": 1]>'
    functions = "".join(f"{header} f{i} (v0) => (v{calls}) {{ {body.format(i + 1)} }}" for i in range(depth))
    return onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 19, "own": 1]> g (float[1,2] x) => (y) { y = own.f0(x) }'
        f"{functions} {header} f{depth} (x) => (y) {{ y = Relu(x) }}"
    )


OVERSIZED = {
    "input": lambda: oversized(lambda net, x: x, 1, 10**6, 10**6),
    "constant": lambda: oversized(lambda net, x: net.MatMul(x, net.ConstantOfShape(ints(10**6, 10**6)))),
    "tiled constant": lambda: oversized(lambda net, x: net.Add(x, net.Tile([[1]], ints(10**6, 10**6)))),
    "range": lambda: oversized(lambda net, x: net.Add(x, net.Range(0.0, 1e12, 1.0))),
    "outer sum": lambda: oversized(lambda net, x: net.Add(x, net.Add(net.weights(10**5, 1), net.weights(10**5)))),
    "product": lambda: oversized(lambda net, x: net.Add(x, net.MatMul(*[net.ConstantOfShape(ints(9000, 9000))] * 2))),
    "product in a sum": lambda: oversized(lambda net, x: net.Gemm(*[net.ConstantOfShape(ints(9000, 9000))] * 2, x)),
    "expanded": lambda: oversized(lambda net, x: net.Expand(x, ints(10**6, 10**6))),
    "padding": lambda: oversized(lambda net, x: net.MaxPool(x, kernel_shape=[10**5], pads=[10**5] * 2), 1, 1, 10**5),
    "nesting": lambda: nested_functions(100, 1),
    "inlined nodes": lambda: nested_functions(40, 2),
}


def under_a_cap(*arguments):
    import resource

    return program(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32)))


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the cap on address space is Linux's")


@linux_only
@pytest.mark.parametrize("kind", OVERSIZED)
def test_a_file_past_a_limit_is_refused_before_it_takes_memory(tmp_path, kind):
    result = under_a_cap("analyze", saved(tmp_path, OVERSIZED[kind]()))
    assert (result.returncode, result.stdout) == (2, "")
    assert "the limit is" in result.stderr


@linux_only
def test_an_ordinary_model_runs_under_the_cap():
    assert under_a_cap("analyze", FIXTURES / "cnn.onnx").returncode == 0


@linux_only
def test_a_gzip_bomb_is_refused(tmp_path):
    (tmp_path / "bomb.onnx.gz").write_bytes(gzip.compress(bytes(2**24)) * 400)
    assert "once unpacked; the limit is" in under_a_cap("analyze", tmp_path / "bomb.onnx.gz").stderr


def test_the_limits_on_nodes_and_data(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "data.npz", "w") as archive:
        for name in ("x.npy", "y.npy"):
            with archive.open(name, "w") as file:
                np.lib.format.write_array_header_1_0(
                    file, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 2)}
                )
    assert "the limit is" in refusal("certify", FIXTURES / "xor.onnx", "--data", tmp_path / "data.npz")
    monkeypatch.setattr(limits, "UNPACKED_DATA", replace(limits.UNPACKED_DATA, most=1000))
    assert "the limit is 1,000" in refusal("certify", FIXTURES / "xor.onnx", "--data", FIXTURES / "xor.npz")
    check = "check", FIXTURES / "xor.onnx", "--data", FIXTURES / "xor.npz", "--max", "sample_error=0.1"
    assert "certify" not in refusal(*check).lower()
    monkeypatch.setattr(limits, "NODES", replace(limits.NODES, most=4))
    assert "5 nodes; the limit is 4" in refusal("analyze", FIXTURES / "chain.onnx")


def test_a_snapshot_of_symbolic_links_is_read(tmp_path):
    (tmp_path / "snapshot").mkdir()
    with_external_data(tmp_path, "weights.data")
    for name in ("model.onnx", "weights.data"):
        os.symlink(f"../{name}", tmp_path / "snapshot" / name)
    assert command("analyze", tmp_path / "snapshot").exit_code == 0
