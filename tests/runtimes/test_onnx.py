"""A result on data is that of the model as a runtime runs it."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import netcap
from netcap.data.lookups import with_direct_lookups
from netcap.data.passes import scores_of
from tests.support.checkpoints import arch_file, state_of
from tests.support.commands import command, json_of, refusal, saved
from tests.support.nets import Net, chain, graph_of, ints, random_layers, session
from tests.support.studies import has_note, measured

ML = {"domain": "ai.onnx.ml"}
X = np.float32(np.random.default_rng(0).normal(size=(200, 4)))
LAYERS = [tuple(map(np.float32, layer)) for layer in random_layers(0, 4, 8, 3)]
SCORES = session(chain(*LAYERS)).run(None, {"x": X})[0]
# A fifth of these is wrong.
Y = (SCORES.argmax(axis=1) + (np.arange(200) % 5 == 0)) % 3


def classifier(tail=lambda net, z: z, batch="n", opset=19):
    net = Net(opset)
    outputs = tail(net, net.dense(net.Relu(net.dense(net.input(batch, 4), *LAYERS[0])), *LAYERS[1]))
    return net.model(*([outputs] if isinstance(outputs, str) else outputs))


def error_of(model, data=(X, Y), **options):
    return measured(model, (), data=data, **options)["sample_error"]


def overflowing():
    """The sign of x, through a float16 that overflows where x is above 1."""
    net = Net()
    large = net.Cast(net.dense(net.input("n", 1), [[65504.0]]), to=TensorProto.FLOAT16)
    net.dense(net.Cast(large, to=TensorProto.FLOAT), [[1.0]])
    x = np.float32(np.tile([-0.5, 0.5, 2, 3], 500))[:, None]
    return net.model(), (x, x[:, 0] > 0)


def test_an_overflow_is_an_error_and_the_reading_is_doubted():
    model, data = overflowing()
    report = netcap.analyze(model, data=data)
    assert (report.measures["sample_error"], report.measures["margin"]) == (0.5, 0)
    assert report.to_dict()["data"]["runtime"] == "onnxruntime"
    assert any("another function" in warning for warning in report.warnings)
    assert "not finite" in report.misreading
    assert not netcap.analyze(classifier(), data=(X, Y)).warnings


@pytest.mark.parametrize(("offset", "is_misread"), [(1e2, False), (1e6, True), (1e9, True)])
def test_a_reading_may_differ_from_the_runtime_only_by_rounding(offset, is_misread):
    report = netcap.analyze(classifier(lambda net, z: net.Sub(net.Add(z, offset), offset)), data=(X, Y))
    assert ("rounding explains 0.001" in (report.misreading or "")) == is_misread


def test_no_certificate_lies_below_the_files_own_error():
    certificate = netcap.certify(*overflowing(), held_out=True).certificate
    assert certificate.error_bound > certificate.margin_loss >= certificate.sample_error == 0.5


def test_a_tail_that_rounds_all_scores_to_one_number_predicts_nothing():
    assert error_of(classifier(lambda net, z: net.Softmax(net.Mul(net.Softmax(z), 1e-12)))) == 1


def test_a_label_counts_before_the_scores():
    def tail(net, z):
        return net.ArgMax(net.Sigmoid(net.Add(z, 1000.0)), axis=1)

    assert error_of(classifier(tail)) == pytest.approx(np.mean(Y != 0))


@pytest.mark.parametrize(
    ("tail", "classes"),
    [
        (lambda net, z: net.Gather(ints(9, 2, 5), net.ArgMax(z, axis=1)), [2, 0, 1]),
        (lambda net, z: net.ZipMap(net.Softmax(z), classlabels_strings=["c", "a", "b"], **ML), [2, 0, 1]),
        (lambda net, z: net.ArgMin(net.Neg(net.Softmax(z)), axis=1), [0, 1, 2]),
    ],
)
def test_a_class_is_the_position_in_the_sorted_table(tail, classes):
    values = measured(classifier(tail), (), data=(X, np.array(classes)[Y]))
    assert (values["sample_error"], values["margin"]) == (0.2, None)
    assert netcap.certify(classifier(tail), (X, np.array(classes)[Y]), held_out=True).certificate.sample_error == 0.2


@pytest.mark.parametrize("batch", ["n", 1, 7, 300])
def test_the_batch_size_changes_nothing(batch):
    report = netcap.analyze(classifier(lambda net, z: net.Transpose(z) if batch == "n" else z, batch), data=(X, Y))
    assert (report.measures["sample_error"], report.data.runtime) == (0.2, "onnxruntime")


def test_dynamic_quantization_gets_one_example_at_a_time():
    net = Net()
    whole, scale, zero = net.DynamicQuantizeLinear(net.input("n", 2), outputs=3)
    net.dense(net.DequantizeLinear(whole, scale, zero), [[1.0, -1.0]])
    # In one batch, the large example would round the small ones to 0.
    x = np.float32([[1, 2], [2, 1], [1, 2], [1e6, 0], [2, 1], [1, 2]])
    assert error_of(net.model(), (x, x[:, 0] > x[:, 1])) == 0


def of_two_types():
    net = Net()
    net.MatMul(net.input("n", 4), net.Cast(np.eye(4, 3, dtype=np.float32), to=TensorProto.DOUBLE))
    return net.model()


@pytest.mark.parametrize(
    ("model", "why"),
    [(classifier(batch=2**24), "fixed batch"), (classifier(opset=6), "cannot load"), (of_two_types(), "cannot load")],
    ids=["huge batch", "old opset", "two types"],
)
def test_netcap_runs_a_file_only_if_asked(model, why):
    with pytest.raises(netcap.NetcapError, match=f"{why}.*--runtime netcap"):
        netcap.analyze(model, data=(X, Y))
    assert netcap.analyze(model, data=(X, Y), runtime="netcap").data.runtime == "netcap"


def test_netcaps_own_pass_gives_the_same_error_and_needs_a_graph():
    for report in (
        netcap.analyze(state_of("ab", LAYERS), data=(X, Y)),
        netcap.analyze(classifier(), data=(X, Y), runtime="netcap"),
    ):
        assert (report.measures["sample_error"], report.data.runtime) == (0.2, "netcap")
    with pytest.raises(netcap.NetcapError, match="reads none"):
        netcap.analyze(classifier(), data=(X, Y), runtime="netcap", arch="none")


@pytest.mark.parametrize("arch", [None, "none"])
@pytest.mark.parametrize(
    "tail",
    [
        lambda net, z: net.Reshape(z, ints(1, 3)),
        lambda net, z: net.Softmax(net.Reshape(z, ints(1, -1))),
        lambda net, z: net.Reshape(net.Transpose(z), ints(-1, 3)),
    ],
    ids=["crashes", "one softmax for all", "scrambles"],
)
def test_a_free_batch_must_work_unless_one_of_1_is_given(tail, arch):
    with pytest.raises(netcap.NetcapError, match=r"declares a free batch.*--input-shape x=1,4"):
        error_of(classifier(tail), arch=arch)
    assert error_of(classifier(tail), arch=arch, input_shape="x=1,4") == 0.2


def test_a_checkpoint_runs_in_its_exported_graph(tmp_path):
    graph = chain(*random_layers(1, 4, 8, 3))
    state = {
        tensor.name: array for tensor, array in zip(graph.graph.initializer, [*LAYERS[0], *LAYERS[1]], strict=True)
    }
    report = netcap.analyze(state, arch=saved(tmp_path, graph), data=(X, Y))
    assert (report.measures["sample_error"], report.data.runtime, report.warnings) == (0.2, "onnxruntime", ())


def test_external_data_is_read_by_netcap_from_the_models_folder(tmp_path, monkeypatch):
    model = chain(*random_layers(0, 4, 100_000, 3))
    y = session(model).run(None, {"x": X})[0].argmax(axis=1)
    (tmp_path / "in").mkdir()
    onnx.save(model, tmp_path / "in" / "model.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    # A snapshot of a hub is made of links that lead out of its folder.
    (tmp_path / "in" / "w.bin").rename(tmp_path / "blob")
    (tmp_path / "in" / "w.bin").symlink_to(tmp_path / "blob")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.bin").write_bytes(bytes(4_000_000))
    report = netcap.analyze(tmp_path / "in" / "model.onnx", data=(X, y))
    assert (report.measures["sample_error"], report.data.runtime) == (0, "onnxruntime")


def test_an_output_of_quantized_integers_agrees_with_its_own_scores():
    model = classifier(lambda net, z: net.QuantizeLinear(z, np.array(0.2, np.float32), np.array(128, np.uint8)))
    (scores,) = session(model).run(None, {"x": X})
    assert has_note(netcap.analyze(model, data={"x": X, "scores": scores}), "agree with the scores")
    with pytest.raises(netcap.NetcapError, match="saturate"):
        netcap.analyze(model, data={"x": X, "scores": scores[::-1]})


def test_a_model_with_an_input_called_y_takes_labels():
    net = Net()
    net.Sub(net.dense(net.input("n", 1), [[1.0]]), net.dense(net.input("n", 1), [[1.0]]))
    model = onnx.parser.parse_model(onnx.printer.to_text(net.model()).replace("x1", "y"))
    inputs = {"x": X[:, :1], "y": X[:, 1:2]}
    assert error_of(model, inputs | {"labels": X[:, 0] > X[:, 1]}) == 0
    with pytest.raises(netcap.NetcapError, match="labels=labels"):
        error_of(model, inputs)


def test_memory_does_not_grow_with_examples_times_classes():
    model, x = chain(*random_layers(0, 4, 4, 5000)), np.tile(X, (20, 1))
    tracemalloc.start()
    netcap.analyze(model, data=(x, np.zeros(4000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 5000 * 2


def test_netcaps_own_pass_looks_rows_up_without_an_encoding():
    net = Net()
    table = net.weights(1000, 3)
    net.Flatten(net.Gather(table, net.input("n", 2, dtype=np.int64)))
    graph, indices = graph_of(net.model()), np.array([[0, 999], [-1, 5]])
    assert max(node.size for node in with_direct_lookups(graph).nodes) == 6
    assert (scores_of(graph, [indices]) == table[indices].reshape(2, 6)).all()


TARGETS = np.tanh(SCORES) + np.float32([0.5, -0.5, 0.5])


def test_rmse_is_over_the_output_with_its_head(tmp_path):
    steps = ['op = "linear", weights = "a"', 'op = "relu"', 'op = "linear", weights = "b"', 'op = "tanh"']
    checkpoint = {"model": state_of("ab", LAYERS), "arch": arch_file(tmp_path, *steps)}
    for options in ({"model": classifier(lambda net, z: net.Tanh(z))}, checkpoint):
        measures = netcap.analyze(**options, data=(X, TARGETS[:, None])).measures
        assert measures["rmse"].value == pytest.approx(0.5, rel=1e-5)
        assert not {"sample_error", "margin", "phi_with_bias_over_margin"} & measures.keys()


def test_naming_a_measure_settles_what_y_holds():
    model, whole = chain([[2.0]]), (np.float32([[0], [1]]), np.float32([1, 1]))
    assert "rmse" not in measured(model, data=whole)
    assert measured(model, "rmse", data=whole).keys() & {"rmse", "sample_error"} == {"rmse"}
    assert measured(model, "rmse", data=whole)["rmse"] == pytest.approx(1)
    with pytest.raises(netcap.NetcapError, match=r"0\.5 in y is out of range"):
        measured(model, "sample_error", data=(whole[0], [0.5, 1]))


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [(X, TARGETS * np.nan, "NaN"), (X, TARGETS[:, :2], "y has the shape"), (X * 3e37, TARGETS, "not finite")],
)
def test_what_has_no_rmse_is_status_2(x, y, cause, tmp_path):
    np.savez(tmp_path / "data.npz", x=x, y=y)
    assert cause in refusal("check", saved(tmp_path, classifier()), "--data", tmp_path / "data.npz", "--max", "rmse=9")


def test_rmse_reaches_csv_and_a_ratio_from_data_has_more_room(tmp_path):
    model, data, baseline = saved(tmp_path, chain([[1.0]])), tmp_path / "data.npz", tmp_path / "baseline.json"
    np.savez(data, x=[[1.0]], y=[0.5])
    assert command("analyze", model, "--data", data, "--format", "csv").stdout.split()[0].endswith("rmse,rmse_log10")
    baseline.write_text(command("analyze", model, "--data", data, "--format", "json").stdout)
    for weight, status in [(1.0004, 0), (1.0006, 1)]:
        saved(tmp_path, chain([[weight]]))
        json_of("check", model, "--data", data, "--baseline", baseline, "--max-ratio", "rmse=1", status=status)
