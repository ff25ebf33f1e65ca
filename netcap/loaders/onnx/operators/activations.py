"""Operators that make a layer of units."""

from __future__ import annotations

import math

import numpy as np

from netcap.graph import activations
from netcap.graph.nodes import Node
from netcap.loaders.onnx.operators.registry import OperatorContext, number, operator
from netcap.weights.tensors import Tensor

_RELU = activations.Relu()
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@operator("Relu")
def relu(context: OperatorContext, x: Node) -> Node:
    return context.builder.activation(x, _RELU)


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


@operator("Clip", otherwise="with computed bounds")
def clip(
    context: OperatorContext, x: Node, min: Tensor | float | None = None, max: Tensor | float | None = None
) -> Node:
    # Exporters write the largest float for a side that is open.
    low, high = number(min, -math.inf), number(max, math.inf)
    low, high = -math.inf if low == -_LARGEST_FLOAT32 else low, math.inf if high == _LARGEST_FLOAT32 else high
    return context.builder.activation(x, activations.clip(low, high))


@operator("Tanh")
def tanh(context: OperatorContext, x: Node) -> Node:
    return context.builder.activation(x, activations.Tanh())


@operator("Sigmoid")
def sigmoid(context: OperatorContext, x: Node) -> Node:
    return context.builder.activation(x, activations.Sigmoid())


@operator("Elu")
def elu(context: OperatorContext, x: Node, *, alpha: float = 1.0) -> Node:
    return context.builder.activation(x, activations.Elu(np.array(alpha)))


@operator("Selu")
def selu(
    context: OperatorContext, x: Node, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Node:
    return context.builder.activation(x, activations.Selu(np.array(alpha), np.array(gamma)))
