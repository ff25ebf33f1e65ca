"""The literature's measures from the weight matrices, in the conventions of Jiang et al. (2020)."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

from netcap.analyzers.measures.entry import Undefined, measure
from netcap.quantity import ln

if TYPE_CHECKING:
    from netcap.analyzers.matrices.weights import Weights
    from netcap.analyzers.subject import Subject

matrix_measure = partial(measure, rests_on=("matrices",))


def weights_of(subject: Subject) -> Weights:
    from netcap.analyzers.matrices.weights import Weights

    return subject.shared(Weights)


def _norm(logs: list[float], p: float) -> float:
    """(Σ x^p)^(1/p), from and to logarithms."""
    import numpy as np

    from netcap.engine.logs import log_norm

    return float(log_norm(np.array(logs), p)) if logs else -math.inf


def _product(subject: Subject, logs: list[float]) -> float:
    if not logs:
        raise Undefined("the network has no matrix product or convolution")
    if not subject.options.has_graph:
        subject.note("Without a graph, the products of the matrices' norms prove nothing.")
    elif not subject.layering.layered:
        subject.note("The products of the matrices' norms take no account of skips, so they prove nothing here.")
    return sum(logs)


def _over_spectral(subject: Subject, logs: list[float]) -> list[float]:
    """A matrix of zeros adds nothing to a sum of ratios."""
    spectral = weights_of(subject).spectral()
    return [log - divisor for log, divisor in zip(logs, spectral, strict=True) if divisor > -math.inf]


@matrix_measure("the number of entries of all weight matrices")
def parameters(subject: Subject) -> float:
    return ln(sum(math.prod(matrix.shape) for matrix in weights_of(subject).matrices))


@matrix_measure("the 2-norm of all weight matrices' entries")
def frobenius(subject: Subject) -> float:
    return _norm(weights_of(subject).frobenius(), 2)


@matrix_measure("the product of the matrices' Frobenius norms")
def frobenius_product(subject: Subject) -> float:
    return _product(subject, weights_of(subject).frobenius())


@matrix_measure("the product of the matrices' spectral norms", slow=True)
def spectral_product(subject: Subject) -> float:
    return _product(subject, weights_of(subject).spectral())


@matrix_measure("the sum of the matrices' stable ranks", slow=True)
def stable_rank(subject: Subject) -> float:
    return 2 * _norm(_over_spectral(subject, weights_of(subject).frobenius()), 2)


@matrix_measure("the mean power law exponent of the matrices' spectra", slow=True)
def alpha(subject: Subject) -> float:
    alphas = weights_of(subject).alphas()
    fitted = [each for each in alphas if each is not None]
    if not fitted:
        raise Undefined("no matrix has 20 or more rows and columns, and two singular values that differ and are not 0")
    subject.note(f"alpha is the mean over {len(fitted)} of the {len(alphas)} matrices.")
    return ln(sum(fitted) / len(fitted))


@matrix_measure("how far the matrices have moved, in the 2-norm", needs=("init",), reported="always")
def distance(subject: Subject) -> float:
    return _norm(weights_of(subject).frobenius(moved=True), 2)


@matrix_measure("how far the matrices have moved, in spectral norms", needs=("init",), slow=True)
def spectral_distance(subject: Subject) -> float:
    return _norm(weights_of(subject).spectral(moved=True), 2)


@matrix_measure("spectral complexity, with Frobenius distances", slow=True)
def neyshabur_2018(subject: Subject) -> float:
    ratios = _over_spectral(subject, weights_of(subject).frobenius(moved=True))
    return spectral_product(subject) + _norm(ratios, 2)


@measure("spectral complexity, with (2,1)-distances", slow=True)
def bartlett_2017(subject: Subject) -> float:
    ratios = _over_spectral(subject, weights_of(subject).sum_of_rows(moved=True))
    return spectral_product(subject) + _norm(ratios, 2 / 3)


@measure("the path norm by squared weights, run on ones", slow=True)
def squared_pass(subject: Subject) -> float:
    from netcap.analyzers.squared_pass import log_squared_pass

    return log_squared_pass(subject)


@measure("the relative distance of the paths' products", needs=("init",), slow=True)
def path_distance(subject: Subject) -> float:
    from netcap.analyzers.paths import distance

    assert subject.init
    return distance.path_distance(subject.model, subject.init, subject.progress).ln
