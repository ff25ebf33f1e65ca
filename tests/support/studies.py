"""The measures from the weights as plain formulas, and a network with batch norm in every spelling."""

from types import SimpleNamespace

import numpy as np
import pytest

import netcap
from tests.support.checkpoints import NORM_LEAVES
from tests.support.nets import Net


def by_formula(matrices, initial=None):
    own = [np.float64(w).reshape(len(w), -1) for w in matrices]
    moved = own if initial is None else [w - np.reshape(w0, w.shape) for w, w0 in zip(own, initial, strict=True)]
    frobenius, far = (np.array([np.linalg.norm(w) for w in each]) for each in (own, moved))
    spectral, spectrally_far = (np.array([np.linalg.norm(w, 2) for w in each]) for each in (own, moved))
    by_rows = np.array([np.linalg.norm(w, axis=1).sum() for w in moved])
    distances = {"distance": np.linalg.norm(far), "spectral_distance": np.linalg.norm(spectrally_far)}
    return ({} if initial is None else distances) | {
        "parameters": sum(w.size for w in own),
        "frobenius": np.linalg.norm(frobenius),
        "frobenius_product": frobenius.prod(),
        "spectral_product": spectral.prod(),
        "stable_rank": ((frobenius / spectral) ** 2).sum(),
        "neyshabur_2018": spectral.prod() * np.linalg.norm(far / spectral),
        "bartlett_2017": spectral.prod() * ((by_rows / spectral) ** (2 / 3)).sum() ** 1.5,
    }


def measured(model, measure="all", **options):
    measures = netcap.analyze(model, measure=measure, **options).measures
    return {key: quantity and quantity.value for key, quantity in measures.items()}


def assert_measures(model, matrices, initial=None, **options):
    report, expected = netcap.analyze(model, measure="all", **options), by_formula(matrices, initial)
    assert {key: report.measures[key].value for key in expected} == pytest.approx(expected, rel=1e-5)
    return report


def has_note(report, text):
    return any(text in note for note in report.notes)


def small_cnn(seed, gains=(2.0, -0.5, 30.0)):
    """For inputs of shape [2, 6, 6]: a convolution, a batch norm, a ReLU, a max-pool and a dense layer."""
    random = Net(seed=seed).weights
    kernel, bias, last = random(3, 2, 3, 3), random(3), random(4, 12)
    norm = np.float32([gains, random(3), random(3), 1 + np.abs(random(3))])
    gain, shift, mean, variance = norm
    factor = gain / np.sqrt(variance + 1e-5)
    folded_kernel = np.float32(kernel * factor.reshape(3, 1, 1, 1))

    def exported(fold):
        net = Net()
        x = net.input("n", 2, 6, 6)
        if fold:
            y = net.Conv(x, folded_kernel, np.float32((bias - mean) * factor + shift))
        else:
            y = net.BatchNormalization(net.Conv(x, kernel, bias), *norm)
        net.MatMul(net.Flatten(net.MaxPool(net.Relu(y), kernel_shape=[2, 2], strides=[2, 2])), last.T.copy())
        return net.model()

    state = {"conv.weight": kernel, "conv.bias": bias, "fc.weight": last}
    return SimpleNamespace(
        matrices=[folded_kernel, last],
        folded=exported(fold=True),
        unfolded=exported(fold=False),
        state=state | {f"norm.{leaf}": values for leaf, values in zip(NORM_LEAVES, norm, strict=True)},
        steps=[
            'op = "conv", weights = "conv"',
            'op = "batch_norm", weights = "norm"',
            'op = "relu"',
            'op = "max_pool", kernel = 2',
            'op = "flatten"',
            'op = "linear", weights = "fc"',
        ],
    )
