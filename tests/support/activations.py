"""Every activation that netcap defines, and one more that only the tests know."""

import inspect
import math

import numpy as np

from netcap.graph import activations


class Softsign(activations.ActivationFunction):
    """It has no line anywhere else, so whatever works for it needs nothing but its class."""

    kind = "softsign"
    slopes = (0.0, 1.0)
    turning_points = kinks = ()
    inflections = (0.0,)
    curvature = 2.0

    def __call__(self, x):
        return x / (1 + np.abs(x))

    def derivative(self, x):
        return 1 / (1 + np.abs(x)) ** 2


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
    for name, kind in [*vars(activations).items(), ("Softsign", Softsign)]
    if inspect.isclass(kind) and issubclass(kind, activations.ActivationFunction) and not inspect.isabstract(kind)
    for parameters in PARAMETERS.get(name, [()])
]
