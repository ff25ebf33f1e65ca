"""onnxruntime's MatMulNBits: a product with a weight of 2, 4 or 8 bits, quantized in blocks along each row."""

from __future__ import annotations

import numpy as np

from netcap.errors import ShapeError
from netcap.loaders.onnx.calls import ROUNDING
from netcap.loaders.onnx.file.storage import PackedTensor
from netcap.loaders.onnx.normalize.writer import Unsupported, Writer
from netcap.loaders.onnx.operators.rounding import BlockRounding
from netcap.loaders.onnx.operators.table import composite
from netcap.weights.tensors import Array, ArrayTensor, Tensor

# At this accuracy level, the runtime rounds the other factor to 8 bits too.
_INT8_LEVEL = 4
_COMPUTED = "with computed weights"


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
