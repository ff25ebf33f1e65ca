"""The table of folded operators.

A function takes the form, then the inputs as arrays, with None for one that is left out, and the attributes as
keywords. Floats of 16 bits arrive as float32. The caller casts each result to the type that the operator gives.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from netcap.weights.tensors import Array

Integers = Array | Sequence[int] | None
Fold = TypeVar("Fold", bound=Callable[..., Any])


@dataclass(frozen=True)
class Form:
    # The opset in which the operator last changed.
    version: int
    # The type of each output.
    types: Sequence[np.dtype[Any]]


FOLDS: dict[str, Callable[..., Any]] = {}


def folds(*names: str) -> Callable[[Fold], Fold]:
    def register(function: Fold) -> Fold:
        FOLDS.update(dict.fromkeys(names, function))
        return function

    return register


def integers(values: Integers) -> tuple[int, ...]:
    return () if values is None else tuple(int(value) for value in np.ravel(values))
