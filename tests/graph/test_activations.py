"""What each activation states about itself, against a fine grid."""

import inspect
import math

import numpy as np
import pytest

from netcap.engine.special import normal_cdf
from netcap.graph import activations

GRID = np.linspace(-12, 12, 240_001)
PARAMETERS = {
    "LeakyRelu": [(0.1,), (-2.0,), (3.0,)],
    "PRelu": [(0.25,)],
    "Clip": [(0.0, 6.0), (-math.inf, 1.0)],
    "Elu": [(1.0,), (2.0,), (-0.5,)],
    "Selu": [(1.67, 1.05), (0.5, -2.0)],
    "Celu": [(0.7,)],
    "HardSigmoid": [(0.2, 0.5), (-0.5, 0.1)],
}
FUNCTIONS = [
    kind(*map(np.array, parameters))
    for name, kind in vars(activations).items()
    if inspect.isclass(kind) and issubclass(kind, activations.ActivationFunction) and not inspect.isabstract(kind)
    for parameters in PARAMETERS.get(name, [()])
]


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


def test_the_normal_distribution_function():
    points = np.r_[np.random.default_rng(0).uniform(-10, 10, 20_000), -np.inf, np.inf]
    assert np.abs(normal_cdf(points) - [math.erfc(-x / math.sqrt(2)) / 2 for x in points]).max() < 1e-15


def test_an_activation_without_a_rule_cannot_be_made():
    class Square(activations.ActivationFunction):
        kind = "square"

        def __call__(self, x):
            return x * x

    with pytest.raises(TypeError, match="derivative, slopes, turning_points"):
        Square()
