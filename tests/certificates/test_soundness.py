"""Networks that have memorized their sample, on problems whose true error is known."""

import numpy as np
import pytest

import netcap
from netcap.certificates.cell import method
from tests.support.nets import Net, chain, ints

DELTA, SEEDS = 0.1, 20


def coins(random, *shape):
    return random.choice([-1.0, 1.0], shape).astype(np.float32)


def summed(net, x):
    return net.model(net.ReduceSum(x, ints(1)))


def in_the_weights(random):
    x, y = coins(random, 80, 50), coins(random, 80)
    return chain(np.linalg.lstsq(x, y)[0][None]), x, y, 0.5


def one_of_many(random, count, examples):
    """Each example is one of `count` things, and its label a coin."""
    x, y = np.eye(count, dtype=np.float32)[random.integers(count, size=examples)], coins(random, examples)
    return x, y, np.where(y @ x > 0, 1.0, -1.0).astype(np.float32)


def in_a_scale(random):
    net, (x, y, votes) = Net(), one_of_many(random, 100, 120)
    return summed(net, net.Mul(net.input("n", 100), votes)), x, y, 0.5


def in_slopes(random):
    net, (x, y, votes) = Net(), one_of_many(random, 100, 120)
    return summed(net, net.PRelu(net.input("n", 100), -votes)), -x, y, 0.5


def likeliest_features(random, count):
    x, y = coins(random, 60, 1000), coins(random, 60)
    return x, y, np.argsort(-(y @ x))[:count]


def in_a_choice_of_features(random):
    net, (x, y, chosen) = Net(), likeliest_features(random, 41)
    return summed(net, net.Gather(net.input("n", 1000), chosen, axis=1)), x, y, 0.5


def in_the_offsets_of_slices(random):
    net, (x, y, chosen) = Net(), likeliest_features(random, 21)
    source = net.input("n", 1000)
    return net.model(net.Sum(*(net.Slice(source, ints(i), ints(i + 1), ints(1)) for i in chosen))), x, y, 0.5


def in_the_wiring(random):
    """Every thing has a tensor of its own, which goes into one of two sums."""
    net, (x, y, votes) = Net(), one_of_many(random, 30, 30)
    parts = np.array(net.Split(net.input("n", 30), axis=1, num_outputs=30, outputs=30))
    return (
        net.model(net.Concat(net.Sum(*parts[votes < 0].tolist()), net.Sum(*parts[votes > 0].tolist()), axis=1)),
        x,
        y > 0,
        0.5,
    )


def in_an_imputer(random):
    net, (x, y, votes) = Net(), one_of_many(random, 100, 120)
    values = {"imputed_value_floats": votes.tolist(), "replaced_value_float": np.nan}
    return summed(net, net.Imputer(net.input("n", 100), **values, domain="ai.onnx.ml")), np.where(x, np.nan, x), y, 0.5


def in_categories(random, key="cats_int64s", kind=np.int64):
    """The categories are the names of the positive examples."""
    net, names, y = Net(), random.integers(10**6, size=(60, 1)).astype(kind), coins(random, 60)
    source = net.input("n", 1, dtype=object if kind is str else kind)
    units = net.OneHotEncoder(source, **{key: sorted(set(names[y > 0, 0].tolist()))}, domain="ai.onnx.ml")
    return net.model(net.Sub(net.ReduceSum(net.Flatten(units), ints(1)), 0.5)), names, y, 0.5


def in_strings(random):
    return in_categories(random, "cats_strings", str)


def honestly(random):
    """A line through the origin, for points of a round distribution with one label in ten flipped."""
    x = random.normal(size=(2000, 2)).astype(np.float32)
    y = np.sign(x[:, 0]) * np.where(random.random(2000) < 0.1, -1, 1)
    weights = y @ x
    return chain(weights[None]), x, y, 0.1 + 0.8 * abs(np.arctan2(weights[1], weights[0])) / np.pi


IN_THE_STRUCTURE = [in_a_choice_of_features, in_the_offsets_of_slices, in_the_wiring]
IN_THE_STRUCTURE += [in_an_imputer, in_categories, in_strings]
MEMORIZED = [in_the_weights, in_a_scale, in_slopes, *IN_THE_STRUCTURE]


def certificates(problem, seeds=SEEDS):
    for seed in range(seeds):
        model, x, y, true_error = problem(np.random.default_rng(seed))
        yield netcap.certify(model, (x, y), delta=DELTA, method="cell").certificate, true_error


def share_too_low(problem, seeds=SEEDS):
    return np.mean([result.error_bound < true_error for result, true_error in certificates(problem, seeds)])


@pytest.mark.parametrize("problem", [*MEMORIZED, honestly])
def test_the_true_error_exceeds_the_certificate_in_at_most_a_share_delta(problem):
    assert share_too_low(problem) <= DELTA


@pytest.mark.parametrize("problem", MEMORIZED)
def test_that_fails_without_the_length_of_the_code(problem, monkeypatch):
    monkeypatch.setattr(method, "_nats", lambda problem, bits: -problem.log_delta)
    assert share_too_low(problem, seeds=5) > 0.5


@pytest.mark.parametrize("problem", IN_THE_STRUCTURE)
def test_that_fails_if_only_real_numbers_are_paid_for(problem, monkeypatch):
    monkeypatch.setattr(method, "structure_bits", lambda model: 0)
    assert share_too_low(problem, seeds=5) > 0.5


def test_an_honest_network_gets_close_to_its_true_error():
    assert all(result.error_bound < true_error + 0.12 for result, true_error in certificates(honestly, seeds=3))
