"""A formula that is close to an activation is measured as that one, but nothing is proved of it."""

import numpy as np
import pytest

import netcap
from netcap import NetcapError
from netcap.graph.paths import why_no_bound
from tests.loaders.onnx.normalize.test_activations import SPELLINGS, gelu, log1p_exp, network, silu
from tests.support.nets import Net, assert_runs_like_onnxruntime, graph_of, session


def soft_step(net, x, place, height, steepness):
    beyond = net.Relu(net.Mul(net.Sub(x, place), steepness))
    return net.Div(net.Mul(beyond, height), net.Add(beyond, 1.0))


def unit(activation, dtype):
    net = Net(dtype=dtype)
    return net.model(net.dense(activation(net, net.dense(net.input("n", 1), [[1.0]])), [[1.0]]))


def slope_between(model, *ends):
    (y,) = session(model).run(None, {"x": np.array(ends)[:, None]})
    return abs(y[1, 0] - y[0, 0]) / (ends[1] - ends[0])


def test_a_step_where_tanh_is_flat_gets_no_bound():
    model = unit(lambda net, x: net.Add(net.Tanh(x), soft_step(net, x, 10.0, 1e-6, 1e5)), np.float64)
    assert slope_between(model, 10.0, 10 + 1e-7) > 0.09
    with pytest.raises(NetcapError, match="only come close to tanh"):
        netcap.lipschitz(model, box="9:11")
    report = netcap.analyze(model, box="9:11", measure="lipschitz_2")
    assert {"lipschitz_2", "lipschitz_2_on_box", "lipschitz_on_box"} <= report.undefined.keys()
    assert not any(bound.applies for bound in report.bounds.values())
    assert report.measures["phi"].value == 1


@pytest.mark.parametrize(
    "near_miss",
    [
        lambda net, x: net.Add(net.Tanh(x), soft_step(net, x, 30.0, 1e-9, 1e13)),
        lambda net, x: net.Add(net.Sigmoid(x), soft_step(net, x, 20.0, 1e-6, 0.1)),
        lambda net, x: net.Where(net.Greater(x, 12.0), net.Add(net.Tanh(x), 1e-8), net.Tanh(x)),
        lambda net, x: net.Sub(silu(net, x), soft_step(net, x, 100.0, 1e-7, 1e4)),
        lambda net, x: net.Add(log1p_exp(net, x), soft_step(net, x, -25.0, 1e-7, 1e3)),
        lambda net, x: gelu(net, x, root=1.41421),
    ],
)
def test_a_near_miss_is_neither_bounded_nor_certified(near_miss):
    model = unit(near_miss, np.float64)
    assert "only come close" in why_no_bound(graph_of(model))
    x = np.linspace(-1, 1, 50)[:, None]
    with pytest.raises(NetcapError, match=r"only come close.*--held-out"):
        netcap.certify(model, (x, x[:, 0] > 0))


def test_on_data_a_near_miss_runs_as_the_file_spells_it():
    assert_runs_like_onnxruntime(network(lambda net, x: gelu(net, x, root=1.41421)))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_rounded_constants_leave_a_spelling_exact(dtype):
    def hard_sigmoid(net, x):
        return net.Clip(net.Add(net.Mul(x, 0.2), 0.5), 0.0, 1.0)

    for spelling in (hard_sigmoid, *(spelling for _, spelling in SPELLINGS)):
        assert why_no_bound(graph_of(network(spelling, dtype=dtype))) is None
