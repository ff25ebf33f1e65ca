"""Reads a MatMulInteger or ConvInteger, cast to floats and then scaled, as the product of the real values."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.known import KnownValues
from netcap.loaders.onnx.normalize.quantized.operators import COLUMNS, ROWS, dequantize
from netcap.loaders.onnx.normalize.writer import Writer
from netcap.weights.tensors import ArrayTensor

_PRODUCTS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}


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
