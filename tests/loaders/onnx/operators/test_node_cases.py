"""The cases that the onnx package generates for each supported operator, with all inputs but the first constant."""

import re
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases

from netcap import NetcapError
from netcap.graph.walk import run
from netcap.loaders.onnx.operators.table import OPERATORS
from tests.support.nets import graph_of

# Equal is only read as a one-hot encoding, for which onnx has no case.
LOWERED = {name for name, record in OPERATORS.items() if record.lower} - {"Equal"}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def operator_of(case):
    """The supported operator that a case tests. Activations also come as the operators that define them."""
    nodes = case.model.graph.node
    if "_expanded" in case.name and re.match("test_(gelu|mish|swish|softplus|hardswish|celu|relu|elu)_", case.name):
        return "spelled " + case.name.split("_")[1]
    name = ".".join(filter(None, [nodes[0].domain, nodes[0].op_type]))
    return name if len(nodes) == 1 and name in LOWERED else None


def with_constant_inputs(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, _ = case.data_sets[0]
    computed = len(inputs) if operator_of(case) in ("Max", "Min") else 1
    for declared, value in list(zip(model.graph.input, inputs, strict=True))[computed:]:
        model.graph.initializer.append(numpy_helper.from_array(as_array(value), declared.name))
    if operator_of(case) in ("Tanh", "Sigmoid"):
        # Without weights after it, the operator would be cut off as a head.
        model.graph.initializer.append(numpy_helper.from_array(np.eye(inputs[0].shape[-1], dtype=np.float32), "eye"))
        model.graph.node.append(helper.make_node("MatMul", [model.graph.output[0].name, "eye"], ["copy"]))
        model.graph.output[0].name = "copy"
    return model


def verdict(case):
    try:
        graph = graph_of(with_constant_inputs(case))
    except NetcapError:
        return "refused"
    inputs, outputs = case.data_sets[0]
    if categories := graph.input_ports[0].categories:
        inputs = [np.vectorize(categories.index)(as_array(inputs[0]))]
    given = [as_array(x) for x in inputs[: len(graph.inputs)]]
    examples = given[0].size // graph.inputs[0].size
    for port, values, expected in zip(graph.output_ports, run(graph, given), map(as_array, outputs), strict=True):
        shape = port.batch.shape if port.batch else port.node.shape
        values = values.reshape(examples, port.batch.outer if port.batch else 1, -1).swapaxes(0, 1).reshape(shape)
        tolerance = 1e-2 if expected.itemsize == 2 else 1e-4
        if values.shape != expected.shape or not np.allclose(values, expected.astype(float), tolerance, 1e-4, True):
            return "differs"
    return "agrees"


@pytest.fixture(scope="module")
def verdicts():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = node_cases.collect_testcases(None)
    return {
        (operator_of(case), case.name): verdict(case)
        for case in cases
        if operator_of(case)
        and all(value.type.HasField("tensor_type") for value in case.model.graph.input)
        and as_array(case.data_sets[0][0][0]).size
    }


def test_each_case_agrees_or_is_refused(verdicts):
    assert [name for (_, name), verdict in verdicts.items() if verdict == "differs"] == []


def test_each_operator_has_a_case_that_agrees(verdicts):
    assert {operator for (operator, _), verdict in verdicts.items() if verdict == "agrees"} == {
        op for op, _ in verdicts
    }
    assert Counter(verdicts.values())["agrees"] > 300
