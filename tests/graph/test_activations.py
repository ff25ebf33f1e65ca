"""What each activation states about itself, against a fine grid."""

import math
from dataclasses import replace

import numpy as np
import pytest

from netcap.analyzers.analysis import analyze_model
from netcap.engine.special import normal_cdf
from netcap.graph import activations
from netcap.graph.linearization import Linearization
from netcap.loaders import load
from netcap.options import Options
from tests.support.activations import FUNCTIONS, Softsign
from tests.support.nets import chain, with_activation

GRID = np.linspace(-12, 12, 240_001)


@pytest.mark.parametrize("function", FUNCTIONS, ids=repr)
def test_slopes_derivative_and_range(function):
    values = function(GRID)
    slopes = np.diff(values) / np.diff(GRID)
    least, largest = function.slopes
    assert least - 1e-9 <= slopes.min()
    assert slopes.max() <= largest + 1e-9
    assert np.abs(slopes).max() == pytest.approx(function.largest_slope, rel=2e-4)
    assert function.never_decreases == (slopes.min() > -1e-9)
    assert function.never_negative == (values.min() >= 0)
    kinks = np.abs(function.derivative((GRID[1:] + GRID[:-1]) / 2) - slopes) > 1e-6
    assert kinks.sum() <= 2
    for first, last in np.sort(np.random.default_rng(0).integers(len(GRID), size=(40, 2))):
        seen = values[first : last + 1]
        low, high = function.range_on(GRID[first], GRID[last])
        assert (low, high) == pytest.approx((seen.min(), seen.max()), abs=1e-8)


@pytest.mark.parametrize("function", FUNCTIONS, ids=repr)
def test_curvature_between_the_kinks(function):
    bending = np.abs(np.diff(function.derivative(GRID)) / np.diff(GRID))
    for kink in function.kinks:
        bending[np.abs(GRID[1:] - kink) < 3e-4] = 0
    assert 0.98 * function.curvature <= bending.max() <= function.curvature + 1e-9


@pytest.mark.parametrize("function", FUNCTIONS, ids=repr)
def test_the_slopes_on_an_interval(function):
    slopes = np.diff(function(GRID)) / np.diff(GRID)
    for first, last in np.sort(np.random.default_rng(0).integers(len(GRID), size=(60, 2))):
        least, largest = function.slopes_on(GRID[first], GRID[last])
        assert least - 1e-9 <= slopes[first:last].min() <= least + 1e-3
        assert largest + 1e-9 >= slopes[first:last].max() >= largest - 1e-3


@pytest.mark.parametrize(
    ("function", "low", "high", "slope"),
    [
        (activations.Clip(np.array(1.0), np.nextafter(1.0, 2)), 0.0, 2.0, 1),
        (activations.HardSigmoid(np.array(3.0), np.array(1e30)), -1e31, 0.0, 3),
        (activations.HardSigmoid(np.array(3.0), np.array(0.0)), 1e-30, 2e-30, 3),
        (activations.Tanh(), 25.0, 26.0, 1 / math.cosh(25) ** 2),
    ],
)
def test_a_slope_that_rounding_would_hide_is_covered(function, low, high, slope):
    assert function.slopes_on(np.array(low), np.array(high))[1] >= slope


def test_the_normal_distribution_function():
    points = np.r_[np.random.default_rng(0).uniform(-10, 10, 20_000), -np.inf, np.inf]
    assert np.abs(normal_cdf(points) - [math.erfc(-x / math.sqrt(2)) / 2 for x in points]).max() < 1e-15


def test_an_activation_without_a_rule_cannot_be_made():
    class Square(activations.ActivationFunction):
        kind = "square"

        def __call__(self, x):
            return x * x

    with pytest.raises(TypeError, match="curvature, derivative, inflections, kinks, slopes, turning_points"):
        Square()


def test_an_activation_is_one_class():
    """2 · softsign(3x) gets its measures, bounds, gradient and slopes on a box, though netcap has no such function."""
    model = load(chain([[3.0]], [[2.0]]), Options())
    model = replace(model, graph=with_activation(model.graph, Softsign()))
    report = analyze_model("softsign", model, Options.parse(box="1:2"))
    assert report.layers[0].kind == "softsign"
    assert report.measures["phi"] == report.measures["lipschitz"] == 6
    assert [name for name, bound in report.bounds.items() if bound.applies] == ["row_sums"]
    at_1 = Linearization(model.graph, [np.ones((1, 1, 1))])
    assert (at_1.outputs[0].item(), at_1.pull([np.ones((1, 1, 1))])[0].item()) == (1.5, 6 / 16)
    assert 6 / 16 <= report.measures["lipschitz_2_on_box"] < 1.05 * 6 / 16
