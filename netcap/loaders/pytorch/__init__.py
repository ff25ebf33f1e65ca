"""Reads live PyTorch objects, by way of ONNX in memory. Whoever has one has imported torch, so netcap never does."""

from __future__ import annotations

import sys


def is_module(source: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module)


def is_export(source: object) -> bool:
    """Whether it is what torch.onnx.export returns."""
    return isinstance(source, getattr(sys.modules.get("torch.onnx"), "ONNXProgram", ()))


def is_exported_program(source: object) -> bool:
    """Whether it is what torch.export.export returns."""
    return isinstance(source, getattr(sys.modules.get("torch.export"), "ExportedProgram", ()))
