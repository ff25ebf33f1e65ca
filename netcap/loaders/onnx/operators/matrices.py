"""Products with a constant matrix."""

from __future__ import annotations

import math

import numpy as np

from netcap import limits
from netcap.errors import ShapeError
from netcap.graph.builder import broadcast_shape
from netcap.graph.nodes import Node
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.operators.arithmetic import weighted_sum
from netcap.loaders.onnx.operators.table import FoldContext, OperatorContext, Value, one_factor, operator
from netcap.weights.tensors import Array, ArrayTensor, RearrangedTensor, Tensor


def _fold_matmul(context: FoldContext, a: Array, b: Array) -> Array:
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    work = math.prod(stack) * math.prod(a.shape[-2:]) * (b.shape[-1] if b.ndim > 1 else 1)
    limits.CONSTANT_WORK.check(work, "the product")
    return np.asarray(a @ b)


def _fold_gemm(
    context: FoldContext,
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Array:
    if b.ndim != 2 or (a.ndim != 2 and context.version < 29):
        raise ShapeError(f"the shapes {list(a.shape)} and {list(b.shape)} do not fit a matrix product")
    product = alpha * _fold_matmul(context, a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b)
    return product if c is None or not beta else product + beta * np.broadcast_to(c, product.shape)


@operator("Gemm", Trait.WEIGHTED, accepts=one_factor, otherwise="of two computed tensors", fold=_fold_gemm)
def gemm(
    context: OperatorContext,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Node:
    builder = context.builder
    if context.version < 7 and isinstance(a, Node) and len(a.shape) > 2 and set(a.shape[1:-1]) == {1} and not transA:
        context.note("A Gemm reads an input with extra axes of size 1 as a matrix, as old MATLAB exports mean it.")
        a = builder.reshape(a, (a.shape[0], a.shape[-1]))
    # Since opset 29, A may have any rank: transA swaps its last two axes, and leaves a vector as it is.
    swaps_a = bool(transA) and len(a.shape) > 1
    ranks_fit = len(b.shape) == 2 and (len(a.shape) == 2 or (context.version >= 29 and len(a.shape) > 0))
    if not ranks_fit or a.shape[-2 if swaps_a else -1] != b.shape[1 if transB else 0]:
        raise ShapeError(f"the shapes {list(a.shape)} and {list(b.shape)} do not fit a matrix product")
    product: Value
    if isinstance(a, Node):
        assert isinstance(b, Tensor)
        product = builder.dense(builder.move_axis(a, -1, -2) if swaps_a else a, b, not transB)
    elif isinstance(b, Tensor):
        inner, columns = b.shape[::-1] if transB else b.shape
        limits.CONSTANT_BYTES.check(8 * a.size // max(inner, 1) * columns, "the constant")
        limits.CONSTANT_WORK.check(a.size * columns, "the product")
        left, right = (np.broadcast_to(factor.finite(), factor.shape) for factor in (a, b))
        product = ArrayTensor(a.name, (left.swapaxes(-1, -2) if swaps_a else left) @ (right.T if transB else right))
    elif len(a.shape) == 2:
        product = builder.transpose(builder.dense(b if transB else builder.transpose(b, (1, 0)), a, swaps_a), (1, 0))
    else:
        swapped = (*a.shape[:-2], *a.shape[:-3:-1])
        weight = RearrangedTensor(a, swapped, lambda w: w.swapaxes(-1, -2)) if swaps_a else a
        product = matmul(context, weight, builder.transpose(b, (1, 0)) if transB else b)
    if c and broadcast_shape(product.shape, c.shape) != product.shape:
        raise ShapeError(f"the shape {list(c.shape)} does not fit the product's {list(product.shape)}")
    return weighted_sum(context, [(alpha, product), *([(beta, c)] if c else [])])


@operator("MatMul", Trait.WEIGHTED, accepts=one_factor, otherwise="of two computed tensors", fold=_fold_matmul)
def matmul(context: OperatorContext, a: Value, b: Value) -> Node:
    builder = context.builder
    x, weight = (a, b) if isinstance(a, Node) else (b, a)
    assert isinstance(x, Node)
    assert isinstance(weight, Tensor)
    if not x.shape or not weight.shape or not weight.size:
        raise ShapeError(f"the shapes {list(a.shape)} and {list(b.shape)} do not fit a matrix product")
    # With the weight on the left, this is the product of the transposes, transposed.
    on_right, is_vector = weight is b, len(x.shape) == 1
    rows = builder.reshape(x, (1, x.size)) if is_vector else x if on_right else builder.move_axis(x, -1, -2)
    stack = broadcast_shape(rows.shape[:-2], weight.shape[:-2])
    rows = builder.broadcast(rows, stack + rows.shape[-2:])
    if math.prod(weight.shape[:-2]) == 1:
        result = builder.dense(rows, weight, on_right)
    else:
        result = _stacked_product(context, rows, weight, on_right)
    kept = [size for size, gone in zip(result.shape[-2:], (is_vector, len(weight.shape) == 1), strict=True) if not gone]
    if len(kept) == 2:
        return result if on_right else builder.move_axis(result, -1, -2)
    return builder.reshape(result, (*stack, *kept))


def _stacked_product(context: OperatorContext, x: Node, weight: Tensor, transposed: bool) -> Node:
    """With a matrix for each entry of some leading axes, the product is a convolution in groups."""
    builder = context.builder
    stack, width = x.shape[:-2], x.shape[-1]
    own = (1,) * (len(x.shape) - len(weight.shape)) + weight.shape[:-2]
    grouped = [axis for axis, size in enumerate(own) if size > 1]
    order = [*(axis for axis in range(len(stack)) if axis not in grouped), len(stack), *grouped, len(stack) + 1]
    groups, (outputs, inputs) = math.prod(own), weight.shape[-2:][:: -1 if transposed else 1]
    if inputs != width:
        raise ShapeError(f"weight {weight.name!r} of shape {list(weight.shape)} does not fit {list(x.shape)}")
    matrices = RearrangedTensor(weight, (groups * outputs, width), lambda w: w.swapaxes(-1, -2) if transposed else w)
    moved = builder.transpose(x, order)
    rows = builder.reshape(moved, (x.size // (groups * width), groups * width))
    result = builder.reshape(builder.convolution(rows, matrices, (), groups), (*moved.shape[:-1], outputs))
    return builder.transpose(result, [order.index(axis) for axis in range(len(order))])
