"""The threshold of a single score without a graph, and the margins' quantile."""

import numpy as np
import pytest

import netcap
from tests.support.nets import Net, chain

X = np.float32([[-2], [-1], [1], [3]])


def error(tail, x=X):
    net = Net()
    tail(net, net.dense(net.input("n", 1), [[1.0]]))
    return netcap.analyze(net.model(), arch="none", data=(x, [0, 0, 1, 1])).measures["sample_error"]


@pytest.mark.parametrize(
    "tail",
    [
        lambda net, z: net.Mul(net.Sigmoid(z), 100.0),
        lambda net, z: net.Log(net.Sigmoid(z)),
        lambda net, z: net.Div(100.0, net.Add(net.Exp(net.Neg(z)), 1.0)),
        lambda net, z: net.Neg(net.Softplus(net.Neg(z))),
        lambda net, z: net.Exp(z),
    ],
    ids=["percent", "logarithm", "percent spelled out", "logarithm spelled out", "odds"],
)
def test_a_probability_in_another_form_is_not_compared_with_0(tail):
    with pytest.raises(netcap.NetcapError, match="ambiguous"):
        error(tail)


@pytest.mark.parametrize(("head", "shift"), [("Sigmoid", -0.2), ("Tanh", 0.2)])
def test_a_shifted_head_has_no_known_threshold(head, shift):
    with pytest.raises(netcap.NetcapError, match="ambiguous"):
        error(lambda net, z: net.Add(net.add(head, z), shift))


def test_a_score_is_compared_with_0_even_if_it_has_one_sign():
    assert error(lambda net, z: net.Mul(net.Tanh(z), 2.0)) == 0
    assert error(lambda net, z: net.Add(z, 9.0)) == 0.5


MARGINS = np.arange(-10.0, 90)


@pytest.mark.parametrize(("quantile", "margin"), [(None, 0), (0.001, 0), (0.29, 18), (0.5, 39)])
def test_the_margin_is_the_quantile(quantile, margin):
    report = netcap.analyze(chain([[1.0]]), data=(MARGINS[::-1, None], np.ones(100)), margin_quantile=quantile)
    assert report.measures["margin"].value == pytest.approx(margin)
    assert report.to_dict().get("margin_quantile") == quantile


@pytest.mark.parametrize("margins", [MARGINS, MARGINS + 50, -MARGINS - 50, 0 * MARGINS])
def test_the_histogram_holds_every_margin_and_parts_them_at_0(margins):
    histogram = netcap.analyze(chain([[1.0]]), data=(margins[:, None], np.ones(100))).data.margin_histogram
    assert len(histogram.edges) - 1 == len(histogram.counts) <= 40
    assert sum(histogram.counts[: histogram.edges.index(0)]) == (margins <= 0).sum()
    assert sum(histogram.counts) == 100
