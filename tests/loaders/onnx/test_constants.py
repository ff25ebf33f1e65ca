"""Branches that constants decide, and the ways in which a file can store a weight."""

import gzip

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, helper, numpy_helper

import netcap
from netcap import NetcapError
from netcap.weights.tensors import FileTensor
from tests.support.commands import command, refusal, saved
from tests.support.deployed import listing_of
from tests.support.nets import Net, assert_runs_like_onnxruntime, chain, ints, session, values_of


def parsed(body, shape="n,2", functions=""):
    header = '<ir_version: 9, opset_import: ["": 19, "own": 1]>'
    constants = "<float[2,2] w = {1, 2, 3, -4}, int64 one = {1}, int64 two = {2}, bool yes = {1}, bool no = {0}>"
    return onnx.parser.parse_model(f"{header} g (float[{shape}] x) => (y) {constants} {{ {body} }} {functions}")


def branches(condition, then, otherwise, result="y"):
    bodies = f"then_branch = a () => (t) {{ {then} }}, else_branch = b () => (t) {{ {otherwise} }}"
    return f"{result} = If({condition}) <{bodies}>"


def phi(model, **options):
    return values_of(netcap.analyze(model, **options))["phi"]


ONCE, TWICE = "t = MatMul(x, w)", "u = MatMul(x, w) t = MatMul(u, w)"


@pytest.mark.parametrize(("condition", "expected"), [("yes", 10), ("no", 54)])
def test_a_constant_decides(condition, expected):
    model = parsed(branches(condition, ONCE, TWICE))
    assert phi(model) == pytest.approx(expected)
    assert_runs_like_onnxruntime(model)
    assert not any("dropped" in note for note in netcap.analyze(model).notes)


def test_the_other_branch_may_hold_anything_and_a_head_may_come_first():
    model = parsed("s = MatMul(x, w) p = Softmax(s) " + branches("yes", "t = Identity(p)", "t = Mul(p, p)"))
    assert phi(model) == pytest.approx(10)


def test_the_shape_of_a_computed_tensor_decides():
    body = "r = Relu(x) s = Shape(r) size = Gather(s, one) c = Equal(size, two) " + branches("c", ONCE, TWICE)
    assert phi(parsed(body, "n,k,2"), input_shape="1,2,2") == pytest.approx(2 * 10)
    assert phi(parsed(body, "n,k,2"), input_shape="1,3,2") == pytest.approx(3 * 54)
    with pytest.raises(NetcapError, match="--input-shape"):
        phi(parsed(body, "n,k,2"))


def test_a_pool_has_the_size_that_runtimes_give_it():
    body = "p = MaxPool<kernel_shape = [2], strides = [3], pads = [0, 1], ceil_mode = 1>(x) s = Shape(p) "
    body += "size = Gather(s, two) c = Equal(size, two) " + branches("c", "t = MatMul(p, w)", "t = Neg(p)")
    assert phi(parsed(body, "1,1,6")) == pytest.approx(2 * 10)


def test_branches_nest_and_have_their_own_names_weights_and_arguments():
    inner = """t = If(c) <
        then_branch = c () => (r) <float[1] k = {3}> { v = Mul(a, k) r = LeakyRelu<alpha: float = @slope>(v) },
        else_branch = d () => (r) { r = Neg(a) }>"""
    function = '<domain: "own", opset_import: ["": 19]> f <slope> (a, c) => (b) { %s }'
    model = parsed(
        "p = own.f<slope = 0.5>(x, yes) q = own.f<slope = 0.25>(p, yes) y = own.f<slope = 0.5>(q, no)",
        functions=function % branches("c", inner, "t = Add(a, a)", "b"),
    )
    assert phi(model) == pytest.approx(2 * 3 * 3 * 2)
    assert_runs_like_onnxruntime(model)


def test_a_condition_on_values_is_refused():
    body = "m = ReduceMax<keepdims = 0>(x) c = Cast<to = 9>(m) " + branches("c", ONCE, TWICE)
    with pytest.raises(NetcapError, match="If with a condition that depends on an input's values"):
        phi(parsed(body))


def with_sparse_weight(indices, shape=(2, 3), values=(2, -3)):
    net = Net()
    model = net.model(net.MatMul(net.input(1, shape[0]), "sparse"))
    stored = numpy_helper.from_array(np.array(values, np.float32), "sparse")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(stored, numpy_helper.from_array(indices), shape))
    return model


@pytest.mark.parametrize("indices", [ints(1, 5), ints(0, 1, 1, 2).reshape(2, 2)])
def test_a_sparse_initializer_is_a_constant(tmp_path, indices):
    model = with_sparse_weight(indices)
    assert_runs_like_onnxruntime(model)
    model.graph.input.append(helper.make_tensor_value_info("sparse", TensorProto.FLOAT, [2, 3]))
    assert phi(model) == pytest.approx(5)
    assert listing_of(saved(tmp_path, model)).tensors[0].norm.value == pytest.approx(3)


@pytest.mark.parametrize("indices", [ints(1, 6), ints(-1, 2), ints(1, 1), ints(1), ints(0, 3, 1, 0).reshape(2, 2)])
def test_sparse_indices_that_do_not_fit_are_refused(indices):
    with pytest.raises(NetcapError, match="sparse indices"):
        phi(with_sparse_weight(indices))


def test_a_huge_sparse_weight_is_refused():
    with pytest.raises(NetcapError, match="the limit is"):
        phi(with_sparse_weight(ints(1, 5), (10**6, 10**6)))


def test_external_data_of_length_0_is_as_long_as_its_shape(tmp_path):
    model = chain(np.ones((40, 40)))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.data")
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == "length").value = "0"
    assert phi(saved(tmp_path, model)) == pytest.approx(1600)


@pytest.mark.parametrize("size", [4, 200])
@pytest.mark.parametrize("raw", [True, False])
def test_leftover_external_data_does_not_count(tmp_path, size, raw):
    model = chain(np.ones((size, size)), np.ones((200, size)))
    tensor = model.graph.initializer[0]
    if not raw:
        tensor.CopyFrom(helper.make_tensor(tensor.name, TensorProto.FLOAT, [size, size], [1.0] * size**2))
    tensor.external_data.add(key="location", value="gone.data")
    session(model)
    assert phi(saved(tmp_path, model)) == pytest.approx(200 * size**2)


def test_a_gzipped_pointer_is_named(tmp_path):
    (tmp_path / "model.onnx.gz").write_bytes(gzip.compress(b"version https://git-lfs.github.com/spec/v1\n"))
    assert "Git LFS pointer" in refusal("analyze", tmp_path / "model.onnx.gz")


@pytest.mark.parametrize("output", ["text", "json", "csv"])
def test_a_name_that_is_not_utf8_is_listed(tmp_path, output):
    net = Net()
    net.MatMul(net.input(1, 2), net.Add(net.constant([[1], [2]], "first!"), net.Constant(value_floats=[1.0])))
    (tmp_path / "model.onnx").write_bytes(net.model().SerializeToString().replace(b"first!", b"first\xff"))
    result = command("tensors", tmp_path / "model.onnx", *(["--format", output] if output != "text" else []))
    assert result.exit_code == 0
    assert "first\\" in result.stdout


@pytest.mark.parametrize("last", ["Cast", "DequantizeLinear"])
def test_a_transposed_weight_is_read_as_often_as_its_plain_twin(tmp_path, monkeypatch, last):
    entries, read = [], FileTensor.read
    monkeypatch.setattr(
        FileTensor, "read", lambda self, start, stop: entries.append(stop - start) or read(self, start, stop)
    )

    def entries_read(transposed):
        net = Net()
        weight = net.constant(np.ones((1500, 1500), np.float16 if last == "Cast" else np.int8))
        weight = net.Transpose(weight) if transposed else weight
        weight = net.Cast(weight, to=TensorProto.FLOAT) if last == "Cast" else net.DequantizeLinear(weight, 1.0)
        entries.clear()
        assert phi(saved(tmp_path, net.model(net.MatMul(net.input(1, 1500), weight)))) == pytest.approx(1500**2)
        return sum(entries)

    assert entries_read(True) == entries_read(False)


def test_an_old_opset_is_refused_only_for_operators_that_it_defines():
    net = Net(1)
    net.Identity(net.add("Scaler", net.input(1, 2), domain="ai.onnx.ml", scale=[2.0], offset=[0.0]))
    assert phi(net.model()) == pytest.approx(4)
    net.Relu("t1")
    with pytest.raises(NetcapError, match="opset 6 and later"):
        phi(net.model())


def decided_by_another_input(width):
    return onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 19]>
        g (float[1,4] x, float[1,{width}] m) => (float[] y)
        <int64[1] four = {{4}}, float two = {{2}}, float ten = {{10}}> {{
            size = Shape<start = 1>(m)
            is_four = Equal(size, four)
            y = If(is_four) <
                then_branch = a () => (float[] t) {{ t = Mul(x, ten) }},
                else_branch = b () => (float[] t) {{ t = Mul(x, two) }}>
        }}""")


def test_a_shape_decides_only_for_the_input_that_it_is_given_for():
    def phi(width, shape):
        return values_of(netcap.analyze(decided_by_another_input(width), input_shape=shape))["phi"]

    assert [phi(7, "1,4"), phi(7, "m=1,4"), phi("n", "m=1,4"), phi("n", "m=1,7")] == pytest.approx([8, 8, 40, 8])
    with pytest.raises(NetcapError, match="free axes"):
        phi("n", "1,4")


@pytest.mark.parametrize(
    ("domain", "name", "kind"), [("", "Relu", "relu"), ("com.microsoft", "Gelu", "gelu"), ("own", "Relu", "abs")]
)
def test_a_runtimes_own_operator_wins_over_a_local_function(domain, name, kind):
    net = Net()
    model = net.model(net.add(name, net.dense(net.input(1, 3), net.weights(3, 3)), domain=domain))
    body, opsets = [helper.make_node("Abs", ["u"], ["v"])], [helper.make_opsetid("", 19)]
    model.functions.append(helper.make_function(domain, name, ["u"], ["v"], body, opsets))
    model.opset_import.extend([helper.make_opsetid(domain, 1)] if domain else [])
    assert netcap.analyze(model).layers[0].kind == kind
    assert_runs_like_onnxruntime(model)
