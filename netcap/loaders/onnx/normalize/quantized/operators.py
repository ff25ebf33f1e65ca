"""Operators on quantized tensors, as a float operator between DequantizeLinear and QuantizeLinear."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from netcap.errors import ShapeError
from netcap.loaders.onnx.calls import ROUNDING, Call
from netcap.loaders.onnx.file.storage import PackedTensor
from netcap.loaders.onnx.known import KnownValues
from netcap.loaders.onnx.normalize.writer import Unsupported, Writer
from netcap.loaders.onnx.operators.rounding import BlockRounding, DynamicRounding
from netcap.loaders.onnx.operators.table import composite, define
from netcap.weights.tensors import Array, ArrayTensor, Tensor

# In a matrix product, the left factor and the result may have a scale for each row, the right one for each column.
ROWS, COLUMNS = -2, -1
_PRODUCTS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}
# At this accuracy level, the runtime rounds the other factor to 8 bits too.
_INT8_LEVEL = 4
_COMPUTED = "with computed weights"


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
    if not bias:
        return ""
    scale, stored = write.add("Mul", x_scale, weight_scale), write.known.get(bias)
    if stored and stored.shape[-1:] in ((), (1,)):
        # One bias for all columns still gets the scale of each.
        bias = write.add("Expand", bias, write.add("Shape", scale))
    return dequantize(write, bias, scale, axis=-1)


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
    if operator == "AveragePool":
        # Unlike the standard operator, it also counts as padding what ceil_mode adds to a window.
        write.amend(count_overhang=True)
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


def scaled_product(call: Call, write: Writer) -> list[Call]:
    """What replaces the Mul that ends such a product. Empty for any other call."""
    if call.name != "Mul" or len(call.inputs) != 2 or call.attributes:
        return []
    for floats, factor in (call.inputs, call.inputs[::-1]):
        cast = _written_by(write.known, floats, "Cast")
        if cast and cast.values()["to"] == TensorProto.FLOAT and (result := _real(write, cast.inputs[0], factor)):
            return write.ending_in(result, call.outputs[0])
    return []


def _written_by(known: KnownValues, name: str, *operators: str) -> Call | None:
    call = known.writer(name)
    if call is None or call.name not in operators:
        return None
    call.schema()
    return call


def _real(write: Writer, integers: str, factor: str) -> str | None:
    """The integers, which are a product with or without a bias, times the factor."""
    known, bias = write.known, None
    if add := _written_by(known, integers, "Add"):
        integers, bias = sorted(add.inputs, key=known.is_constant)
    product = _written_by(known, integers, *_PRODUCTS)
    if product is None or (bias and not (known.is_constant(bias) and known.is_constant(factor))):
        return None
    x, weight, x_zero, weight_zero = (*product.inputs, "", "")[:4]
    scales, stored = _scales(write, x, factor), known.get(weight)
    weight_scale = known.get(scales[1]) if scales else None
    if scales is None or stored is None or weight_scale is None or len(stored.shape) < 2:
        return None
    # The factor may differ only between output channels. In a convolution, the spatial axes follow those.
    is_matrix = product.name == "MatMulInteger"
    channels = (stored.shape[-1],) if is_matrix else (stored.shape[0], *(1,) * (len(stored.shape) - 2))
    if weight_scale.shape not in ((), (1,), channels, (1, *channels)):
        return None
    flat = write.constant(ArrayTensor(weight_scale.name, np.ravel(weight_scale.whole())))
    x = dequantize(write, x, scales[0], x_zero, axis=ROWS)
    weight = dequantize(write, weight, flat, weight_zero, axis=COLUMNS if is_matrix else 0)
    y = write.add(_PRODUCTS[product.name], x, weight, **product.values())
    if bias:
        y = write.add("Add", y, write.add("Mul", write.add("Cast", bias, to=TensorProto.FLOAT), factor))
    return y


def _scales(write: Writer, x: str, factor: str) -> tuple[str, str] | None:
    """Splits the factor into the scale of x and that of the weight."""
    known = write.known
    if not known.is_constant(factor):
        if both := _written_by(known, factor, "Mul"):
            computed, constant = sorted(both.inputs, key=known.is_constant)
            return computed, constant
        return None
    quantizer = _written_by(known, x, "QuantizeLinear")
    scale = known.get(quantizer.inputs[1]) if quantizer else None
    if quantizer is None or scale is None or scale.size != 1:
        return None
    return quantizer.inputs[1], write.add("Div", factor, quantizer.inputs[1])


class PaddedRows(Tensor):
    """The first columns of a matrix that is stored with longer rows, in any shape."""

    def __init__(self, base: Tensor, rows: int, columns: int, stored_columns: int) -> None:
        if base.size != rows * stored_columns:
            raise ShapeError(f"tensor {base.name!r} does not fit N, K and the block size")
        self.name, self.shape, self.dtype = base.name, (rows, columns), base.dtype
        self.base, self.stored_columns = base, stored_columns

    def read(self, start: int, stop: int) -> Array:
        columns = self.shape[1]
        first, last = start // columns, -(-stop // columns)
        rows = self.base.read(first * self.stored_columns, last * self.stored_columns).reshape(-1, self.stored_columns)
        return rows[:, :columns].reshape(-1)[start - first * columns : stop - first * columns]


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    if packed.dtype != np.uint8:
        raise ShapeError(f"tensor {packed.name!r} does not hold bytes")
    return PackedTensor(packed, (packed.size * 8 // bits,), packed.dtype, bits)


@composite("com.microsoft.MatMulNBits")
def packed_product(
    write: Writer,
    x: str,
    weight: str,
    scales: str,
    zero_points: str = "",
    groups: str = "",
    bias: str = "",
    /,
    *,
    K: int = 0,
    N: int = 0,
    bits: int = 4,
    block_size: int = 0,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> str:
    if groups or weight_prepacked or bits not in (2, 4, 8):
        raise Unsupported("with reordered weights, or with other than 2, 4 or 8 bits")
    if min(K, N, block_size) < 1:
        raise ShapeError("N, K and the block size must be positive")
    blocks, per_byte = -(-K // block_size), 8 // bits
    integers = PaddedRows(_unpacked(write.value(weight, _COMPUTED), bits), N, K, blocks * block_size)
    scale = PaddedRows(write.value(scales, _COMPUTED), N, blocks, blocks)
    zero_point: Tensor = ArrayTensor(weight, np.array(2 ** (bits - 1), np.uint8))
    if zero_points:
        stored = write.value(zero_points, _COMPUTED)
        if stored.dtype == np.uint8:
            zero_point = PaddedRows(_unpacked(stored, bits), N, blocks, -(-blocks // per_byte) * per_byte)
        else:
            zero_point = PaddedRows(stored, N, blocks, blocks)
    parts = map(write.constant, (integers, scale, zero_point))
    real = write.add("DequantizeLinear", *parts, axis=1, block_size=block_size)
    if accuracy_level == _INT8_LEVEL:
        x = write.own(ROUNDING, x, rounding=BlockRounding(block_size))
    y = write.add("MatMul", x, write.add("Transpose", real))
    return write.add("Add", y, bias) if bias else y
