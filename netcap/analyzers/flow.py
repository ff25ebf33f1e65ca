"""The settings of one sum over paths, which a measure or a bound asks the survey for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from netcap.graph.activations import ActivationFunction
    from netcap.weights.tensors import Array


@dataclass(frozen=True)
class Flow:
    """Settings for one sum of |w|^p over paths: p, biases, and the activations' gains."""

    p: float
    # The logarithm of the norm that each input starts with.
    at_inputs: float = 0.0
    with_bias: bool = False
    # What an activation multiplies a unit's norm by, if not 1.
    gain: Callable[[ActivationFunction], Array] | None = None
    # A max-pool passes on its largest mass, not the sum.
    pools_take_largest: bool = False
    # Each layer passes on 1, so that what arrives at a unit is its own norm.
    restarts: bool = False
    # Each unit of the first level passes on its own norm, at the report's p.
    from_norms: bool = False
