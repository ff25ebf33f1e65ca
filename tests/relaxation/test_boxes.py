"""The ranges of units on boxes of inputs hold every value that occurs."""

import numpy as np
import pytest

from netcap.relaxation.boxes import BoxNetwork
from netcap.relaxation.intervals import Ends
from tests.support.activations import FUNCTIONS
from tests.support.nets import chain, graph_of, random_layers, with_activation


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.kind)
def test_no_unit_leaves_its_range(function):
    random, layers = np.random.default_rng(0), random_layers(1, 2, 5, 5, 5, 1)
    network = BoxNetwork(with_activation(graph_of(chain(*layers, dtype=np.float64)), function))
    centres, radii = random.normal(size=(2, 40)), 10 ** random.uniform(-6, 1, 40)
    boxes = Ends(centres - radii, centres + radii)
    ranges = network.ranges(boxes, {})
    x = np.clip(centres + radii * random.uniform(-1.3, 1.3, (500, 2, 40)), *boxes)
    for (weights, bias), (low, high) in zip(layers, ranges.values(), strict=False):
        z = weights @ x + bias[:, None]
        assert (low <= z).all()
        assert (z <= high).all()
        # For an open unit on a small box, the relaxation loses next to nothing, where plain intervals would.
        is_close = np.less(*function.slopes_on(low, high)) & (radii < 1e-4)
        assert (high - low <= 1.1 * np.ptp(z, axis=0) + 1e-7)[is_close].all()
        x = function(z)


def test_a_range_holds_what_float64_rounds_away():
    model = chain(([[1.0]], [1e17]), ([[1.0]], [-1e17]), [[1.0]], dtype=np.float64)
    _, (low, high) = BoxNetwork(graph_of(model)).ranges(Ends(np.array([[1.0]]), np.array([[2.0]])), {}).values()
    assert low.item() <= 1 < 2 <= high.item()
