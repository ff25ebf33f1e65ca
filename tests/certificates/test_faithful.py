"""A certificate from the training sample is refused for a file that is not, or may not stay, the network as read."""

import numpy as np
import pytest
from onnx import TensorProto

import netcap
from netcap import NetcapError
from tests.support.nets import Net, session

X = np.resize(np.float32([[1], [-1]]), (400, 1))
DATA = X, X[:, 0] > 0


def with_unused_unit(weight, through=lambda net, x: net.Relu(x), dtype=np.float32):
    """The sign of x, beside a unit that the score reads with the weight 0."""
    net = Net(dtype=dtype)
    x = net.input("n", 1)
    unused = through(net, net.dense(x, [[weight]]))
    return net.model(net.Add(net.dense(x, [[1.0]]), net.dense(unused, [[0.0]])))


def in_half_precision(net, x):
    return net.Relu(net.Cast(net.Cast(x, to=TensorProto.FLOAT16), to=TensorProto.FLOAT))


def plain_softplus(net, x):
    return net.Log(net.Add(net.Exp(x), 1.0))


@pytest.mark.parametrize("method", ["best", "cell", "path_norm"])
def test_a_unit_that_just_fits_is_refused(method):
    model = with_unused_unit(3e38)
    assert np.isnan(session(model).run(None, {"x": 2 * X[:1]})[0]).all()
    with pytest.raises(NetcapError, match=r"3e\+38 on the sample.*--held-out"):
        netcap.certify(model, DATA, method=method)
    assert netcap.certify(model, DATA, held_out=True).certificate.sample_error == 0


@pytest.mark.parametrize(
    ("safe", "unsafe", "arguments"),
    [
        (3.3e35, 3.5e35, {}),
        (65, 66, {"dtype": np.float16}),
        (1e50, 1e306, {"dtype": np.float64}),
        (65, 66, {"through": in_half_precision}),
        (80, 85, {"through": plain_softplus}),
    ],
)
def test_the_limit_is_a_thousandth_of_the_narrowest_type_on_the_way(safe, unsafe, arguments):
    x = X.astype(arguments.get("dtype", np.float32))
    assert netcap.certify(with_unused_unit(safe, **arguments), (x, DATA[1])).certificate.sample_error == 0
    with pytest.raises(NetcapError, match="within a factor of 1,000"):
        netcap.certify(with_unused_unit(unsafe, **arguments), (x, DATA[1]))


def test_an_input_that_is_cast_counts():
    net = Net()
    model = net.model(net.dense(in_half_precision(net, net.input("n", 1)), [[1e-3]], [-1.0]))
    with pytest.raises(NetcapError, match="within a factor of 1,000"):
        netcap.certify(model, (-3000 * np.abs(X), DATA[1]))


def test_an_overflow_that_does_no_harm_is_no_reason():
    model = with_unused_unit(1000, lambda net, x: net.Div(x, net.Add(net.Exp(net.Neg(x)), 1.0)))
    assert not netcap.certify(model, DATA).certificate.sample_error


def test_a_file_that_rounds_its_scores_away_is_refused():
    net = Net()
    model = net.model(net.Sub(net.Add(net.dense(net.input("n", 1), [[50.0]]), 1e9), 1e9))
    assert session(model).run(None, {"x": X[:1]})[0] == 64
    with pytest.raises(NetcapError, match=r"another function.*--held-out"):
        netcap.certify(model, DATA)


def test_the_report_has_no_bound_for_a_sample_beyond_the_input_bound():
    model, data = with_unused_unit(1), (2 * X, DATA[1])
    for report in (netcap.certify(model, data), netcap.lipschitz(model, data=data).report):
        assert "--input-bound 2" in report.bounds["path_norm"].reason
    assert netcap.certify(model, data, input_bound=2).bounds["path_norm"].applies


@pytest.mark.parametrize("method", ["cell", "path_norm"])
def test_a_lead_that_the_file_rounds_to_a_tie_counts_as_an_error(method):
    net = Net()
    model = net.model(net.dense(net.input("n", 1), [[0.0], [1e-9]], [1.0, 1.0]))
    report = netcap.certify(model, DATA, method=method)
    assert report.certificate.error_bound >= report.certificate.sample_error == 1
    assert any("raised the bound" in warning for warning in report.warnings)
