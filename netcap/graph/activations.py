"""The activation functions. Each is one class, which states all that measures, bounds, gradients and intervals need.

The fields of a class are its parameters. Each is an array that broadcasts against the layer.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netcap.engine.special import logistic, normal_cdf, normal_density, softplus
from netcap.weights.tensors import Array

Slopes = tuple[Array | float, Array | float]

_FAR = 1e30
# Relative to the largest slope, no derivative is computed with a larger error.
_DERIVATIVE_ERROR = 2.0**-42


@dataclass(frozen=True, eq=False)
class ActivationFunction(ABC):
    @property
    @abstractmethod
    def kind(self) -> str:
        """Its name in reports."""

    @abstractmethod
    def __call__(self, x: Array) -> Array: ...

    @abstractmethod
    def derivative(self, x: Array) -> Array:
        """The slope at x. At a kink, the one on either side."""

    @property
    @abstractmethod
    def slopes(self) -> Slopes:
        """The least and the largest slope."""

    @property
    @abstractmethod
    def turning_points(self) -> tuple[Array | float, ...]:
        """Every x at which the function may change between falling and rising."""

    @property
    @abstractmethod
    def inflections(self) -> tuple[Array | float, ...]:
        """Every x, other than a kink, at which the derivative may change between falling and rising."""

    @property
    @abstractmethod
    def kinks(self) -> tuple[Array | float, ...]:
        """Every x at which the derivative may jump. `derivative` jumps at exactly these numbers."""

    @property
    @abstractmethod
    def curvature(self) -> Array | float:
        """A bound on the absolute value of the second derivative, away from the kinks."""

    def range_on(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The least and the largest value on each interval, up to the rounding of float64."""
        at_low, at_high = self(low), self(high)
        least, largest = np.minimum(at_low, at_high), np.maximum(at_low, at_high)
        for point in self.turning_points:
            value = self(np.clip(point, low, high))
            least, largest = np.minimum(least, value), np.maximum(largest, value)
        return least, largest

    def slopes_on(self, low: Array, high: Array) -> tuple[Array, Array]:
        """A lower and an upper bound on the slopes within each interval. Both sides of a kink count."""
        beside_kinks = [np.nextafter(kink, side) for kink in self.kinks for side in (-math.inf, math.inf)]
        least = largest = self.derivative(low)
        for point in (high, *self.inflections, *self.kinks, *beside_kinks):
            slope = self.derivative(np.clip(point, low, high))
            least, largest = np.minimum(least, slope), np.maximum(largest, slope)
        # A small derivative may be mostly rounding, as that of tanh is far from 0.
        is_exact = (self.curvature == 0) | ((least == largest) & (least >= 1))
        margin = np.where(is_exact, 0.0, _DERIVATIVE_ERROR * self.largest_slope)
        return np.fmax(least - margin, self.slopes[0]), np.fmin(largest + margin, self.slopes[1])

    @property
    def parameters(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def largest_slope(self) -> Array:
        """The largest slope in absolute value."""
        return np.asarray(np.maximum(np.abs(self.slopes[0]), np.abs(self.slopes[1])))

    @cached_property
    def never_decreases(self) -> bool:
        return bool(np.all(self.slopes[0] >= 0))

    @cached_property
    def never_negative(self) -> bool:
        with np.errstate(all="ignore"):
            return bool((self.range_on(np.array(-_FAR), np.array(_FAR))[0] >= 0).all())

    @cached_property
    def is_relu(self) -> bool:
        return isinstance(self, Rectifier) and not self.slope_below_zero.any()

    @cached_property
    def is_one_function(self) -> bool:
        """Whether all units of the layer have the same parameters."""
        return all(values.min() == values.max() for values in self.parameters.values())

    @cached_property
    def fixes_zero(self) -> bool:
        return bool((self(np.zeros(())) == 0).all())

    @property
    def moves_before_max_pool(self) -> bool:
        # PRelu's slopes belong to the positions after the pool.
        return self.never_decreases and not isinstance(self, PRelu)


class Rectifier(ActivationFunction):
    """x above 0, and a multiple of x below."""

    turning_points = kinks = (0.0,)
    inflections = ()
    curvature = 0.0

    @property
    @abstractmethod
    def slope_below_zero(self) -> Array: ...

    def __call__(self, x: Array) -> Array:
        slope = self.slope_below_zero
        return np.where((x < 0) & (slope != 0), slope * x, np.maximum(x, 0.0))

    def derivative(self, x: Array) -> Array:
        return np.where(x > 0, 1.0, self.slope_below_zero)

    @property
    def slopes(self) -> Slopes:
        return np.minimum(self.slope_below_zero, 1.0), np.maximum(self.slope_below_zero, 1.0)


class Relu(Rectifier):
    kind = "relu"
    slope_below_zero = np.zeros(())

    def __call__(self, x: Array) -> Array:
        return np.asarray(np.maximum(x, 0.0))


class Abs(Rectifier):
    kind = "abs"
    slope_below_zero = np.array(-1.0)


@dataclass(frozen=True, eq=False)
class LeakyRelu(Rectifier):
    alpha: Array
    kind = "leaky_relu"

    @property
    def slope_below_zero(self) -> Array:
        return self.alpha


class PRelu(LeakyRelu):
    kind = "prelu"


@dataclass(frozen=True, eq=False)
class Clip(ActivationFunction):
    """x, held between two limits. A side that is open has an infinite limit."""

    low: Array
    high: Array
    kind = "clip"
    slopes = (0.0, 1.0)
    turning_points = ()
    inflections = ()
    curvature = 0.0

    def __call__(self, x: Array) -> Array:
        return np.asarray(np.minimum(np.maximum(x, self.low), self.high))

    def derivative(self, x: Array) -> Array:
        return np.where((x >= self.low) & (x < self.high), 1.0, 0.0)

    @property
    def kinks(self) -> tuple[Array | float, ...]:
        return self.low, self.high


def clip(low: float, high: float) -> ActivationFunction:
    return Relu() if (low, high) == (0, math.inf) else Clip(np.array(float(low)), np.array(float(high)))


class Tanh(ActivationFunction):
    kind = "tanh"
    slopes = (0.0, 1.0)
    turning_points = kinks = ()
    inflections = (0.0,)
    curvature = 0.77

    def __call__(self, x: Array) -> Array:
        return np.asarray(np.tanh(x))

    def derivative(self, x: Array) -> Array:
        return np.asarray(1 - np.tanh(x) ** 2)


class Sigmoid(ActivationFunction):
    kind = "sigmoid"
    slopes = (0.0, 0.25)
    turning_points = kinks = ()
    inflections = (0.0,)
    curvature = 0.0963

    def __call__(self, x: Array) -> Array:
        return logistic(x)

    def derivative(self, x: Array) -> Array:
        return np.asarray(logistic(x) * logistic(-x))


@dataclass(frozen=True, eq=False)
class Elu(ActivationFunction):
    alpha: Array
    kind = "elu"
    turning_points = kinks = (0.0,)
    inflections = ()

    def __call__(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(np.minimum(x, 0.0)), x)

    def derivative(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.exp(np.minimum(x, 0.0)), 1.0)

    @property
    def slopes(self) -> Slopes:
        return np.minimum(self.alpha, 0.0), np.maximum(self.alpha, 1.0)

    @property
    def curvature(self) -> Array:
        return np.asarray(np.abs(self.alpha))


@dataclass(frozen=True, eq=False)
class Selu(Elu):
    gain: Array
    kind = "selu"

    def __call__(self, x: Array) -> Array:
        return np.asarray(self.gain * super().__call__(x))

    def derivative(self, x: Array) -> Array:
        return np.asarray(self.gain * super().derivative(x))

    @property
    def slopes(self) -> Slopes:
        first, second = (self.gain * slope for slope in super().slopes)
        return np.minimum(first, second), np.maximum(first, second)

    @property
    def curvature(self) -> Array:
        return np.asarray(np.abs(self.gain * self.alpha))


@dataclass(frozen=True, eq=False)
class Celu(ActivationFunction):
    alpha: Array
    kind = "celu"
    turning_points = kinks = ()
    inflections = ()

    def __call__(self, x: Array) -> Array:
        return np.where(x < 0, self.alpha * np.expm1(np.minimum(x, 0.0) / self.alpha), x)

    def derivative(self, x: Array) -> Array:
        return np.asarray(np.exp(np.minimum(x, 0.0) / self.alpha))

    @property
    def slopes(self) -> Slopes:
        return 0.0, np.where(self.alpha > 0, 1.0, math.inf)

    @property
    def curvature(self) -> Array:
        return np.where(self.alpha > 0, 1 / self.alpha, math.inf)


class Softplus(ActivationFunction):
    kind = "softplus"
    slopes = (0.0, 1.0)
    turning_points = kinks = ()
    inflections = ()
    curvature = 0.25

    def __call__(self, x: Array) -> Array:
        return softplus(x)

    def derivative(self, x: Array) -> Array:
        return logistic(x)


@dataclass(frozen=True, eq=False)
class HardSigmoid(ActivationFunction):
    alpha: Array
    beta: Array
    kind = "hard_sigmoid"
    turning_points = ()
    inflections = ()
    curvature = 0.0

    def __call__(self, x: Array) -> Array:
        return np.asarray(np.clip(self.alpha * x + self.beta, 0.0, 1.0))

    def derivative(self, x: Array) -> Array:
        first, second = self.kinks
        return np.where((x >= np.minimum(first, second)) & (x <= np.maximum(first, second)), self.alpha, 0.0)

    @property
    def slopes(self) -> Slopes:
        return np.minimum(self.alpha, 0.0), np.maximum(self.alpha, 0.0)

    @property
    def kinks(self) -> tuple[Array | float, ...]:
        with np.errstate(all="ignore"):
            return -self.beta / self.alpha, (1 - self.beta) / self.alpha


class HardSwish(ActivationFunction):
    kind = "hard_swish"
    slopes = (-0.5, 1.5)
    turning_points = (-1.5,)
    inflections = ()
    kinks = (-3.0, 3.0)
    curvature = 1 / 3

    def __call__(self, x: Array) -> Array:
        return np.asarray(x * np.clip(x / 6 + 0.5, 0.0, 1.0))

    def derivative(self, x: Array) -> Array:
        return np.where(x <= -3, 0.0, np.where(x >= 3, 1.0, x / 3 + 0.5))


# The slopes below are the derivative's extremes, rounded outward.


class Gelu(ActivationFunction):
    kind = "gelu"
    slopes = (-0.1289041452, 1.1289041452)
    turning_points = (-0.7517915246935645,)
    inflections = (-math.sqrt(2), math.sqrt(2))
    kinks = ()
    curvature = 0.8

    def __call__(self, x: Array) -> Array:
        return np.asarray(x * normal_cdf(x))

    def derivative(self, x: Array) -> Array:
        return np.asarray(normal_cdf(x) + x * normal_density(x))


class GeluTanh(ActivationFunction):
    """GELU's approximation, x/2 · (1 + tanh(√(2/π) · (x + 0.044715 x³))). 1 + tanh(z) is twice the logistic of 2z."""

    kind = "gelu_tanh"
    slopes = (-0.1289930687, 1.1289930687)
    turning_points = (-0.7524614220710163,)
    inflections = (-1.418504009, 1.418504009)
    kinks = ()
    curvature = 0.8
    _LINEAR = 2 * math.sqrt(2 / math.pi)
    _CUBIC = 0.044715 * _LINEAR

    def _factor(self, x: Array) -> Array:
        return logistic(x * (self._LINEAR + self._CUBIC * x * x))

    def __call__(self, x: Array) -> Array:
        return np.asarray(x * self._factor(x))

    def derivative(self, x: Array) -> Array:
        factor = self._factor(x)
        return np.asarray(factor + factor * (1 - factor) * x * (self._LINEAR + 3 * self._CUBIC * x * x))


class Silu(ActivationFunction):
    kind = "silu"
    slopes = (-0.0998393202, 1.0998393202)
    turning_points = (-1.2784645427610738,)
    inflections = (-2.399357281, 2.39935728)
    kinks = ()
    curvature = 0.5

    def __call__(self, x: Array) -> Array:
        return np.asarray(x * logistic(x))

    def derivative(self, x: Array) -> Array:
        return np.asarray(logistic(x) * (1 + x * logistic(-x)))


class Mish(ActivationFunction):
    kind = "mish"
    slopes = (-0.1125261224, 1.0884981613)
    turning_points = (-1.1924312145154952,)
    inflections = (-2.256376396, 1.490571179)
    kinks = ()
    curvature = 0.65

    def __call__(self, x: Array) -> Array:
        return np.asarray(x * np.tanh(softplus(x)))

    def derivative(self, x: Array) -> Array:
        factor = np.tanh(softplus(x))
        return np.asarray(factor + x * (1 - factor**2) * logistic(x))
