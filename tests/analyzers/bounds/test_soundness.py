"""No bound is below the Rademacher complexity that a search of its class finds.

For a tiny reference network, thousands of networks of its architecture are drawn and scaled into the bound's class.
Every sign pattern on the sample is enumerated. The mean of the best fits is at most the true complexity.
"""

from functools import cache
from itertools import pairwise, product

import numpy as np
import pytest

import netcap
from tests.support.nets import Net, chain

CANDIDATES = 3000
CORNERS = np.array(list(product([-1.0, 1.0], repeat=2)))
SIGNS = np.array(list(product([-1.0, 1.0], repeat=len(CORNERS))))
ACTIVATIONS = {
    "Relu": ({}, lambda z: np.maximum(z, 0)),
    "LeakyRelu": ({"alpha": -0.5}, lambda z: np.where(z < 0, -0.5 * z, z)),
    "Tanh": ({}, np.tanh),
}
# Each bound fails the test once it is divided by this.
FACTORS = {
    "nts_theorem_1": 1.7,
    "nts_theorem_1_mu": 1.7,
    "nts_corollary_7": 3.1,
    "nts_theorem_12": 1.7,
    "xw_proposition_1": 2.9,
    "xw_proposition_2": 3.4,
    "path_norm": 1.6,
    "layer_norms": 1.2,
    "row_sums": 1.5,
}


def draw(random, *shape):
    """The supremum tends to lie at sparse networks with weights of equal size."""
    values = random.choice([-1.0, 0.0, 1.0], (CANDIDATES, *shape))
    values[::3] *= random.random(values[::3].shape)
    return values + 1e-9


def complexity(outputs):
    """√m times the empirical Rademacher complexity of the functions, given as their values on the sample."""
    return (outputs @ SIGNS.T).max(axis=0).mean() / np.sqrt(len(CORNERS))


def level_norm(layer, p, q):
    return np.linalg.norm(np.linalg.norm(layer, p, axis=-1), q, axis=-1)


def scaled(layer, factor):
    return layer * np.reshape(factor, (-1, 1, 1))


def forward(layers, x, activation):
    """Each layer has its bias as its last column."""
    for i, layer in enumerate(layers):
        x = activation(x) if i else x
        x = x @ layer[..., :-1].swapaxes(-1, -2) + layer[..., None, :, -1]
    return x[..., 0]


def into_class(name, layers, reference, p, q, box, c, leaky_factor):
    if name in ("path_norm", "nts_corollary_7"):
        start = np.full((1, 2), box if name == "path_norm" else 1.0)
        phi = [forward([np.abs(w) for w in each], start, lambda z: leaky_factor * z) for each in (reference, layers)]
        return [*layers[:-1], scaled(layers[-1], phi[0] / phi[1])]
    # The remaining classes take the inputs from the unit box, and the first weights times B.
    to_box = np.array([box, box, 1.0])
    reference = [reference[0] * to_box, *reference[1:]]
    if c:
        beta = 1.0
        for layer in reference:
            beta = level_norm(np.c_[beta * layer[:, :-1], layer[:, -1]], p, q) / c
        norms = [c] * (len(layers) - 1) + [beta * c]
        layers = [scaled(layer, norm / level_norm(layer, p, q)) for layer, norm in zip(layers, norms, strict=True)]
    else:
        p, q = (1, np.inf) if name in ("row_sums", "nts_theorem_12") else (p, q)
        parts = [slice(None), slice(-1)] + [slice(-1, None)] * bool(reference[0][:, -1].any())
        layers = [
            scaled(own, np.min([level_norm(limit[:, at], p, q) / level_norm(own[..., at], p, q) for at in parts], 0))
            for own, limit in zip(layers, reference, strict=True)
        ]
    return [layers[0] / to_box, *layers[1:]]


@cache
def chain_cases():
    """(bound, coefficient, complexity found) for each bound that applies to each reference chain."""
    cases, random = [], np.random.default_rng(0)
    exponents = [(1, np.inf), (2, 2), (1.5, np.inf), (4, 1)]
    for widths, bias, activation in product([(2, 1), (2, 2, 1), (2, 2, 2, 1)], [False, True], ACTIVATIONS):
        attributes, function = ACTIVATIONS[activation]
        columns = [np.r_[np.ones(below), float(bias)] for below in widths[:-1]]
        shapes = [(above, below + 1) for below, above in pairwise(widths)]
        reference = [random.uniform(0.2, 0.5, shape) * kept for shape, kept in zip(shapes, columns, strict=True)]
        layers = [draw(random, *shape) * kept for shape, kept in zip(shapes, columns, strict=True)]
        model = chain(
            *[(w[:, :-1], w[:, -1]) for w in reference], activation=activation, dtype=np.float64, **attributes
        )
        for (p, q), box in product(exponents, [1.0, 0.3, 2.0]):
            for name, bound in netcap.analyze(model, p, q, input_bound=box).bounds.items():
                if bound.applies:
                    members = into_class(name, layers, reference, p, q, box, bound.c, 1.5 if attributes else 1.0)
                    cases.append((name, bound.coefficient.value, complexity(forward(members, box * CORNERS, function))))
    return cases


def skip_and_pool_case():
    """v · max(relu(W x + b)) + u · x, whose class is that of path norm at most the reference's."""
    net, random = Net(), np.random.default_rng(1)
    x = net.input(1, 1, 2)
    pooled = net.GlobalMaxPool(net.Relu(net.Add(net.MatMul(x, np.ones((2, 2), np.float32)), [1, 1])))
    report = netcap.analyze(net.model(net.Add(net.MatMul(pooled, [[1]]), net.MatMul(x, [[1], [1]]))))
    w, b, v, u = draw(random, 2, 2), draw(random, 1, 2), draw(random, 1), draw(random, 2)
    phi = np.abs(v[:, 0]) * (np.abs(w).sum((1, 2)) + np.abs(b).sum((1, 2))) + np.abs(u).sum(1)
    outputs = v * np.maximum(CORNERS @ w + b, 0).max(axis=2) + u @ CORNERS.T
    return "path_norm", report.bounds["path_norm"].coefficient.value, complexity(outputs * 8 / phi[:, None])


def violations(name, divided_by=1.0):
    cases = [case for case in [*chain_cases(), skip_and_pool_case()] if case[0] == name]
    assert len(cases) >= 20
    return [(coefficient, found) for _, coefficient, found in cases if coefficient / divided_by < found]


@pytest.mark.parametrize("name", FACTORS)
def test_no_bound_is_below_the_complexity_found(name):
    assert violations(name) == []


@pytest.mark.parametrize("name", FACTORS)
def test_a_bound_that_is_too_small_would_be_caught(name):
    assert violations(name, divided_by=FACTORS[name])


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, 8, np.inf])
@pytest.mark.parametrize(("nonzero", "size"), [(1, 1.0), (2, 1.0), (4, 1.0), (1, 0.2)])
def test_bounds_under_an_input_norm_against_the_exact_complexity_of_linear_functions(p, nonzero, size):
    sample = size * np.array([np.roll(np.arange(4) < nonzero, shift) for shift in range(4)])
    r = np.inf if p == 1 else 1 / (1 - 1 / p)
    exact = np.linalg.norm(SIGNS @ sample, r, axis=1).mean() / np.sqrt(len(sample))
    report = netcap.analyze(chain([[1, 0, 0, 0]]), p, input_bound=1, input_norm=np.linalg.norm(sample[0], r))
    for name in ["layer_norms", "xw_proposition_2", *["nts_theorem_1", "nts_theorem_1_mu"] * (p <= 2)]:
        assert report.bounds[name].coefficient.value >= exact * (1 - 1e-9)
