"""ONNX operators on constant arrays, in every opset. onnx's own evaluator gets some of them wrong."""

from netcap.loaders.onnx.folding import entrywise, moves, reductions
from netcap.loaders.onnx.folding.registry import FOLDS, Form

__all__ = ["FOLDS", "Form", "entrywise", "moves", "reductions"]
