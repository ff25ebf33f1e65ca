"""One small function for each ONNX operator. Importing a module registers its operators."""

from netcap.loaders.onnx.operators import activations, arithmetic, matrices, moves, resize, sliding, views
from netcap.loaders.onnx.operators.registry import OPERATORS

__all__ = ["OPERATORS", "activations", "arithmetic", "matrices", "moves", "resize", "sliding", "views"]
