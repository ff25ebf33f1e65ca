"""PyTorch versions of the ONNX operators that compute a weight from a module's tensors, as weight norm does.

Each takes the operator's inputs in order, with None for one that is left out, and its attributes as keywords. A module
whose weights go through any other operator is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# The operators that only rearrange entries, each with the positions of the inputs that those come from.
MOVES = {
    **dict.fromkeys(["Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"], slice(1)),
    **dict.fromkeys(["Slice", "Split", "Gather", "GatherElements", "GatherND", "Trilu"], slice(1)),
    **dict.fromkeys(["Pad", "ScatterElements", "ScatterND"], slice(0, 3, 2)),
    "Concat": slice(None),
}


def rearrange(positions: Tensor, *sources: Tensor) -> Tensor:
    """Position 0 is a 0, and the sources' entries follow it in order."""
    return torch.cat([sources[0].new_zeros(1), *(source.reshape(-1) for source in sources)])[positions]


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return x if low is None and high is None else torch.clamp(x, low, high)


def _square_root(x: Tensor) -> Tensor:
    """With the gradient 0 at 0, as for the norm of a dead unit."""
    return torch.where(x == 0, 0, torch.where(x == 0, 1, x).sqrt())


def _reduce(
    function: Callable[..., Tensor],
    x: Tensor,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    if not axes and noop_with_empty_axes:
        return function(x[None], dim=[0], keepdim=False)
    return function(x, dim=list(axes or range(x.ndim)), keepdim=bool(keepdims))


def _softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return x.softmax(axis)


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    product = alpha * (a.T if transA else a) @ (b.T if transB else b)
    return product if c is None else product + beta * c


def _einsum(*operands: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *operands)


def _batch_norm(
    x: Tensor, scale: Tensor, shift: Tensor, *running: Tensor, epsilon: float = 1e-5, training_mode: int = 0, **_: Any
) -> Tensor:
    """Training mode is how a standardized weight is exported: it takes the weight's own statistics."""
    scale, shift, mean, variance = (_along(each, 1, x) for each in (scale, shift, *running))
    if training_mode:
        variance, mean = torch.var_mean(x, [0, *range(2, x.ndim)], correction=0, keepdim=True)
    return (x - mean) * (variance + epsilon).rsqrt() * scale + shift


def _same(x: Tensor, *unused: Tensor | None, **settings: Any) -> Tensor:
    return x


def _along(values: Tensor, axis: int, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if values.numel() > 1 else values


def _quantize(x: Tensor, scale: Tensor, zero: Tensor, *, axis: int = 1, limits: tuple[int, int], **_: Any) -> Tensor:
    """The whole numbers stay floats, and the rounding passes the gradient on, as in PyTorch's fake quantization."""
    steps = x / _along(scale, axis, x)
    return (steps.round().detach() + (steps - steps.detach()) + _along(zero, axis, x)).clamp(*limits)


def _dequantize(x: Tensor, scale: Tensor, zero: Tensor, *, axis: int = 1) -> Tensor:
    return (x.to(scale.dtype) - _along(zero, axis, x)) * _along(scale, axis, x)


# Their second input, the axes, arrives as the keyword `axes`.
ALONG_AXES: dict[str, Callable[..., Tensor]] = {
    "ReduceL1": partial(_reduce, partial(torch.linalg.vector_norm, ord=1)),
    "ReduceL2": partial(_reduce, torch.linalg.vector_norm),
    "ReduceMax": partial(_reduce, torch.amax),
    "ReduceMean": partial(_reduce, torch.mean),
    "ReduceMin": partial(_reduce, torch.amin),
    "ReduceSum": partial(_reduce, torch.sum),
}

_NAMESAKES = "Abs Add Ceil Cos Erf Exp Floor Greater Less Log MatMul Mul Neg Pow Reciprocal Relu Round Sigmoid Sign Sin"

FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name.lower()) for name in [*_NAMESAKES.split(), "Sub", "Tanh", "Where"]},
    **ALONG_AXES,
    "BatchNormalization": _batch_norm,
    "Clip": _clip,
    "DequantizeLinear": _dequantize,
    "Div": _divide,
    "Dropout": _same,
    "Einsum": _einsum,
    "Equal": torch.eq,
    "Gemm": _gemm,
    "GreaterOrEqual": torch.ge,
    "Identity": _same,
    "LessOrEqual": torch.le,
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Not": torch.logical_not,
    "QuantizeLinear": _quantize,
    "Softmax": _softmax,
    "Softplus": functional.softplus,
    "Sqrt": _square_root,
}
