"""`--arch graph.onnx`: one exported graph for every checkpoint of a run."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

import netcap
from netcap import NetcapError
from netcap.loaders import load
from netcap.options import Options
from netcap.weights.tensors import FileTensor
from tests.support.checkpoints import assert_same_network, norm_state
from tests.support.commands import FIXTURES, command, refusal, saved
from tests.support.nets import Net


def weights(seed):
    shapes = {"conv.weight": (4, 1, 3, 3), "a.weight": (4, 4), "b.weight": (4, 4), "fc.weight": (1, 4), "fc.bias": (1,)}
    net = Net(seed=seed)
    norm = {name: values * np.float32(1 + seed) for name, values in norm_state("bn", 4).items()}
    return {name: net.weights(*shape) for name, shape in shapes.items()} | norm


def exported(state, prefix="", tied=False):
    """With a skip, a weight that is transposed in the graph, and a number of the graph's own."""
    net = Net()
    own = {
        name: net.constant(values, prefix + name) for name, values in state.items() if not tied or name != "b.weight"
    }
    x = net.Conv(net.Mul(net.input("n", 1, 5, 5), net.constant([2], "gain")), own["conv.weight"])
    x = net.Relu(net.BatchNormalization(x, *(own[name] for name in norm_state("bn", 4))))
    x = net.Flatten(net.GlobalAveragePool(x))
    branch = net.dense(net.Relu(net.MatMul(x, net.Transpose(own["a.weight"]))), own["a.weight" if tied else "b.weight"])
    return net.model(net.dense(net.Relu(net.Add(x, branch)), own["fc.weight"], own["fc.bias"]))


TRAINED = weights(1)


@pytest.fixture
def graph(tmp_path):
    return saved(tmp_path, exported(weights(0)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, ml_dtypes.bfloat16])
def test_a_checkpoint_gives_the_numbers_of_its_own_export(tmp_path, graph, dtype):
    state = {name: values.astype(dtype) for name, values in TRAINED.items()}
    save_file(state | {"bn.num_batches_tracked": np.array(9)}, tmp_path / "m.safetensors")
    reference = exported({name: values.astype(np.float32) for name, values in state.items()})
    report = assert_same_network(tmp_path / "m.safetensors", reference, arch=graph)
    assert (report.to_dict()["model"]["format"], report.network.graph) == ("safetensors", "arch")
    assert "keep the graph's values: gain" in " ".join(report.notes)


def test_a_weight_is_derived_in_the_graphs_type(tmp_path):
    def normalized(v):
        net = Net()
        direction = net.constant(v.astype(np.float32), "fc.weight_v")
        return net.model(net.dense(net.input("n", 4), net.Div(direction, net.ReduceL2(direction))))

    v = TRAINED["a.weight"].astype(ml_dtypes.bfloat16)
    assert_same_network({"fc.weight_v": v}, normalized(v), arch=saved(tmp_path, normalized(np.ones((4, 4)))))


def test_names_are_matched_without_wrappers_and_prefix(tmp_path):
    graph = saved(tmp_path, exported(weights(0), "module."))
    state = {f"_orig_mod.actor.{name}": values for name, values in TRAINED.items()} | {"critic.weight": np.ones(2)}
    assert_same_network(state, exported(TRAINED), arch=graph, prefix="actor")


def test_the_checkpoint_stays_on_disk_and_the_graphs_weights_are_not_needed(tmp_path, monkeypatch):
    graph, path = tmp_path / "graph.onnx", tmp_path / "m.safetensors"
    onnx.save(exported(weights(0)), graph, save_as_external_data=True, location="graph.data", size_threshold=0)
    (tmp_path / "graph.data").unlink()
    save_file(TRAINED | {"gain": np.float32([2])}, path)
    assert_same_network(path, exported(TRAINED), arch=graph)
    read, names = FileTensor.read, set()
    monkeypatch.setattr(FileTensor, "read", lambda self, *at: names.add(self.name) or read(self, *at))
    assert {file.path for file in load(path, Options.parse(arch=graph)).files} == {graph, path}
    assert names.isdisjoint({"conv.weight", "a.weight", "b.weight", "fc.weight"})


@pytest.mark.parametrize("name", ["bn.running_var", "a.weight", "fc.bias"])
def test_a_checkpoint_that_lacks_a_weight_is_refused(graph, name):
    with pytest.raises(NetcapError, match=f"lacks weights of model.onnx: {name}"):
        netcap.analyze({key: values for key, values in TRAINED.items() if key != name}, arch=graph)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {"bn2.running_mean": np.ones(4)},
            "(?s)no initializer for the tensors bn2.running_mean.*folded.*optimize=False",
        ),
        ({"a.weight": np.ones((4, 5))}, r"'a.weight' is float64 of shape \[4, 5\], but the graph has"),
        ({"a.weight": np.ones((4, 4), np.int8)}, "'a.weight' is int8"),
        ({"a.weight": np.full((4, 4), np.nan)}, "'a.weight' holds NaN"),
    ],
)
def test_a_checkpoint_of_another_model_is_refused(graph, change, words):
    with pytest.raises(NetcapError, match=words):
        netcap.analyze(TRAINED | change, arch=graph)


def test_a_weight_that_the_graph_has_once_must_be_tied_in_the_checkpoint(tmp_path):
    graph, tied = saved(tmp_path, exported(weights(0), tied=True)), TRAINED | {"b.weight": TRAINED["a.weight"]}
    assert_same_network(tied, exported(tied), arch=graph)
    once = {name: values for name, values in tied.items() if name != "a.weight"}
    save_file(once, tmp_path / "m.safetensors", {"a.weight": "b.weight"})
    assert_same_network(tmp_path / "m.safetensors", exported(tied), arch=graph)
    with pytest.raises(NetcapError, match=r"no initializer for the tensors b\.weight"):
        netcap.analyze(TRAINED, arch=graph)


def test_a_graph_that_cannot_be_read_is_named(tmp_path):
    checkpoint, graph = FIXTURES / "cnn.safetensors", tmp_path / "graph.onnx"
    assert f"--arch {graph}: no such file" in refusal("analyze", checkpoint, "--arch", graph)
    graph.write_text("version https://git-lfs")
    assert f"--arch {graph}: the file is a Git LFS pointer" in refusal("analyze", checkpoint, "--arch", graph)


def test_the_export_is_offered_first():
    checkpoint = FIXTURES / "cnn.safetensors"
    for text in (refusal("analyze", checkpoint), command("arch", checkpoint).stdout):
        assert text.index("--arch graph.onnx") < text.index("optimize=False") < text.index("--arch FILE")
