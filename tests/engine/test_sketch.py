import numpy as np
import pytest

from netcap.engine.sketch import Sketcher, distance, encoded


def sketch_of(array, pieces=1):
    sketcher, values = Sketcher(array.size), array.astype(np.float64).ravel()
    for positions in reversed(np.array_split(np.arange(values.size), pieces)):
        sketcher.add(int(positions[0]), values[positions])
    return encoded(sketcher.numbers(), float(np.linalg.norm(array)))


def changes(weights, random):
    """Each kind of change, as what it adds to the weights."""
    rows, width = weights.shape

    def at(place, value):
        change = np.zeros_like(weights)
        change[place] = value
        return change

    row, column = random.integers(rows), random.integers(width)
    pair = np.unravel_index(random.choice(weights.size, 2, replace=False), weights.shape)
    return {
        "one entry": at((row, column), 1.0),
        "two swapped": at(pair, weights[pair][::-1] - weights[pair]),
        "one row": at(row, 1.0),
        "one column": at((slice(None), column), 1.0),
        "a zeroed column": at((slice(None), column), -weights[:, column]),
        "a constant": np.ones_like(weights),
        "rank one": np.outer(random.normal(size=rows), random.normal(size=width)),
        "a permutation": np.roll(weights, 1 + random.integers(rows - 1), 0) - weights,
        "a sign": -2 * weights,
    }


@pytest.mark.parametrize("entries", [600, 5000, 140_000])
def test_every_kind_of_change_is_estimated_within_a_factor_at_every_width(entries):
    random, ratios = np.random.default_rng(entries), []
    for width in range(1, 301) if entries < 100_000 else (1, 2, 64, 100, 128, 255, 256, 300, 4096, 2**16):
        weights = random.normal(size=(entries // width, width))
        before = sketch_of(weights)
        for kind, change in changes(weights, random).items():
            ratios.append((distance(sketch_of(weights + change), before) / np.linalg.norm(change), kind, width))
    assert len([each for each in ratios if not 1 / 1.5 < each[0] < 1.5]) <= len(ratios) // 1000
    assert np.median([ratio for ratio, _, _ in ratios]) == pytest.approx(1, abs=0.05)


def test_a_sketch_does_not_depend_on_the_pieces_or_their_order():
    weights = np.random.default_rng(0).normal(size=300_001)
    assert distance(sketch_of(weights), sketch_of(weights, pieces=7)) < 1e-6 * np.linalg.norm(weights)


@pytest.mark.parametrize("scale", [1e-150, 1.0, 1e150])
def test_the_exact_norms_pin_the_distance_to_zeros(scale):
    weights = scale * np.random.default_rng(0).normal(size=50)
    assert distance(sketch_of(weights), sketch_of(0 * weights)) == pytest.approx(
        np.linalg.norm(weights), rel=1e-11, abs=0
    )
    assert len(sketch_of(weights)) < 700
