"""How far a model's stored tensors lie from another's, estimated from their sketches."""

from __future__ import annotations

import math

from netcap.comparison.pairing import Pairing
from netcap.comparison.result import Drift, TensorMove
from netcap.engine.sketch import distance, norm_of
from netcap.errors import NetcapError
from netcap.quantity import Quantity, ln
from netcap.report import ComparableTensor
from netcap.weights.collection import has_matrix_shape

RUNNING_STATISTICS = "*running_*"
# Biases start at 0, so their drift is taken as if their entries had at least this size.
_LEAST_ENTRY = 0.01


def drift_of(pairing: Pairing) -> Drift:
    """A tied weight has the largest drift from the tensors that it stands for."""
    drifts: dict[str, Quantity] = {}
    has_codes = any(map(_holds_codes, pairing.old))
    for own, old in pairing.pairs:
        # Such weights are only as large as their scales, which are small, but never start at 0.
        is_weight = old.is_matrix or (has_codes and "scale" in old.name.lower())
        drifts[own.name] = max(_drift(own, old, is_weight), drifts.get(own.name, Quantity(-math.inf)))
    return Drift(tuple(TensorMove(*each) for each in drifts.items()))


def matrix_norms(pairing: Pairing) -> list[tuple[str, Quantity, Quantity]]:
    """Each matrix's name, its norm, and the norm that it had."""
    pairs = [(own, old) for own, old in pairing.pairs if own.is_matrix or old.is_matrix]
    if not pairs:
        raise NetcapError("the model has no matrix to compare", "Limit drift, which takes every stored tensor.")
    return [(own.name, own.norm, old.norm) for own, old in pairs if own.norm and old.norm]


def _holds_codes(tensor: ComparableTensor) -> bool:
    """Whether it may be a quantized weight whose scales netcap has not applied."""
    is_code = tensor.dtype.startswith("float8") or ("int" in tensor.dtype and not tensor.is_matrix)
    return is_code and tensor.dtype != "int64" and has_matrix_shape(tensor.shape)


def _drift(own: ComparableTensor, old: ComparableTensor, is_weight: bool) -> Quantity:
    entries = math.prod(old.shape)
    if not (own.sketch and old.sketch and entries):
        return Quantity(-math.inf)
    divisor = norm_of(old.sketch)
    if not (is_weight and divisor):
        divisor = max(divisor, _LEAST_ENTRY * math.sqrt(entries))
    return Quantity(ln(distance(own.sketch, old.sketch)) - ln(divisor))
