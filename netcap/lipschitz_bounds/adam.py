"""Adam, the step rule that both the multipliers and the search for steep inputs follow (Kingma and Ba 2015)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netcap.weights.tensors import Array

_MOMENTUM, _MEMORY = 0.8, 0.95
# A gradient far below this is rounding noise, and moves nothing.
_NEGLIGIBLE = 1e-7


@dataclass
class Adam:
    mean: Array | float = 0.0
    mean_square: Array | float = 0.0
    steps: int = 0

    def direction(self, gradient: Array) -> Array:
        """Each entry is about ±1 where the gradient keeps its sign, and smaller where it does not."""
        self.steps += 1
        self.mean = _MOMENTUM * self.mean + (1 - _MOMENTUM) * gradient
        self.mean_square = _MEMORY * self.mean_square + (1 - _MEMORY) * gradient**2
        spread = np.sqrt(self.mean_square / (1 - _MEMORY**self.steps))
        return np.asarray(self.mean / (1 - _MOMENTUM**self.steps) / (spread + _NEGLIGIBLE))
