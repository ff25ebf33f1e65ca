"""Operators that make a layer of units."""

from __future__ import annotations

import math

import numpy as np

from netcap.graph.activations import Function
from netcap.graph.network import Node
from netcap.graph.weights import Tensor
from netcap.loaders.onnx.operators.registry import Context, number, operator

_RELU = Function("relu")
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@operator("Relu")
def relu(op: Context, x: Node) -> Node:
    return op.builder.activation(x, _RELU)


@operator("LeakyRelu")
def leaky_relu(op: Context, x: Node, *, alpha: float = float(np.float32(0.01))) -> Node:
    return op.builder.activation(x, Function("leaky_relu", np.array(alpha)))


@operator("PRelu")
def prelu(op: Context, x: Node, slope: Tensor) -> Node:
    # Before opset 7, a vector holds one slope for each channel.
    per_channel = op.version < 7 and len(slope.shape) == 1 and slope.size > 1 and len(x.shape) > 1
    return op.builder.activation(
        x, Function("prelu", op.builder.per_channel(x, slope) if per_channel else slope.finite())
    )


@operator("Clip", otherwise="with computed bounds")
def clip(op: Context, x: Node, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Node:
    # Exporters write the largest float for a side that is open.
    low, high = number(min, -math.inf), number(max, math.inf)
    low, high = -math.inf if low == -_LARGEST_FLOAT32 else low, math.inf if high == _LARGEST_FLOAT32 else high
    return op.builder.activation(x, Function.clip(low, high))


@operator("Tanh")
def tanh(op: Context, x: Node) -> Node:
    return op.builder.activation(x, Function("tanh"))


@operator("Sigmoid")
def sigmoid(op: Context, x: Node) -> Node:
    return op.builder.activation(x, Function("sigmoid"))


@operator("Elu")
def elu(op: Context, x: Node, *, alpha: float = 1.0) -> Node:
    return op.builder.activation(x, Function("elu", np.array(alpha)))


@operator("Selu")
def selu(op: Context, x: Node, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Node:
    return op.builder.activation(x, Function("selu", np.array(alpha), gamma))
