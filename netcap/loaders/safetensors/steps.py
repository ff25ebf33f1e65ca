"""One function for each op of an architecture file. Its keywords are the step's keys, with PyTorch's defaults."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from netcap.errors import NetcapError, ShapeError
from netcap.graph import activations
from netcap.graph.builder import Builder
from netcap.graph.nodes import Node
from netcap.graph.windows import Window
from netcap.loaders.safetensors import modules
from netcap.loaders.safetensors.names import Store, dotted
from netcap.weights.tensors import Array


@dataclass
class StepContext:
    """The builder, the checkpoint and the layout that a step works with."""

    builder: Builder
    store: Store
    # Whether Flax or Keras held this tensor with its channels last. A step may change it for its result.
    channels_last: bool


def real(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e308:
        raise NetcapError(f"{name} must be a finite number, not {value!r}", "Write it without quotes.")
    return float(value)


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise NetcapError(f"{name} must be true or false, not {value!r}", "Write it without quotes.")
    return value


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
    # PyTorch says "tanh" or "none", where Flax and Keras say true or false.
    if approximate not in ("none", "tanh") and not isinstance(approximate, bool):
        raise NetcapError(f"approximate = {approximate!r} is not valid", 'Give "none" or "tanh".')
    function = activations.GeluTanh() if approximate in ("tanh", True) else activations.Gelu()
    return context.builder.activation(x, function)


def softplus(context: StepContext, x: Node, *, beta: Any = 1.0) -> Node:
    return context.builder.sharpened(x, activations.Softplus(), real("beta", beta))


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


def _per_axis(name: str, value: Any, count: int) -> list[int]:
    values = value if isinstance(value, list) else [value] * count
    if len(values) != count or not all(type(each) is int for each in values):
        also = ', "same" or "valid"' if name == "padding" else ""
        raise NetcapError(f"{name} = {value!r} is not valid", f"Give a whole number, a list of {count}{also}.")
    return values


def _spatial(x: Node) -> range:
    if len(x.shape) < 3:
        raise ShapeError(
            f"its input of shape {list(x.shape)} has no spatial axes",
            "An image's shape is [1, channels, height, width].",
        )
    return range(2, len(x.shape))


def _windows(x: Node, kernel: Any, stride: Any, dilation: Any, padding: Any, ceil: Any = False) -> dict[int, Window]:
    axes = _spatial(x)
    amounts = 0 if padding in ("same", "valid") else padding
    given = {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": amounts}
    per_axis = zip(*(_per_axis(name, value, len(axes)) for name, value in given.items()), strict=True)
    windows = {
        axis: Window(size, step, spacing, pad, pad, switch("ceil_mode", ceil))
        for axis, (size, step, spacing, pad) in zip(axes, per_axis, strict=True)
    }
    return {axis: window.same(x.shape[axis]) for axis, window in windows.items()} if padding == "same" else windows


def linear(context: StepContext, x: Node, *, weights: str) -> Node:
    builder, layer = context.builder, modules.weighted(context.store, weights)
    shape = layer.weight.shape
    if len(shape) != 2:
        raise ShapeError(f"weight {layer.weight.name!r} of shape {list(shape)} is no matrix", 'Use op = "conv".')
    if x.shape[1] == x.size == shape[1]:
        x = builder.reshape(x, (1, x.size))
    on_channels = context.channels_last and len(x.shape) > 2
    x = builder.move_axis(x, 1, -1) if on_channels else x
    if x.shape[-1] != shape[1]:
        raise ShapeError(
            f"weight {layer.weight.name!r} takes {shape[1]} values, but gets the shape {list(x.shape)}",
            'Put { op = "flatten" } before it.'
            if x.size == shape[1]
            else "Check input_shape, and the strides, paddings and pools before it.",
        )
    y = builder.biased(builder.dense(builder.reshape(x, (x.size // shape[1], shape[1])), layer.weight), layer.bias)
    y = builder.reshape(y, (*x.shape[:-1], shape[0]))
    return builder.move_axis(y, -1, 1) if on_channels else y


def conv(
    context: StepContext,
    x: Node,
    *,
    weights: str,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Node:
    layer = modules.weighted(context.store, weights)
    shape = layer.weight.shape
    if len(shape) < 3 or len(shape) != len(x.shape):
        raise ShapeError(
            f"weight {layer.weight.name!r} of shape {list(shape)} does not fit an input of shape {list(x.shape)}",
            'Use op = "linear".' if len(shape) == 2 else "An image's shape is [1, channels, height, width].",
        )
    context.channels_last = layer.channels_last
    taps = [w.taps(x.shape[axis]) for axis, w in _windows(x, list(shape[2:]), stride, dilation, padding).items()]
    groups, weight = _per_axis("groups", groups, 1)[0], layer.weight
    # Any other kernel with a group for each channel has 1 in that place.
    if layer.channels_last and groups == x.shape[1] == shape[1]:
        weight = modules.depthwise(weight)
    elif context.store.has(dotted(weights, "depthwise_kernel")):
        raise ShapeError(f"weight {weight.name!r} is depthwise", f"Give groups = {shape[1]}.")
    y = context.builder.convolution(x, weight, taps, groups)
    return context.builder.biased(y, layer.bias)


def batch_norm(context: StepContext, x: Node, *, weights: str, eps: Any = None) -> Node:
    norm = modules.batch_norm(context.store, weights)
    epsilon = norm.epsilon if eps is None else real("eps", eps)
    context.store.notes.append(
        f"Batch norm uses its running statistics and eps = {epsilon:g}, and is folded into the weights and biases."
    )
    return context.builder.batch_norm(x, norm.scale, norm.shift, norm.mean, norm.variance, epsilon)


def _per_channel(name: str, value: Any, x: Node) -> Array:
    values = [real(name, each) for each in (value if isinstance(value, list) else [value])]
    if len(values) not in (1, x.shape[1]):
        raise ShapeError(f"{name} has {len(values)} entries for {x.shape[1]} channels", "Give one, or one for each.")
    return np.reshape(values, (-1, *(1,) * (len(x.shape) - 2)))


def normalize(context: StepContext, x: Node, *, mean: Any = 0.0, std: Any = 1.0) -> Node:
    scale = 1 / _per_channel("std", std, x)
    return context.builder.affine(x, scale, -_per_channel("mean", mean, x) * scale)


def max_pool(
    context: StepContext, x: Node, *, kernel: Any, stride: Any = None, padding: Any = 0, ceil_mode: Any = False
) -> Node:
    windows = _windows(x, kernel, kernel if stride is None else stride, 1, padding, ceil_mode)
    return context.builder.max_pool(x, {axis: window.pool_taps(x.shape[axis]) for axis, window in windows.items()})


def avg_pool(
    context: StepContext,
    x: Node,
    *,
    kernel: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
) -> Node:
    windows = _windows(x, kernel, kernel if stride is None else stride, 1, padding, ceil_mode)
    counted = switch("count_include_pad", count_include_pad)
    if counted and padding == "same":
        context.store.notes.append(
            "avg_pool counts its padding, as PyTorch does; Keras needs count_include_pad = false."
        )
    return context.builder.stencil(
        x, {axis: each.average_taps(x.shape[axis], counted) for axis, each in windows.items()}
    )


def global_avg_pool(context: StepContext, x: Node) -> Node:
    return context.builder.stencil(x, context.builder.reduction_taps(x, _spatial(x), average=True))


def flatten(context: StepContext, x: Node) -> Node:
    if context.channels_last and 1 < x.shape[1] < x.size:
        context.store.notes.append("flatten puts channels last, as Flax and Keras do. The input has them first.")
        x = context.builder.move_axis(x, 1, -1)
    context.channels_last = False
    return context.builder.reshape(x, (1, math.prod(x.shape)))


def add(context: StepContext, *terms: Node) -> Node:
    if len({len(term.shape) for term in terms}) > 1:
        raise ShapeError(f"the shapes {' and '.join(str(list(term.shape)) for term in terms)} do not fit together")
    return context.builder.sum(terms)


def concat(context: StepContext, *parts: Node) -> Node:
    return context.builder.concat(parts, 1)


STEPS: dict[str, Callable[..., Node]] = {
    **{step.__name__: step for step in (linear, conv, batch_norm, normalize)},
    **ACTIVATION_STEPS,
    **{step.__name__: step for step in (max_pool, avg_pool, global_avg_pool, flatten, add, concat)},
}
