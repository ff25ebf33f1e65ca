"""A primitive that states nothing of itself gets no rule by default."""

import numpy as np
import pytest

from netcap.graph.builder import Builder
from netcap.graph.linearization import Linearization
from netcap.graph.nodes import Graph, Port
from netcap.graph.primitives import Role, WithoutParameters
from netcap.loaders.batch import one_example
from netcap.loaders.onnx.deleted_relus import read_roundings
from netcap.loaders.onnx.operators.grid import Levels
from netcap.loaders.onnx.operators.rounding import Rounding


class MinusBatchMean(WithoutParameters):
    def apply(self, arithmetic, inputs, shape):
        return inputs[0].with_values(inputs[0].values - inputs[0].values.mean(1, keepdims=True))

    def transposed(self, shapes):
        return [self]


def graph_with(*operations):
    builder = Builder()
    x = y = builder.input((4, 3))
    for operation, role in operations:
        y = builder.add(operation, role, [y], y.shape)
    return Graph(tuple(builder.nodes), (Port("x", x),), (Port("y", y),))


@pytest.mark.parametrize("role", [Role.MOVE, Role.SCALE, Role.MIX])
def test_each_pass_stops_at_it(role):
    new = MinusBatchMean(), role
    with pytest.raises(TypeError, match="MinusBatchMean has no rule for a batch"):
        one_example(graph_with(new), 4)
    rounding = Rounding(np.array(0.1), np.array(0.0), Levels.of(np.dtype(np.uint8)))
    with pytest.raises(TypeError, match="MinusBatchMean has no rule for signs"):
        read_roundings(graph_with(new, (rounding, Role.VIEW)), [])
    with pytest.raises(TypeError, match="MinusBatchMean has no derivative"):
        Linearization(graph_with(new), [np.ones((1, 4, 3))])
