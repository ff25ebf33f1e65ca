"""Where the items of a split sequence lie in the tensor that was split."""

from __future__ import annotations

from itertools import accumulate

from netcap.errors import ShapeError
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.calls import ITEM_BOUND, OWN_DOMAIN
from netcap.loaders.onnx.operators.arguments import integers
from netcap.loaders.onnx.operators.table import define
from netcap.weights.tensors import Tensor

define(f"{OWN_DOMAIN}.{ITEM_BOUND}", Trait.FOLDS_LAZILY)


def item_bounds(length: Tensor | None, position: Tensor | None, split: Tensor | None = None) -> tuple[int, int]:
    """Where a part of SplitToSequence lies. `split` holds each part's size, or as a scalar that of all but the last."""
    (size,), sizes, positions = integers(length), integers(split) or [1], integers(position)
    is_listed = bool(split and split.shape)
    if len(positions) != 1 or (min(sizes) < 0 or sum(sizes) != size if is_listed else sizes[0] < 1):
        raise ShapeError(f"an axis of size {size} does not fit the sizes {sizes} and the position {positions}")
    starts = [0, *accumulate(sizes[:-1])] if is_listed else range(0, size, sizes[0])
    if not -len(starts) <= positions[0] < len(starts):
        raise ShapeError(f"a sequence of {len(starts)} parts has no position {positions[0]}")
    return starts[positions[0]], starts[positions[0]] + sizes[positions[0] if is_listed else 0]
