"""The activation functions, and what the measures and bounds need to know of each."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from netcap.graph.weights import Array


@dataclass(frozen=True, eq=False)
class Function:
    # relu, leaky_relu, prelu, clip, tanh, sigmoid, elu or selu
    kind: str
    # The slope below 0 of a leaky unit, or the α of an exponential one. It broadcasts against the layer.
    alpha: Array = field(default_factory=lambda: np.zeros(()))
    gain: float = 1.0
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def clip(cls, low: float, high: float) -> Function:
        return cls("relu") if (low, high) == (0, math.inf) else cls("clip", low=low, high=high)

    @cached_property
    def is_rectifier(self) -> bool:
        return self.kind in ("relu", "leaky_relu", "prelu")

    @cached_property
    def is_relu(self) -> bool:
        return self.is_rectifier and not self.alpha.any()

    @cached_property
    def is_one_function(self) -> bool:
        return bool(self.alpha.min() == self.alpha.max())

    @cached_property
    def fixes_zero(self) -> bool:
        return bool((self(np.zeros(())) == 0).all())

    @cached_property
    def commutes_with_max(self) -> bool:
        return self.kind != "prelu" and self.gain >= 0 and bool((self.alpha >= 0).all())

    @cached_property
    def largest_slope(self) -> Array:
        if self.kind == "sigmoid":
            return np.array(0.25)
        return np.asarray(abs(self.gain) * np.maximum(1.0, np.abs(self.alpha)))

    def __call__(self, x: Array) -> Array:
        match self.kind:
            case "relu":
                return np.asarray(np.maximum(x, 0.0))
            case "leaky_relu" | "prelu":
                return np.where((x < 0) & (self.alpha != 0), self.alpha * x, np.maximum(x, 0.0))
            case "clip":
                return np.asarray(np.minimum(np.maximum(x, self.low), self.high))
            case "tanh":
                return np.asarray(np.tanh(x))
            case "sigmoid":
                return np.asarray(np.exp(-np.logaddexp(0.0, -x)))
            case _:
                return np.asarray(self.gain * np.where(x < 0, self.alpha * np.expm1(np.minimum(x, 0.0)), x))
