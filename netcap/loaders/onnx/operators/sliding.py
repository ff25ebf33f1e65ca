"""Convolutions and pools."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from netcap.errors import NetcapError, ShapeError
from netcap.graph.nodes import Node
from netcap.graph.windows import Window
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.operators.arguments import flag, one_of
from netcap.loaders.onnx.operators.table import OperatorContext, operator
from netcap.loaders.unreadable import Unreadable
from netcap.weights.tensors import RearrangedTensor, Tensor

Sizes = Sequence[int] | None

# The attributes that all of these share. Each function takes them as further keywords.
_SLIDING = ("auto_pad", "dilations", "pads", "strides")
_SAME = ("SAME_UPPER", "SAME_LOWER")
_EXPLICIT_PADS = "Export the model with explicit pads."


def _per_axis(name: str, values: Sizes, count: int, default: int) -> Sequence[int]:
    if values and len(values) != count:
        raise ShapeError(f"{name} = {list(values)} does not have {count} entries")
    return values or [default] * count


def _windows(x: Node, kernel: Sequence[int], sliding: Mapping[str, Any]) -> list[Window]:
    auto_pad = sliding.get("auto_pad", "")
    one_of("auto_pad", auto_pad or "NOTSET", ("NOTSET", "VALID", *_SAME))
    count = len(kernel)
    if count < 1 or len(x.shape) != count + 2:
        raise ShapeError(f"a kernel of shape {list(kernel)} does not fit an input of shape {list(x.shape)}")
    pads = _per_axis("pads", sliding.get("pads"), 2 * count, 0)
    if auto_pad not in ("", "NOTSET") and any(pads):
        raise Unreadable("it has both pads and auto_pad", _EXPLICIT_PADS)
    strides, dilations = (_per_axis(name, sliding.get(name), count, 1) for name in ("strides", "dilations"))
    return [Window(kernel[i], strides[i], dilations[i], pads[i], pads[count + i]) for i in range(count)]


def _stride_refusal() -> NetcapError:
    return Unreadable("runtimes disagree on auto_pad for a stride above the kernel", _EXPLICIT_PADS)


def _padded(window: Window, size: int, auto_pad: str) -> Window:
    if auto_pad not in _SAME:
        return window
    if window.shortfall(size) < -1:
        raise _stride_refusal()
    return window.same(size, auto_pad == "SAME_LOWER")


def _kernel(weight: Tensor, kernel_shape: Sizes) -> Sequence[int]:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ShapeError(f"kernel_shape = {list(kernel_shape)} does not fit a weight of shape {list(weight.shape)}")
    return weight.shape[2:]


@operator("Conv", Trait.WEIGHTED, further_attributes=_SLIDING)
def conv(
    context: OperatorContext,
    x: Node,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sizes = None,
    **sliding: Any,
) -> Node:
    windows = _windows(x, _kernel(weight, kernel_shape), sliding)
    auto_pad = sliding.get("auto_pad", "")
    taps = [_padded(window, size, auto_pad).taps(size) for window, size in zip(windows, x.shape[2:], strict=True)]
    return context.builder.biased(context.builder.convolution(x, weight, taps, group), bias)


@operator("ConvTranspose", Trait.WEIGHTED, further_attributes=_SLIDING)
def conv_transpose(
    context: OperatorContext,
    x: Node,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
    **sliding: Any,
) -> Node:
    windows = _windows(x, _kernel(weight, kernel_shape), sliding)
    if group < 1 or weight.shape[0] != x.shape[1] or weight.shape[0] % group:
        raise ShapeError(f"weight {weight.name!r} of shape {list(weight.shape)} does not fit {list(x.shape)}")
    auto_pad = sliding.get("auto_pad", "")
    extras = _per_axis("output_padding", output_padding, len(windows), 0)
    if output_shape and len(output_shape) == len(x.shape):
        output_shape = output_shape[2:]
    wanted = _per_axis("output_shape", output_shape, len(windows), 0)
    taps = []
    for window, size, extra, count in zip(windows, x.shape[2:], extras, wanted, strict=True):
        if not 0 <= extra < max(window.stride, window.dilation):
            raise ShapeError(f"output_padding = {list(extras)} does not fit the strides")
        unpadded = window.stride * (size - 1) + window.span + extra
        if not output_shape and auto_pad not in _SAME:
            taps.append(window.transposed_taps(size, unpadded - window.before - window.after))
            continue
        count = count if output_shape else size * window.stride
        if count > unpadded and not output_shape:
            raise _stride_refusal()
        total = max(unpadded - count, 0)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        taps.append(replace(window, before=before).transposed_taps(size, count))
    inputs, outputs, *kernel = weight.shape
    forward = RearrangedTensor(
        weight,
        (group * outputs, inputs // group, *kernel),
        lambda stored: stored.reshape(group, inputs // group, outputs, -1).swapaxes(1, 2),
    )
    return context.builder.biased(context.builder.convolution(x, forward, taps, group), bias)


def _pool_windows(x: Node, kernel: Sequence[int], sliding: Mapping[str, Any], ceil_mode: int) -> dict[int, Window]:
    windows = dict(enumerate(_windows(x, kernel, sliding), start=2))
    ceil, auto_pad = flag("ceil_mode", ceil_mode), sliding.get("auto_pad", "")
    if auto_pad in _SAME and any(window.span > window.kernel for window in windows.values()):
        raise Unreadable("runtimes disagree on auto_pad for a dilated pool", _EXPLICIT_PADS)
    return {axis: replace(_padded(window, x.shape[axis], auto_pad), ceil=ceil) for axis, window in windows.items()}


@operator("MaxPool", Trait.ANY_TYPE | Trait.COMMUTES, further_attributes=(*_SLIDING, "storage_order"))
def max_pool(
    context: OperatorContext, x: Node, *, kernel_shape: Sequence[int], ceil_mode: int = 0, **sliding: Any
) -> Node:
    # The storage order concerns only the indices, which must be unused.
    windows = _pool_windows(x, kernel_shape, sliding, ceil_mode)
    return context.builder.max_pool(x, {axis: window.pool_taps(x.shape[axis]) for axis, window in windows.items()})


@operator("AveragePool", Trait.TOTALS, further_attributes=_SLIDING)
def average_pool(
    context: OperatorContext,
    x: Node,
    *,
    kernel_shape: Sequence[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    count_overhang: bool = False,
    **sliding: Any,
) -> Node:
    windows = _pool_windows(x, kernel_shape, sliding, ceil_mode)
    counted = flag("count_include_pad", count_include_pad)
    # PyTorch and onnxruntime never count what ceil_mode adds. For a dilated window, onnx's own test cases do.
    if counted and any(each.dilation > 1 and each.overhangs(x.shape[axis]) for axis, each in windows.items()):
        raise Unreadable("runtimes disagree on count_include_pad with ceil_mode and dilations", _EXPLICIT_PADS)
    return context.builder.stencil(
        x, {axis: each.average_taps(x.shape[axis], counted, count_overhang) for axis, each in windows.items()}
    )


def _spatial(x: Node) -> range:
    if len(x.shape) < 3:
        raise ShapeError(f"the shape {list(x.shape)} has no spatial axes")
    return range(2, len(x.shape))


@operator("GlobalMaxPool")
def global_max_pool(context: OperatorContext, x: Node) -> Node:
    return context.builder.max_pool(x, context.builder.reduction_taps(x, _spatial(x)))


@operator("GlobalAveragePool", Trait.TOTALS)
def global_average_pool(context: OperatorContext, x: Node) -> Node:
    return context.builder.stencil(x, context.builder.reduction_taps(x, _spatial(x), average=True))
