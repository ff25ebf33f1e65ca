"""Operators that make a layer of units, entry by entry."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from netcap.engine.special import logistic, softplus
from netcap.graph import activations
from netcap.graph.builder import broadcast_shape
from netcap.graph.nodes import Node
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.operators.arguments import LARGEST_FLOAT32, Number, number, one_of
from netcap.loaders.onnx.operators.table import FoldContext, OperatorContext, Value, any_inputs, define, operator
from netcap.loaders.unreadable import Unreadable
from netcap.weights.tensors import Array, Tensor, compact

_IN_FORMULAS = Trait.KEEPS_SHAPE | Trait.IN_FORMULAS
_CLIPPING = Trait.IN_FORMULAS | Trait.KINKED | Trait.ENDS_FORMULAS


def _units(activation: activations.ActivationFunction) -> Callable[[OperatorContext, Node], Node]:
    return lambda context, x: context.builder.activation(x, activation)


define("Relu", _IN_FORMULAS | Trait.KINKED, lower=_units(activations.Relu()), function=lambda x: np.maximum(x, 0))
define("Abs", _IN_FORMULAS | Trait.KINKED, lower=_units(activations.Abs()), function=np.abs)
define("Tanh", _IN_FORMULAS | Trait.MONOTONE | Trait.HEAD, lower=_units(activations.Tanh()), function=np.tanh)
define("Sigmoid", _IN_FORMULAS | Trait.MONOTONE | Trait.HEAD, lower=_units(activations.Sigmoid()), function=logistic)
define("Softplus", _IN_FORMULAS | Trait.MONOTONE, lower=_units(activations.Softplus()), function=softplus)
define("Mish", Trait.KEEPS_SHAPE, lower=_units(activations.Mish()))
define("HardSwish", Trait.KEEPS_SHAPE, lower=_units(activations.HardSwish()))
# Of these, only the shape is known.
define("Shrink", Trait.KEEPS_SHAPE)
define("Softsign", Trait.KEEPS_SHAPE)
define("ThresholdedRelu", Trait.KEEPS_SHAPE)


def _fold_leaky_relu(context: FoldContext, x: Array, *, alpha: float = float(np.float32(0.01))) -> Array:
    return np.where(x < 0, alpha * x, x)


@operator("LeakyRelu", Trait.KEEPS_SHAPE, fold=_fold_leaky_relu)
def leaky_relu(context: OperatorContext, x: Node, *, alpha: float = float(np.float32(0.01))) -> Node:
    return context.builder.activation(x, activations.LeakyRelu(np.array(alpha)))


@operator("PRelu", Trait.KEEPS_SHAPE | Trait.SCALES)
def prelu(context: OperatorContext, x: Node, slope: Tensor) -> Node:
    # Before opset 7, a vector holds one slope for each channel.
    per_channel = context.version < 7 and len(slope.shape) == 1 and slope.size > 1 and len(x.shape) > 1
    return context.builder.activation(
        x, activations.PRelu(context.builder.per_channel(x, slope) if per_channel else slope.finite())
    )


def clip_limits(low: Number, high: Number) -> tuple[float, float]:
    """The limits of a Clip, infinite on an open side, for which exporters write the largest float."""
    low, high = number(low, -math.inf), number(high, math.inf)
    return -math.inf if low == -LARGEST_FLOAT32 else low, math.inf if high == LARGEST_FLOAT32 else high


def _clipped(x: Array, low: Array | float, high: Array | float) -> Array:
    return np.asarray(np.minimum(np.maximum(x, low), high))


def _fold_clip(
    context: FoldContext, x: Array, min: Array | float | None = None, max: Array | float | None = None
) -> Array:
    if context.version < 11:
        min, max = -LARGEST_FLOAT32 if min is None else min, LARGEST_FLOAT32 if max is None else max
    x = x if min is None else np.maximum(x, np.reshape(min, ()))
    return x if max is None else np.asarray(np.minimum(x, np.reshape(max, ())))


@operator("Clip", Trait.KEEPS_SHAPE | _CLIPPING, otherwise="with computed bounds", function=_clipped, fold=_fold_clip)
def clip(context: OperatorContext, x: Node, min: Number = None, max: Number = None) -> Node:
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
        raise Unreadable(f"tensor {constant.name!r} holds several limits", "netcap reads one limit for all entries.")
    return float(values[0])


@operator("Max", Trait.BROADCASTS | _CLIPPING, accepts=any_inputs, function=lambda *terms: reduce(np.maximum, terms))
def maximum(context: OperatorContext, *operands: Value) -> Node:
    return _extreme(context, operands, least=False)


@operator("Min", Trait.BROADCASTS | _CLIPPING, accepts=any_inputs, function=lambda *terms: reduce(np.minimum, terms))
def minimum(context: OperatorContext, *operands: Value) -> Node:
    return _extreme(context, operands, least=True)


@operator(
    "Elu",
    Trait.KEEPS_SHAPE | _CLIPPING,
    function=lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    operand_attributes={"alpha": 1.0},
    fold=None,
)
def elu(context: OperatorContext, x: Node, *, alpha: float = 1.0) -> Node:
    return context.builder.activation(x, activations.Elu(np.array(alpha)))


@operator("Selu", Trait.KEEPS_SHAPE)
def selu(
    context: OperatorContext, x: Node, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Node:
    return context.builder.activation(x, activations.Selu(np.array(alpha), np.array(gamma)))


@operator("Celu", Trait.KEEPS_SHAPE)
def celu(context: OperatorContext, x: Node, *, alpha: float = 1.0) -> Node:
    if alpha <= 0:
        raise Unreadable(f"with alpha = {alpha:g}, its slope has no bound", "netcap reads a positive alpha.")
    return context.builder.activation(x, activations.Celu(np.array(alpha)))


@operator("Gelu", Trait.KEEPS_SHAPE)
def gelu(context: OperatorContext, x: Node, *, approximate: str = "none") -> Node:
    one_of("approximate", approximate, ("none", "tanh"))
    return context.builder.activation(x, activations.Gelu() if approximate == "none" else activations.GeluTanh())


@operator("Swish", Trait.KEEPS_SHAPE)
def swish(context: OperatorContext, x: Node, *, alpha: float = 1.0) -> Node:
    """x · sigmoid(alpha · x), which is silu(alpha · x) / alpha."""
    return context.builder.sharpened(x, activations.Silu(), alpha)


@operator(
    "HardSigmoid",
    _IN_FORMULAS,
    function=lambda x, alpha, beta: np.clip(alpha * x + beta, 0.0, 1.0),
    operand_attributes={"alpha": 0.2, "beta": 0.5},
    fold=None,
)
def hard_sigmoid(
    context: OperatorContext, x: Node, *, alpha: float = float(np.float32(0.2)), beta: float = 0.5
) -> Node:
    return context.builder.activation(x, activations.HardSigmoid(np.array(alpha), np.array(beta)))
