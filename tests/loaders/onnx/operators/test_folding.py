"""Each folded operator against onnxruntime, in each opset in which it changed, and against onnx's own cases."""

import warnings
from collections import Counter
from itertools import product

import numpy as np
import onnx
import pytest
from onnx import TensorProto, defs, helper, numpy_helper
from onnx.backend.test.case import node as node_cases

import netcap
from netcap import NetcapError
from netcap.loaders.onnx.file import open_model
from netcap.loaders.onnx.known import KnownValues
from netcap.loaders.onnx.normalize.inlining import OLDEST_OPSET, ordered_calls
from netcap.loaders.onnx.operators.table import OPERATORS
from tests.support.folding_cases import TYPES, cases, single_node
from tests.support.nets import Net, ints, session

FOLDABLE = [name for name, record in OPERATORS.items() if record.folds and defs.has(name)]

VERSIONS = {
    operator: sorted(
        {
            max(schema.since_version, OLDEST_OPSET)
            for schema in defs.get_all_schemas_with_history()
            if (schema.domain, schema.name) == ("", operator)
        }
    )
    for operator in FOLDABLE
}


def folded(model):
    known = KnownValues(open_model(model), ordered_calls(model))
    with np.errstate(all="ignore"):
        return [known.get(value.name).whole() for value in model.graph.output]


def same(values, expected):
    if (values.dtype, values.shape) != (expected.dtype, expected.shape):
        return False
    if "float" not in values.dtype.name:
        return np.array_equal(values, expected)
    tolerance = 1e-5 if values.itemsize > 2 else 1e-2
    return np.allclose(values.astype(float), expected.astype(float), tolerance, tolerance, equal_nan=True)


def in_onnxruntime(operator, opset, inputs, attributes, outputs):
    """None if it refuses. It runs neither opset 6 nor the newest ones, so there the nearest form stands in."""
    nearest = sorted(range(7, defs.onnx_opset_version() + 1), key=lambda other: abs(other - opset))
    for other in [opset] if 7 <= opset <= 22 else nearest[:6]:
        try:
            return session(single_node(operator, other, inputs, attributes, outputs)).run(None, {})
        except Exception:
            continue
    return None


@pytest.mark.parametrize("operator", sorted(FOLDABLE))
def test_an_operator_folds_as_onnxruntime_computes_it(operator):
    compared = Counter()
    # Other types are tried in one old form, and in the last that onnxruntime is sure to run.
    last = max(opset for opset in VERSIONS[operator] if opset <= 23)
    forms = [*product(VERSIONS[operator], TYPES[:1]), *product({VERSIONS[operator][0], last}, TYPES[1:])]
    if operator in ("And", "Or", "Xor", "Not", "Equal", "Mod"):
        forms = product(VERSIONS[operator], TYPES)
    for opset, dtype in forms:
        for inputs, attributes, outputs in cases(operator, opset, dtype):
            if (expected := in_onnxruntime(operator, opset, inputs, attributes, outputs)) is not None:
                results = folded(single_node(operator, opset, inputs, attributes, outputs))
                for values, theirs in zip(results, expected, strict=True):
                    assert same(values, theirs), f"opset {opset}: {inputs}, {attributes}: {values!r} is not {theirs!r}"
                compared[opset] += 1
    assert sorted(compared) == VERSIONS[operator]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def test_onnxs_own_cases_agree_or_are_refused():
    with warnings.catch_warnings(action="ignore"):
        all_cases = node_cases.collect_testcases(None)
    agreeing, differing = Counter(), []
    for case in all_cases:
        graph = case.model.graph
        if len(graph.node) > 1 or graph.node[0].op_type not in FOLDABLE or graph.node[0].domain:
            continue
        if not all(value.type.HasField("tensor_type") for value in graph.input):
            continue
        # onnx 1.19 expects NaN for a norm of 0, unlike onnxruntime and later versions.
        if graph.node[0].op_type == "LpNormalization" and np.isnan(case.data_sets[0][1][0]).any():
            continue
        model, (inputs, outputs) = onnx.ModelProto.FromString(case.model.SerializeToString()), case.data_sets[0]
        for declared, value in zip(graph.input, inputs, strict=True):
            model.graph.initializer.append(numpy_helper.from_array(as_array(value), declared.name))
        try:
            results = folded(model)
        except NetcapError:
            continue
        agreeing[graph.node[0].op_type] += 1
        if not all(map(same, results, map(as_array, outputs))):
            differing.append(case.name)
    assert differing == []
    assert agreeing.total() > 600


def weight_of(net, constant, columns):
    """φ at p = 1 of a product with this constant is the sum of its magnitudes."""
    model = net.model(net.MatMul(net.input(1, columns), constant))
    return netcap.analyze(model).quantities["phi"].value


@pytest.mark.parametrize(("operator", "function"), [("Mul", np.multiply), ("Sub", np.subtract), ("Div", np.divide)])
def test_opset_6_lines_an_operand_up_from_its_axis(operator, function):
    a, b = np.arange(1, 10, dtype=np.float32).reshape(3, 3), np.array([1, 10, 100], np.float32)
    (values,) = folded(single_node(operator, 6, [a, b], {"broadcast": 1, "axis": 0}, 1))
    assert same(values, function(a, b[:, None]))


def test_a_weight_through_an_old_softmax_sums_to_one():
    net = Net(11)
    assert weight_of(net, net.Softmax(net.weights(3, 4), axis=0), 3) == pytest.approx(1)


def test_a_norm_in_float16_does_not_overflow_on_the_way():
    (values,) = folded(single_node("ReduceL2", 18, [np.array([300, 400], np.float16)], {}, 1))
    assert values.tolist() == [500]


@pytest.mark.parametrize(
    ("add", "words"),
    [
        (lambda net: net.Dropout(net.weights(2, 2), 0.5, np.array(True)), "training"),
        (lambda net: net.Cast(net.Cast([[3e10, 1]] * 2, to=TensorProto.INT32), to=TensorProto.FLOAT), "outside int32"),
        (lambda net: net.Cast(net.Div(ints(1, 2), ints(1, 0)), to=TensorProto.FLOAT), "by 0"),
        (lambda net: net.Slice(net.weights(2, 2), ints(-1), ints(2**63 - 1), ints(0), ints(-1)), "disagree"),
        (lambda net: net.Gather(net.weights(2, 2), ints(0, 2)), "do not fit"),
    ],
)
def test_what_has_no_one_value_is_refused(add, words):
    net = Net()
    with pytest.raises(NetcapError, match=words):
        weight_of(net, add(net), 2)


def test_a_sparse_constant_node_is_its_dense_twin():
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.array([2, -3], np.float32)), numpy_helper.from_array(ints(1, 4)), [2, 3]
    )
    (values,) = folded(single_node("Constant", 13, [], {"sparse_value": sparse}, 1))
    assert values.tolist() == [[0, 2, 0], [0, -3, 0]]
