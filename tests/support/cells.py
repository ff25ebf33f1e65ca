"""Cells around random networks, and the networks in them."""

from dataclasses import replace

import numpy as np

from netcap.certificates.cell.fitting import GridFitter
from netcap.certificates.cell.structure import nodes_to_scores
from netcap.graph.convolution import Convolution
from netcap.graph.walk import run
from netcap.loaders import load
from netcap.options import Options
from netcap.relaxation.parameters import as_matrix, entrywise_values, parameters_of
from netcap.weights.tensors import ArrayTensor
from tests.support.nets import Net
from tests.support.random_dags import RandomDag


def classifier_of(dag):
    """The random DAG with all its outputs joined into one tensor of scores."""
    net = dag.net
    return net.model(net.Concat(*(net.Flatten(output.name) for output in dag.model.graph.output), axis=1))


def random_classifier(seed):
    return load(classifier_of(RandomDag(seed)), Options())


def tabular_classifier(random, examples):
    """A model with strings, listed codes, an embedding and gaps, and inputs for it."""
    net, machine_learning = Net(), {"domain": "ai.onnx.ml"}
    colours, codes = ["red", "grün", "blue"], [3, 5, 11]
    numbers, colour = net.input("n", 3), net.input("n", 1, dtype=object)
    code, word = net.input("n", 1, dtype=np.int64), net.input("n", 2, dtype=np.int64)
    scaled = net.Scaler(numbers, offset=[0.3, 0.1, -1.0], scale=[1.7, 0.9, 1.1], **machine_learning)
    parts = [
        net.Imputer(scaled, imputed_value_floats=[0.1, -2.0, 0.7], replaced_value_float=np.nan, **machine_learning),
        net.Flatten(net.OneHotEncoder(colour, cats_strings=colours, **machine_learning)),
        net.Flatten(net.OneHotEncoder(code, cats_int64s=codes, **machine_learning)),
        net.Flatten(net.Gather(net.weights(5, 2), word)),
    ]
    net.dense(net.Relu(net.dense(net.Concat(*parts, axis=1), net.weights(6, 13))), net.weights(3, 6), net.weights(3))
    return net.model(), {
        numbers: np.where(random.random((examples, 3)) < 0.3, np.nan, random.normal(size=(examples, 3))).astype("f"),
        colour: random.choice([*colours, "unknown"], (examples, 1)),
        code: random.choice([*codes, 4], (examples, 1)),
        word: random.integers(-5, 5, (examples, 2)),
    }


def random_grids(graph, random, price):
    """With prices that differ much by row and column, so that every part of the code is used."""
    grids = {}
    for parameter in parameters_of(nodes_to_scores(graph)):
        values = as_matrix(parameter)
        rows, columns = (4.0 ** random.normal(size=size) for size in values.shape)
        grids[parameter] = GridFitter(values).fitted(price * np.outer(rows, columns))
    return grids


def with_matrices(graph, matrices):
    """The network with these values, in the order and the layout of a cell's parameters."""
    operations = {}
    for parameter, values in zip(parameters_of(nodes_to_scores(graph)), matrices, strict=True):
        node = parameter.node
        operation = operations.get(node, node.operation)
        if isinstance(operation, Convolution):
            matrix = replace(operation.matrix, tensor=ArrayTensor("", values), transposed=False)
            operations[node] = Convolution(matrix, operation.axes)
        else:
            tensor = ArrayTensor("", values.reshape(entrywise_values(node, parameter.tensor.whole()).shape))
            operations[node] = operation.with_parameters({**operation.parameters, parameter.name: tensor})
    return graph.with_operations(operations)


def random_inputs(graph, random, examples):
    return [random.normal(size=(examples, *node.shape)) for node in graph.inputs]


def scores(graph, inputs):
    return run(graph, inputs)[0].reshape(len(inputs[0]), -1)
