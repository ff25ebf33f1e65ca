"""The ops of an architecture file that are activations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from netcap.errors import NetcapError, ShapeError
from netcap.graph import activations
from netcap.graph.nodes import Node
from netcap.loaders.safetensors import modules
from netcap.loaders.safetensors.step_context import StepContext, real


def _fixed(function: activations.ActivationFunction) -> Callable[[StepContext, Node], Node]:
    return lambda context, x: context.builder.activation(x, function)


def leaky_relu(context: StepContext, x: Node, *, slope: Any = 0.01) -> Node:
    return context.builder.activation(x, activations.LeakyRelu(np.array(real("slope", slope))))


def prelu(context: StepContext, x: Node, *, weights: str) -> Node:
    values = modules.channels_last_slopes(context.store, weights)
    if values is None:
        slope = modules.weighted(context.store, weights, with_bias=False).weight
        values = slope.finite().reshape(()) if slope.size == 1 else context.builder.per_channel(x, slope)
    elif values.size > 1 and values.ndim != len(x.shape) - 1:
        raise ShapeError(f"its slopes have {values.ndim} axes, which do not fit the shape {list(x.shape)}")
    return context.builder.activation(x, activations.PRelu(values))


def elu(context: StepContext, x: Node, *, alpha: Any = 1.0) -> Node:
    return context.builder.activation(x, activations.Elu(np.array(real("alpha", alpha))))


def celu(context: StepContext, x: Node, *, alpha: Any = 1.0) -> Node:
    if not real("alpha", alpha) > 0:
        raise NetcapError(f"alpha must be above 0, not {alpha!r}", "With any other, the slope has no bound.")
    return context.builder.activation(x, activations.Celu(np.array(float(alpha))))


def gelu(context: StepContext, x: Node, *, approximate: Any = "none") -> Node:
    """PyTorch says "tanh" or "none", where Flax and Keras say true or false."""
    if approximate not in ("none", "tanh") and not isinstance(approximate, bool):
        raise NetcapError(f"approximate = {approximate!r} is not valid", 'Give "none" or "tanh".')
    return context.builder.activation(
        x, activations.GeluTanh() if approximate in ("tanh", True) else activations.Gelu()
    )


def softplus(context: StepContext, x: Node, *, beta: Any = 1.0) -> Node:
    """softplus(beta · x) / beta, where beta folds into the weights on either side, as in an export."""
    builder = context.builder
    if real("beta", beta) == 1:
        return builder.activation(x, activations.Softplus())
    units = builder.activation(builder.affine(x, np.array(float(beta))), activations.Softplus())
    return builder.affine(units, 1 / np.array(float(beta)))


ACTIVATION_STEPS: dict[str, Callable[..., Node]] = {
    "relu": _fixed(activations.Relu()),
    "relu6": _fixed(activations.clip(0, 6)),
    "tanh": _fixed(activations.Tanh()),
    "sigmoid": _fixed(activations.Sigmoid()),
    "selu": _fixed(activations.Selu(np.array(1.6732632423543772), np.array(1.0507009873554805))),
    "silu": _fixed(activations.Silu()),
    "mish": _fixed(activations.Mish()),
    "hardswish": _fixed(activations.HardSwish()),
    "hardsigmoid": _fixed(activations.HardSigmoid(np.array(1 / 6), np.array(0.5))),
    "abs": _fixed(activations.Abs()),
    **{step.__name__: step for step in (leaky_relu, prelu, elu, celu, gelu, softplus)},
}
# Flax's and Keras's names for the same functions.
_OTHER_NAMES = {"swish": "silu", "hard_swish": "hardswish", "hard_sigmoid": "hardsigmoid"}
ACTIVATION_STEPS |= {other: ACTIVATION_STEPS[name] for other, name in _OTHER_NAMES.items()}
