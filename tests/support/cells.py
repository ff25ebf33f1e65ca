"""Cells around random networks, and the networks in them."""

from dataclasses import replace

import numpy as np

from netcap.analyzers.certificates.cell.fitting import Fitter
from netcap.analyzers.certificates.cell.parameters import as_matrix, entrywise_values, nodes_to_scores, parameters_of
from netcap.graph.convolution import Convolution
from netcap.graph.walk import run
from netcap.loaders import load
from netcap.options import Options
from netcap.weights.tensors import ArrayTensor
from tests.support.random_dags import RandomDag


def classifier_of(dag):
    """The random DAG with all its outputs joined into one tensor of scores."""
    net = dag.net
    return net.model(net.Concat(*(net.Flatten(output.name) for output in dag.model.graph.output), axis=1))


def random_classifier(seed):
    return load(classifier_of(RandomDag(seed)), Options())


def random_grids(graph, random, price):
    """With prices that differ much by row and column, so that every part of the code is used."""
    grids = {}
    for parameter in parameters_of(nodes_to_scores(graph)):
        values = as_matrix(parameter)
        rows, columns = (4.0 ** random.normal(size=size) for size in values.shape)
        grids[parameter] = Fitter(values).fitted(price * np.outer(rows, columns))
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
