"""Operators that make a layer of units, entry by entry."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from netcap.errors import NetcapError
from netcap.graph import activations
from netcap.graph.builder import broadcast_shape
from netcap.graph.nodes import Node
from netcap.loaders.onnx.operators.table import OperatorContext, Value, any_inputs, number, one_of, operator
from netcap.weights.tensors import Tensor, compact

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def _register_without_attributes(name: str, function: activations.ActivationFunction) -> None:
    @operator(name)
    def lower(context: OperatorContext, x: Node) -> Node:
        return context.builder.activation(x, function)


_register_without_attributes("Relu", activations.Relu())
_register_without_attributes("Abs", activations.Abs())
_register_without_attributes("Tanh", activations.Tanh())
_register_without_attributes("Sigmoid", activations.Sigmoid())
_register_without_attributes("Softplus", activations.Softplus())
_register_without_attributes("Mish", activations.Mish())
_register_without_attributes("HardSwish", activations.HardSwish())


@operator("LeakyRelu")
def leaky_relu(context: OperatorContext, x: Node, *, alpha: float = float(np.float32(0.01))) -> Node:
    return context.builder.activation(x, activations.LeakyRelu(np.array(alpha)))


@operator("PRelu")
def prelu(context: OperatorContext, x: Node, slope: Tensor) -> Node:
    # Before opset 7, a vector holds one slope for each channel.
    per_channel = context.version < 7 and len(slope.shape) == 1 and slope.size > 1 and len(x.shape) > 1
    return context.builder.activation(
        x, activations.PRelu(context.builder.per_channel(x, slope) if per_channel else slope.finite())
    )


def clip_limits(low: Tensor | float | None, high: Tensor | float | None) -> tuple[float, float]:
    """Exporters write the largest float for a side that is open."""
    low, high = number(low, -math.inf), number(high, math.inf)
    return -math.inf if low == -_LARGEST_FLOAT32 else low, math.inf if high == _LARGEST_FLOAT32 else high


@operator("Clip", otherwise="with computed bounds")
def clip(
    context: OperatorContext, x: Node, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Node:
    return context.builder.activation(x, activations.clip(*clip_limits(min, max)))


def _extreme(context: OperatorContext, operands: Sequence[Value], least: bool) -> Node:
    """Of computed tensors it is a pool, and with a constant a Clip."""
    builder, shape = context.builder, broadcast_shape(*(operand.shape for operand in operands))
    computed = [operand for operand in operands if isinstance(operand, Node)]
    x = builder.broadcast(builder.maximum(computed, least) if len(computed) > 1 else computed[0], shape)
    limits = [_one_number(operand) for operand in operands if isinstance(operand, Tensor)]
    if not limits:
        return x
    low, high = clip_limits(None, np.min(limits)) if least else clip_limits(np.max(limits), None)
    return builder.activation(x, activations.clip(low, high))


def _one_number(constant: Tensor) -> float:
    values = np.unique(compact(constant.whole()).astype(np.float64))
    if len(values) > 1:
        raise NetcapError(f"tensor {constant.name!r} holds several limits", "netcap reads one limit for all entries.")
    return float(values[0])


@operator("Max", accepts=any_inputs)
def maximum(context: OperatorContext, *operands: Value) -> Node:
    return _extreme(context, operands, least=False)


@operator("Min", accepts=any_inputs)
def minimum(context: OperatorContext, *operands: Value) -> Node:
    return _extreme(context, operands, least=True)


@operator("Elu")
def elu(context: OperatorContext, x: Node, *, alpha: float = 1.0) -> Node:
    return context.builder.activation(x, activations.Elu(np.array(alpha)))


@operator("Selu")
def selu(
    context: OperatorContext, x: Node, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Node:
    return context.builder.activation(x, activations.Selu(np.array(alpha), np.array(gamma)))


@operator("Celu")
def celu(context: OperatorContext, x: Node, *, alpha: float = 1.0) -> Node:
    if alpha <= 0:
        raise NetcapError(f"with alpha = {alpha:g}, its slope has no bound", "netcap reads a positive alpha.")
    return context.builder.activation(x, activations.Celu(np.array(alpha)))


@operator("Gelu")
def gelu(context: OperatorContext, x: Node, *, approximate: str = "none") -> Node:
    one_of("approximate", approximate, ("none", "tanh"))
    return context.builder.activation(x, activations.Gelu() if approximate == "none" else activations.GeluTanh())


@operator("Swish")
def swish(context: OperatorContext, x: Node, *, alpha: float = 1.0) -> Node:
    """x · sigmoid(alpha · x), which is silu(alpha · x) / alpha."""
    builder = context.builder
    if alpha == 1:
        return builder.activation(x, activations.Silu())
    units = builder.activation(builder.affine(x, np.array(alpha)), activations.Silu())
    return builder.affine(units, 1 / np.array(alpha))


@operator("HardSigmoid")
def hard_sigmoid(
    context: OperatorContext, x: Node, *, alpha: float = float(np.float32(0.2)), beta: float = 0.5
) -> Node:
    return context.builder.activation(x, activations.HardSigmoid(np.array(alpha), np.array(beta)))
