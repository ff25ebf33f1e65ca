"""Tells the names that a person gave to tensors from those that an exporter counted off."""

from __future__ import annotations

import re

_NUMBERED = re.compile(
    r"(onnx::\w+?|.*(val|_v|const(ant)?|const_fold_opt|initializer|permute|transpose)|t)?_*\d+(_output_\d+)?"
    r"(_quantized|_scale|_zero_point)*",
    re.IGNORECASE,
)


def is_numbered(name: str) -> bool:
    """Whether it is like `val_3` or `onnx::Conv_12`. Such a name can stand for different tensors in two files."""
    return _NUMBERED.fullmatch(name) is not None
