"""A rewrite is the original's function or is refused, and says what it leaves out."""

import numpy as np
import onnx
import pytest

import netcap
from netcap import NetcapError
from netcap.rewrites import extract
from tests.support.commands import FIXTURES, command, json_of, refusal, saved
from tests.support.nets import Net, agree, chain, random_layers, session


def two_layers(net, x, inputs=4):
    return net.dense(net.Relu(net.dense(x, net.weights(8, inputs), net.weights(8))), net.weights(2, 8), net.weights(2))


def assert_same_outputs(model, x, form="unit"):
    result = netcap.rewrite(model, form)
    assert agree(session(result).run(None, {"x": x})[0], session(model).run(None, {"x": x})[0])
    return result


@pytest.mark.parametrize("form", ["unit", "layered", "balanced"])
@pytest.mark.parametrize("inputs", [4, 20])
@pytest.mark.parametrize(
    ("dtype", "offset", "spread"),
    [(np.float64, 1.7e9, 1), (np.int64, 1.7e9, 3), (np.float32, 1e6, 1), (np.float32, 50, 1e-3)],
)
def test_inputs_with_a_large_offset(form, inputs, dtype, offset, spread):
    net = Net()
    offsets = np.full(inputs, offset, np.float32 if dtype is np.float32 else np.float64)
    x = net.input("n", inputs, dtype=dtype)
    x = net.Sub(net.Cast(x, to=onnx.TensorProto.DOUBLE) if dtype is np.int64 else x, offsets)
    model = net.model(two_layers(net, net.Div(net.Cast(x, to=onnx.TensorProto.FLOAT), spread), inputs))
    assert_same_outputs(model, (offsets + spread * net.weights(50, inputs)).astype(dtype), form)


def test_an_offset_behind_the_first_layer():
    net = Net()
    model = net.model(two_layers(net, net.Sub(net.Relu(net.input("n", 4)), 1e6)))
    assert_same_outputs(model, 1e6 + net.weights(50, 4))


def test_an_offset_that_float64_cannot_fold_is_refused():
    net = Net(dtype=np.float64)
    with pytest.raises(NetcapError, match="differs from the original"):
        netcap.rewrite(net.model(two_layers(net, net.Sub(net.input("n", 4), 1e15))), "unit")


@pytest.mark.parametrize("seed", range(10))
def test_an_ordinary_network_stays_in_float32(seed):
    result = netcap.rewrite(chain(*random_layers(seed, 2 + seed, 12, 3, 12, 1)), "unit")
    assert onnx.TensorProto.DOUBLE not in {tensor.data_type for tensor in result.graph.initializer}


@pytest.mark.parametrize("code", [onnx.TensorProto.FLOAT8E4M3FN, onnx.TensorProto.INT4, onnx.TensorProto.BFLOAT16])
def test_an_input_of_a_newer_type(code):
    net = Net(opset=21)
    x = net.input("n", 4, dtype=onnx.helper.tensor_dtype_to_np_dtype(code))
    model = net.model(two_layers(net, net.Cast(x, to=onnx.TensorProto.FLOAT)))
    result = netcap.rewrite(model, "unit")
    onnx.checker.check_model(result, full_check=True)
    assert result.graph.input == model.graph.input


def test_a_guess_stays_a_guess_through_two_rewrites(tmp_path):
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    assert command("rewrite", FIXTURES / "chain.safetensors", "--to", "unit", "-o", first).exit_code == 0
    assert command("rewrite", first, "--to", "balanced", "-o", second).exit_code == 0
    for path in (first, second):
        assert json_of("analyze", path)["network"]["graph"] == "assumed"
        assert refusal("check", path, "--max", "phi=1e9").count("rewrite the checkpoint again with --arch") == 1
    confirmed = saved(tmp_path, netcap.rewrite(FIXTURES / "chain.safetensors", "unit", arch="chain"))
    assert command("check", confirmed, "--max", "phi=1e9").exit_code == 0


def test_a_guess_is_a_warning_in_python():
    with pytest.warns(UserWarning, match="no skips assumed"):
        netcap.rewrite(FIXTURES / "chain.safetensors", "unit")


def test_a_dropped_tail_that_changes_the_predictions_is_pointed_out(tmp_path, recwarn):
    net = Net()
    probabilities = net.Softmax(two_layers(net, net.input("n", 4)))
    netcap.rewrite(net.model(probabilities), "unit")
    assert not recwarn.list
    path = saved(tmp_path, net.model(net.Neg(probabilities)))
    netcap.rewrite(path, "unit")
    assert "may change the predictions" in str(recwarn.list[-1].message)
    result = json_of("rewrite", path, "--to", "unit", "-o", tmp_path / "out.onnx")
    assert "may change the predictions" in " ".join(result["notes"])


@pytest.mark.parametrize(
    ("first_step", "dtype", "words"),
    [
        (
            lambda net, x: net.DequantizeLinear(
                net.QuantizeLinear(x, 0.1, np.array(0, np.int8)), 0.1, np.array(0, np.int8)
            ),
            np.float32,
            "quantized",
        ),
        (
            lambda net, x: net.Imputer(x, imputed_value_floats=[1.0], replaced_value_float=np.nan, domain="ai.onnx.ml"),
            np.float32,
            "missing values",
        ),
        (lambda net, x: net.Flatten(net.Gather(net.weights(5, 1), x)), np.int64, "looks up"),
    ],
)
def test_what_a_file_does_only_on_data_is_not_dropped(first_step, dtype, words):
    net = Net()
    with pytest.raises(NetcapError, match=words):
        netcap.rewrite(net.model(two_layers(net, first_step(net, net.input("n", 4, dtype=dtype)))), "unit")


def residual(blocks):
    """With the ReLU before each branch, so that the running sum is never a layer."""
    net = Net()
    x = net.dense(net.input("n", 4), net.weights(4, 4), net.weights(4))
    for _ in range(blocks):
        branch = net.dense(net.Relu(net.dense(net.Relu(x), net.weights(4, 4))), net.weights(4, 4) / 9, net.weights(4))
        x = net.Mul(net.Add(x, branch), 0.9)
    return net.model(net.Relu(x))


@pytest.mark.parametrize("form", ["unit", "layered"])
def test_a_residual_network_takes_work_in_proportion_to_its_blocks(form, monkeypatch):
    probe, probed = extract.probe, []
    monkeypatch.setattr(extract, "probe", lambda *arguments: probed.append(len(arguments[2])) or probe(*arguments))
    work = []
    for blocks in (6, 12):
        probed.clear()
        result = assert_same_outputs(residual(blocks), Net().weights(20, 4), form)
        work.append(np.array([sum(probed), len(result.graph.node)]))
    assert (work[1] < 2.3 * work[0]).all()
