"""The transposes, the backward walk and gradients, on random DAGs."""

import math
from functools import cache

import numpy as np
import pytest

import netcap
from netcap.engine.arithmetic import Arithmetic, Linear, Signed
from netcap.engine.masses import LogMasses, PlainMasses
from netcap.engine.runs import Runs
from netcap.graph import primitives
from netcap.graph.activations import Sigmoid
from netcap.graph.builder import Builder
from netcap.graph.convolution import Convolution
from netcap.graph.linearization import Linearization
from netcap.graph.nodes import Graph, Port
from netcap.graph.resident import with_resident_weights
from netcap.graph.walk import run, walk_backward
from netcap.weights.tensors import ArrayTensor
from tests.support.nets import graph_of, session
from tests.support.random_dags import RandomDag

SEEDS = range(80)


@cache
def dag(seed):
    model = RandomDag(seed).model
    return model, graph_of(model)


def extremes():
    builder = Builder()
    x, y = builder.input((1, 4)), builder.input((1, 1))
    top = builder.maximum([builder.maximum([x, y], least=True), builder.affine(x, np.array(-1.0)), y])
    top = builder.gate(top, builder.affine(builder.activation(y, Sigmoid()), np.array(2.0)), 0.0, 2.0)
    return Graph(tuple(builder.nodes), (Port("x", x), Port("y", y)), (Port("top", top),))


def applied(operation, inputs, shape):
    (result,) = operation.apply_each([Linear()], [[Runs.of(x, x.shape[1:]) for x in inputs]], shape)
    return result.full()


def test_each_transpose_is_the_adjoint():
    random, seen = np.random.default_rng(0), set()
    graphs = [*(dag(seed)[1] for seed in SEEDS), extremes()]
    for node in (node for graph in graphs for node in graph.nodes if node.inputs):
        shapes = [source.shape for source in node.inputs]
        xs, y = [random.normal(size=(2, *shape)) for shape in shapes], random.normal(size=(2, *node.shape))
        back = [applied(way, [y], shape) for way, shape in zip(node.operation.transposed(shapes), shapes, strict=True)]
        forward = np.vdot(applied(node.operation, xs, node.shape), y)
        assert sum(map(np.vdot, xs, back)) == pytest.approx(forward, rel=1e-9, abs=1e-12), node
        seen.add(type(node.operation).__name__)
    kinds = {name for name, each in vars(primitives).items() if hasattr(each, "apply") and not each.__abstractmethods__}
    assert seen == kinds - {"Input", "Constant"} | {"Convolution"}


@pytest.mark.parametrize("seed", [*SEEDS, None])
def test_gradients_equal_finite_differences(seed):
    graph, random = extremes() if seed is None else dag(seed)[1], np.random.default_rng(seed or 0)
    xs, vs = ([random.normal(size=(3, *node.shape)) for node in graph.inputs] for _ in range(2))
    at_x, step = Linearization(graph, xs), 1e-7
    above, below = (
        Linearization(graph, [x + side * step * v for x, v in zip(xs, vs, strict=True)]).outputs for side in (1, -1)
    )
    changes = [(high - low) / (2 * step) for high, low in zip(above, below, strict=True)]
    for pushed, change in zip(at_x.push(vs), changes, strict=True):
        assert pushed == pytest.approx(change, rel=1e-4, abs=1e-5)
    us = [random.normal(size=change.shape) for change in changes]
    assert sum(map(np.vdot, at_x.pull(us), vs)) == pytest.approx(sum(map(np.vdot, us, changes)), rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("masses", [PlainMasses(1.0), LogMasses(2.5), LogMasses(math.inf)], ids=str)
def test_the_backward_walk_gives_the_same_phi(seed, masses):
    model, graph = dag(seed)
    ones = {node: Runs.shared(masses.from_logs(np.zeros(())), node.shape) for node in graph.outputs}
    onward = walk_backward(graph.nodes, masses, ones, graph.inputs).values()
    norms = np.exp(np.concatenate([masses.to_logs(each.full()).ravel() for each in onward]))
    assert np.linalg.norm(norms, masses.p) == pytest.approx(netcap.analyze(model, p=masses.p).measures["phi"].value)


@pytest.mark.parametrize("seed", SEEDS)
def test_resident_weights_change_no_value_or_gradient(seed, monkeypatch):
    monkeypatch.setattr("netcap.graph.resident._FEWEST_PATCHES", [2, 7, 256][seed % 3])
    monkeypatch.setattr("netcap.graph.resident._PATCH_ENTRIES", 1)
    graph, random = dag(seed)[1], np.random.default_rng(seed)
    xs = [random.normal(size=(5, *node.shape)) for node in graph.inputs]
    us = [random.normal(size=(5, *node.shape)) for node in graph.outputs]
    streamed, resident = Linearization(graph, xs), Linearization(with_resident_weights(graph), xs)
    for own, other in zip(
        [*resident.outputs, *resident.pull(us)], [*streamed.outputs, *streamed.pull(us)], strict=True
    ):
        assert own == pytest.approx(other, rel=1e-9, abs=1e-9)


def test_an_arithmetic_without_a_rule_cannot_be_made():
    class Incomplete(Signed):
        pass

    assert {"activate", "shift", "constant", "pooling"} <= Arithmetic.__abstractmethods__
    with pytest.raises(TypeError, match="activate"):
        Incomplete()


@pytest.mark.parametrize("seed", range(20))
def test_replacing_the_matrices_equals_loading_others(seed):
    model, graph = dag(seed)
    matrices = [each for each in graph.parameters() if isinstance(each.node.operation, Convolution)]
    changed = graph.with_parameters({each: ArrayTensor("", -2 * each.tensor.whole()) for each in matrices})
    other = type(model).FromString(model.SerializeToString())
    for stored in other.graph.initializer:
        if stored.name in {each.tensor.name for each in matrices}:
            stored.raw_data = (-2 * np.frombuffer(stored.raw_data, np.float32)).tobytes()
    random = np.random.default_rng(seed)
    feeds = {port.name: random.normal(size=port.declared).astype(np.float32) for port in graph.input_ports}
    expected = session(other).run([port.name for port in graph.output_ports], feeds)
    found = run(changed, [feeds[port.name] for port in graph.input_ports if port.node])
    for own, theirs in zip(found, expected, strict=True):
        assert own[0] == pytest.approx(theirs, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("seed", range(20))
def test_a_graph_is_rebuilt_from_its_own_parameters(seed):
    graph = dag(seed)[1]
    rebuilt = graph.with_parameters({each: each.tensor for each in graph.parameters()})
    xs = [np.random.default_rng(seed).normal(size=(2, *node.shape)) for node in graph.inputs]
    assert all(map(np.array_equal, run(rebuilt, xs), run(graph, xs)))
