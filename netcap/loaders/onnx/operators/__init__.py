"""One small function for each ONNX operator. Importing a module registers its operators."""

from netcap.loaders.onnx.operators import (
    activations,
    arithmetic,
    lookups,
    matrices,
    moves,
    resize,
    sliding,
    tabular,
    views,
)
from netcap.loaders.onnx.operators.table import OPERATORS

__all__ = [
    "OPERATORS",
    "activations",
    "arithmetic",
    "lookups",
    "matrices",
    "moves",
    "resize",
    "sliding",
    "tabular",
    "views",
]
