"""Operators on quantized tensors, as a float operator between DequantizeLinear and QuantizeLinear."""

from __future__ import annotations

from functools import partial
from typing import Any

from netcap.errors import ShapeError
from netcap.loaders.onnx.calls import ROUNDING
from netcap.loaders.onnx.normalize.writer import Unsupported, Writer
from netcap.loaders.onnx.operators.rounding import DynamicRounding
from netcap.loaders.onnx.operators.table import composite, define

# In a matrix product, the left factor and the result may have a scale for each row, the right one for each column.
ROWS, COLUMNS = -2, -1


@composite("com.microsoft.DequantizeLinear")
def dequantize(write: Writer, x: str, scale: str, zero_point: str = "", /, *, axis: int = 1) -> str:
    return write.add("DequantizeLinear", x, scale, zero_point, axis=axis)


@composite("com.microsoft.QuantizeLinear")
def quantize(write: Writer, x: str, scale: str, zero_point: str = "", /, *, axis: int = 1) -> str:
    return write.add("QuantizeLinear", x, scale, zero_point, axis=axis)


def _quantize_like(write: Writer, y: str, scale: str, zero_point: str, input_zero_point: str) -> str:
    """The result has the type of the input, which QuantizeLinear cannot know without a zero point."""
    if not zero_point:
        if not input_zero_point:
            raise Unsupported("without zero points")
        zero_point = write.like(0, input_zero_point)
    return quantize(write, y, scale, zero_point)


def _bias(write: Writer, bias: str, x_scale: str, weight_scale: str) -> str:
    """It is added to the integer product, and so has the scale of that."""
    return bias and dequantize(write, bias, write.add("Mul", x_scale, weight_scale), axis=-1)


@composite("QLinearConv")
@composite("com.microsoft.QLinearConv")
def convolution(
    write: Writer,
    x: str,
    x_scale: str,
    x_zero: str,
    weight: str,
    weight_scale: str,
    weight_zero: str,
    y_scale: str,
    y_zero: str,
    bias: str = "",
    /,
    *,
    channels_last: int = 0,
    **window: Any,
) -> str:
    x, weight = dequantize(write, x, x_scale, x_zero), dequantize(write, weight, weight_scale, weight_zero, axis=0)
    x = write.move_axis(x, -1, 1) if channels_last else x
    y = write.add("Conv", x, weight, _bias(write, bias, x_scale, weight_scale), **window)
    return quantize(write, write.move_axis(y, 1, -1) if channels_last else y, y_scale, y_zero)


@composite("QLinearMatMul")
def matmul(
    write: Writer, a: str, a_scale: str, a_zero: str, b: str, b_scale: str, b_zero: str, y_scale: str, y_zero: str, /
) -> str:
    y = matmul_to_float(write, a, b, a_scale, b_scale, a_zero, b_zero)
    return quantize(write, y, y_scale, y_zero, axis=ROWS)


@composite("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    write: Writer, a: str, b: str, a_scale: str, b_scale: str, a_zero: str = "", b_zero: str = "", bias: str = "", /
) -> str:
    return _product(write, dequantize(write, a, a_scale, a_zero, axis=ROWS), b, b_scale, b_zero, bias)


@composite("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(write: Writer, a: str, b: str, b_scale: str, b_zero: str = "", bias: str = "", /) -> str:
    return _product(write, write.own(ROUNDING, a, rounding=DynamicRounding()), b, b_scale, b_zero, bias)


def _product(write: Writer, a: str, b: str, b_scale: str, b_zero: str, bias: str) -> str:
    y = write.add("MatMul", a, dequantize(write, b, b_scale, b_zero, axis=COLUMNS))
    return write.add("Add", y, bias) if bias else y


@composite("com.microsoft.QGemm")
def gemm(
    write: Writer,
    a: str,
    a_scale: str,
    a_zero: str,
    b: str,
    b_scale: str,
    b_zero: str,
    c: str = "",
    y_scale: str = "",
    y_zero: str = "",
    /,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> str:
    a, b = dequantize(write, a, a_scale, a_zero), dequantize(write, b, b_scale, b_zero, axis=0 if transB else 1)
    c = _bias(write, c, a_scale, b_scale)
    y = write.add("Gemm", a, b, c, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return _quantize_like(write, y, y_scale, y_zero, a_zero) if y_scale else y


def _binary(
    operator: str,
    write: Writer,
    a: str,
    a_scale: str,
    a_zero: str,
    b: str,
    b_scale: str,
    b_zero: str,
    y_scale: str,
    y_zero: str = "",
    /,
) -> str:
    y = write.add(operator, dequantize(write, a, a_scale, a_zero), dequantize(write, b, b_scale, b_zero))
    return _quantize_like(write, y, y_scale, y_zero, a_zero or b_zero)


def _unary(
    operator: str,
    write: Writer,
    x: str,
    x_scale: str,
    x_zero: str,
    y_scale: str,
    y_zero: str = "",
    /,
    *,
    channels_last: int = 0,
    opset: int = 21,
    **attributes: Any,
) -> str:
    """QLinearSoftmax names the opset of its Softmax."""
    x = dequantize(write, x, x_scale, x_zero)
    if operator == "Softmax":
        attributes.setdefault("axis", -1)
    y = write.add(operator, write.move_axis(x, -1, 1) if channels_last else x, opset=opset, **attributes)
    return _quantize_like(write, write.move_axis(y, 1, -1) if channels_last else y, y_scale, y_zero, x_zero)


for _name in ("Add", "Mul"):
    define(f"com.microsoft.QLinear{_name}", spell=partial(_binary, _name))
for _name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax"):
    define(f"com.microsoft.QLinear{_name}", spell=partial(_unary, _name))


@composite("com.microsoft.QLinearConcat")
def concat(write: Writer, y_scale: str, y_zero: str, /, *parts: str, axis: int | None = None) -> str:
    if not parts or len(parts) % 3:
        raise ShapeError("its inputs are not tensors with a scale and a zero point each")
    real = [dequantize(write, *parts[first : first + 3]) for first in range(0, len(parts), 3)]
    return quantize(write, write.add("Concat", *real, axis=axis), y_scale, y_zero)
