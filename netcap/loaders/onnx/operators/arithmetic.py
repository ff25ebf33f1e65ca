"""Entrywise sums, and scaling and shifting by constants."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from netcap.errors import ShapeError
from netcap.graph.builder import broadcast_shape
from netcap.graph.network import Node
from netcap.graph.weights import ArrayTensor, Tensor
from netcap.loaders.onnx.operators.registry import (
    Context,
    Value,
    any_inputs,
    flag,
    one_factor,
    operator,
    training_refusal,
)


def weighted_sum(op: Context, terms: Sequence[tuple[float, Value]]) -> Node:
    builder = op.builder
    shape = broadcast_shape(*(term.shape for _, term in terms))
    builder.check_size(shape)
    computed = [
        term if factor == 1 else builder.affine(term, np.array(factor))
        for factor, term in terms
        if isinstance(term, Node)
    ]
    constants = [factor * term.finite() for factor, term in terms if isinstance(term, Tensor)]
    total = builder.sum(computed) if len(computed) > 1 else computed[0]
    if not constants:
        return total
    return builder.affine(builder.broadcast(total, shape), shift=np.asarray(sum(constants[1:], constants[0])))


def aligned_from(op: Context, value: Value, axis: int | None, rank: int) -> Value:
    """Before opset 7, a second operand could line up with the first from a given axis."""
    if axis is None or value.size == 1:
        return value
    if not 0 <= axis <= rank - len(value.shape):
        raise ShapeError(f"the shape {list(value.shape)} does not fit from axis {axis}")
    shape = value.shape + (1,) * (rank - axis - len(value.shape))
    if isinstance(value, Node):
        return op.builder.reshape(value, shape)
    return ArrayTensor(value.name, value.whole().reshape(shape))


@operator("Add", accepts=any_inputs)
def add(op: Context, a: Value, b: Value, *, axis: int | None = None, broadcast: int = 0) -> Node:
    return weighted_sum(op, [(1, a), (1, aligned_from(op, b, axis if broadcast else None, len(a.shape)))])


@operator("Sub", accepts=any_inputs)
def subtract(op: Context, a: Value, b: Value, *, axis: int | None = None, broadcast: int = 0) -> Node:
    return weighted_sum(op, [(1, a), (-1, aligned_from(op, b, axis if broadcast else None, len(a.shape)))])


@operator("Sum", accepts=any_inputs)
def sum_(op: Context, *terms: Value) -> Node:
    return weighted_sum(op, [(1, term) for term in terms])


def _scaled(op: Context, a: Value, b: Value, power: int) -> Node:
    x, constant = (a, b) if isinstance(a, Node) else (b, a)
    assert isinstance(x, Node)
    assert isinstance(constant, Tensor)
    x = op.builder.broadcast(x, broadcast_shape(x.shape, constant.shape))
    return op.builder.affine(x, np.asarray(constant.finite() ** power))


@operator("Mul", accepts=one_factor, otherwise="of two computed tensors")
def multiply(op: Context, a: Value, b: Value, *, axis: int | None = None, broadcast: int = 0) -> Node:
    return _scaled(op, a, aligned_from(op, b, axis if broadcast else None, len(a.shape)), 1)


@operator("Div", otherwise="by a computed tensor")
def divide(op: Context, a: Node, b: Tensor, *, axis: int | None = None, broadcast: int = 0) -> Node:
    return _scaled(op, a, aligned_from(op, b, axis if broadcast else None, len(a.shape)), -1)


@operator("Neg")
def negate(op: Context, x: Node) -> Node:
    return op.builder.affine(x, np.array(-1.0))


@operator("BatchNormalization")
def batch_normalization(
    op: Context,
    x: Node,
    scale: Tensor,
    shift: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = float(np.float32(1e-5)),
    momentum: float = 0.9,
    spatial: int = 1,
    is_test: int = 0,
    training_mode: int = 0,
) -> Node:
    if training_mode or any(op.outputs[1:]):
        raise training_refusal()
    op.note("Batch norm uses its running statistics, and is folded into the weights and biases around it.")
    tensors = [scale, shift, mean, variance]
    if flag("spatial", spatial) or scale.shape != x.shape[1:] or not scale.shape:
        return op.builder.batch_norm(x, scale, shift, mean, variance, epsilon)
    scale, shift, mean, variance = (ArrayTensor(tensor.name, tensor.whole().reshape(-1)) for tensor in tensors)
    rows = op.builder.reshape(x, (x.shape[0], x.size // x.shape[0]))
    return op.builder.reshape(op.builder.batch_norm(rows, scale, shift, mean, variance, epsilon), x.shape)


@operator("ai.onnx.ml.Scaler", any_type=True)
def scaler(op: Context, x: Node, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Node:
    if len(x.shape) not in (1, 2) or not {len(offset), len(scale)} <= {1, x.shape[-1]}:
        raise ShapeError(f"its offset and scale do not fit the shape {list(x.shape)}")
    return op.builder.affine(x, np.array(scale), -np.array(offset) * np.array(scale))
