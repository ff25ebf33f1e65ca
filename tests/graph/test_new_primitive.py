"""A primitive that states nothing of itself gets no rule by default."""

from types import SimpleNamespace

import numpy as np
import pytest

from netcap.certificates.cell.structure import why_no_rule
from netcap.errors import NetcapError
from netcap.graph.activations import Sigmoid
from netcap.graph.builder import Builder
from netcap.graph.linearization import Linearization
from netcap.graph.nodes import Graph, Port
from netcap.graph.primitives import Activation, Affine, Role, WithoutParameters
from netcap.layering.chains import why_not_chain
from netcap.layering.layers import find_layers
from netcap.lipschitz_bounds.upper.compose import upper_bound
from netcap.loaders.batch import one_example
from netcap.loaders.onnx.deleted_relus import read_roundings
from netcap.loaders.onnx.operators.grid import Levels
from netcap.loaders.onnx.operators.rounding import Rounding
from netcap.relaxation.lowering import interval_step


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
    with pytest.raises(NetcapError, match="no interval rule for MinusBatchMean"):
        interval_step(graph_with(new).nodes[-1])
    assert "MinusBatchMean" in why_no_rule(graph_with(new))
    layering = find_layers(graph_with(new, (Affine(np.array(2.0)), Role.SCALE)))
    with pytest.raises(TypeError, match="MinusBatchMean has no rule for its operator norm"):
        upper_bound(layering, print)
    with pytest.raises(TypeError, match="MinusBatchMean has no rule for chains"):
        why_not_chain(layering)


def test_its_units_are_not_taken_for_linear_ones():
    (layer,) = find_layers(graph_with((MinusBatchMean(), Role.ACTIVATION))).computed
    with pytest.raises(TypeError, match="MinusBatchMean is no known kind of unit"):
        _ = layer.kind


def gated(*between):
    """x times its sigmoid, with these operations on the way from the sigmoid to the gate."""
    factor = graph_with((Activation(Sigmoid()), Role.ACTIVATION), *between)
    gate = Builder().gate(factor.nodes[0], factor.nodes[-1], 0.0, 1.0)
    return Graph((*factor.nodes, gate), factor.input_ports, (Port("y", gate),))


def test_a_pass_without_a_rule_for_gates_stops_at_one():
    with pytest.raises(TypeError, match="GatedProduct has no rule for its operator norm"):
        upper_bound(find_layers(gated()), print)
    with pytest.raises(NetcapError, match="no interval rule for GatedProduct"):
        interval_step(gated().nodes[-1])
    assert "GatedProduct" in why_no_rule(gated())


def test_the_penalty_stops_at_it_also_on_the_way_to_a_gate():
    pytest.importorskip("torch")
    from netcap.penalty.paths import _PrimitiveRules
    from netcap.penalty.program import Leaves

    rules = _PrimitiveRules(SimpleNamespace(leaves=Leaves()), 1.0, with_bias=False)
    *_, new, gate = gated((MinusBatchMean(), Role.MOVE)).nodes
    for node in (new, gate):
        with pytest.raises(TypeError, match=r"no rule for .*MinusBatchMean"):
            rules.at(node, [])
