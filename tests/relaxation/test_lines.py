"""The two lines around an activation, against its values."""

import numpy as np
import pytest

from netcap.relaxation.intervals import Intervals
from netcap.relaxation.lines import enclosing_lines
from tests.support.activations import FUNCTIONS


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("function", FUNCTIONS, ids=repr)
def test_two_lines_enclose_each_activation(function, local):
    random, along = np.random.default_rng(0), np.linspace(-1, 1, 101)[:, None]
    x = Intervals(2 * random.normal(size=5000), 10 ** random.uniform(-2, 1, 5000))
    low, high = function.range_on(x.centre - x.radius, x.centre + x.radius)
    slopes = function.slopes_on(x.centre - x.radius, x.centre + x.radius) if local else function.slopes
    below, above = enclosing_lines(function, x, Intervals((low + high) / 2, (high - low) / 2), slopes)
    values = function(x.centre + along * x.radius)
    assert (below.height + below.slope * along * x.radius <= values + 1e-12).all()
    assert (above.height + above.slope * along * x.radius >= values - 1e-12).all()
