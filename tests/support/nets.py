"""Small ONNX networks for tests, and onnxruntime as the judge of what they compute."""

import math
from itertools import pairwise

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from netcap.graph.primitives import Activation
from netcap.graph.walk import run
from netcap.loaders import load
from netcap.options import Options

onnxruntime.set_default_logger_severity(4)


def ints(*values):
    return np.array(values, np.int64)


class Net:
    """`net.Relu(x)` adds a node and returns its result's name. Arrays and lists become initializers."""

    def __init__(self, opset=19, seed=0, dtype=np.float32):
        self.opset, self.random, self.dtype = opset, np.random.default_rng(seed), np.dtype(dtype)
        self.inputs, self.nodes, self.initializers = [], [], []

    def input(self, *shape, dtype=None):
        name = f"x{len(self.inputs) or ''}"
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype))
        self.inputs.append(helper.make_tensor_value_info(name, code, shape))
        return name

    def weights(self, *shape):
        return np.asarray(self.random.normal(size=shape)).astype(self.dtype)

    def constant(self, values, name=None):
        array = values if isinstance(values, np.ndarray) else np.array(values, self.dtype)
        self.initializers.append(numpy_helper.from_array(array, name or f"w{len(self.initializers)}"))
        return self.initializers[-1].name

    def add(self, operator, *inputs, outputs=1, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        results = [f"t{len(self.nodes)}{'_' * i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(operator, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def __getattr__(self, operator):
        return lambda *inputs, **attributes: self.add(operator, *inputs, **attributes)

    def dense(self, x, weight, bias=None):
        return self.Gemm(x, weight, *([] if bias is None else [bias]), transB=1)

    def model(self, *outputs):
        declared = [onnx.ValueInfoProto(name=name) for name in outputs or [self.nodes[-1].output[0]]]
        graph = helper.make_graph(self.nodes, "test", self.inputs, declared, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("ai.onnx.ml", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def chain(*layers, activation="Relu", dtype=np.float32, **attributes):
    """Each layer is a matrix of (out, in), or a pair of a matrix and a bias."""
    layers = [layer if isinstance(layer, tuple) else (layer, None) for layer in layers]
    net = Net(dtype=dtype)
    x = net.input("n", len(layers[0][0][0]))
    for i, (weight, bias) in enumerate(layers):
        x = net.add(activation, x, **attributes) if i else x
        x = net.dense(x, np.asarray(weight, dtype), None if bias is None else np.asarray(bias, dtype))
    return net.model()


def random_layers(seed, *widths, bias=True):
    random = np.random.default_rng(seed)
    matrices = [random.normal(size=(above, below)) for below, above in pairwise(widths)]
    return [(matrix, random.normal(size=len(matrix)) if bias else None) for matrix in matrices]


class OnnxruntimeRefuses(Exception):
    pass


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def graph_of(model, **options):
    return load(model, Options.parse(**options)).graph


def with_activation(graph, function):
    """The graph with this function in place of each activation."""
    nodes = [node for node in graph.nodes if isinstance(node.operation, Activation)]
    return graph.with_operations(dict.fromkeys(nodes, Activation(function)))


def both_outputs(model, graph):
    """Pairs of what netcap's graph and onnxruntime make of the same seeded inputs."""
    random, feeds = np.random.default_rng(0), {}
    firsts = [port.declared[0] if port.declared else "free" for port in graph.input_ports if port.batch]
    examples = next((size for size in firsts if isinstance(size, int)), 2 if firsts else 1)
    for port in graph.input_ports:
        shape = list(port.node.shape) if port.node else [size if isinstance(size, int) else 1 for size in port.declared]
        if port.batch:
            shape[0] = examples
        feeds[port.name] = (2 * random.normal(size=shape)).astype(port.dtype)
    own = run(graph, [feeds[port.name] for port in graph.input_ports if port.node])
    try:
        theirs = session(model).run([port.name for port in graph.output_ports], feeds)
    except Exception as error:
        raise OnnxruntimeRefuses from error
    for port, values, expected in zip(graph.output_ports, own, theirs, strict=True):
        if port.batch:
            values = values.reshape(examples, port.batch.outer, -1).swapaxes(0, 1).reshape(port.batch.shape)
        yield (values if port.batch else values[0]), expected


def agree(values, expected, tolerance=1e-4):
    scale = max(1.0, np.abs(expected).max(initial=0))
    return values.shape == expected.shape and np.allclose(values, expected, rtol=0, atol=tolerance * scale)


def assert_runs_like_onnxruntime(model, tolerance=1e-4, **options):
    for values, expected in both_outputs(model, graph_of(model, **options)):
        assert agree(values, expected, tolerance), f"{values} is not {expected}"


def values_of(report):
    return {name: quantity.value for name, quantity in report.quantities.items() if quantity}


EXPONENTS = [(1, math.inf), (2, 2), (1.5, 3), (math.inf, 1), (7, math.inf)]
