"""Entrywise sums, and scaling and shifting by constants."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from netcap.errors import ShapeError
from netcap.graph.builder import broadcast_shape
from netcap.graph.nodes import Node
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.operators.arguments import flag, training_refusal
from netcap.loaders.onnx.operators.entrywise import require_no_zero
from netcap.loaders.onnx.operators.normalizations import EPSILON, fold_batch_norm
from netcap.loaders.onnx.operators.table import (
    OperatorContext,
    Value,
    aligned_shape,
    any_inputs,
    entrywise_fold,
    one_factor,
    operator,
)
from netcap.weights.tensors import Array, ArrayTensor, Tensor

_JOIN = Trait.BROADCASTS | Trait.IN_FORMULAS | Trait.JOINS


class GateFactor(NamedTuple):
    """Which input of a Mul is a gated unit's sigmoid, and the range of that input."""

    position: int
    low: float
    high: float


def weighted_sum(context: OperatorContext, terms: Sequence[tuple[float, Value]]) -> Node:
    builder = context.builder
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


def _aligned(context: OperatorContext, value: Value, axis: int | None, rank: int) -> Value:
    if axis is None or value.size == 1:
        return value
    shape = aligned_shape(value.shape, axis, rank)
    if isinstance(value, Node):
        return context.builder.reshape(value, shape)
    return ArrayTensor(value.name, value.whole().reshape(shape))


@operator("Add", _JOIN, accepts=any_inputs, function=np.add)
def add(context: OperatorContext, a: Value, b: Value, *, axis: int | None = None, broadcast: int = 0) -> Node:
    return weighted_sum(context, [(1, a), (1, _aligned(context, b, axis if broadcast else None, len(a.shape)))])


@operator("Sub", _JOIN, accepts=any_inputs, function=np.subtract)
def subtract(context: OperatorContext, a: Value, b: Value, *, axis: int | None = None, broadcast: int = 0) -> Node:
    return weighted_sum(context, [(1, a), (-1, _aligned(context, b, axis if broadcast else None, len(a.shape)))])


@operator("Sum", _JOIN, accepts=any_inputs, function=lambda *terms: reduce(np.add, terms))
def sum_(context: OperatorContext, *terms: Value) -> Node:
    return weighted_sum(context, [(1, term) for term in terms])


def _scaled(context: OperatorContext, a: Value, b: Value, power: int) -> Node:
    x, constant = (a, b) if isinstance(a, Node) else (b, a)
    assert isinstance(x, Node)
    assert isinstance(constant, Tensor)
    x = context.builder.broadcast(x, broadcast_shape(x.shape, constant.shape))
    return context.builder.affine(x, np.asarray(constant.finite() ** power))


@operator("Mul", _JOIN | Trait.SCALES, accepts=one_factor, otherwise="of two computed tensors", function=np.multiply)
def multiply(
    context: OperatorContext,
    a: Value,
    b: Value,
    *,
    axis: int | None = None,
    broadcast: int = 0,
    gate: GateFactor | None = None,
) -> Node:
    b = _aligned(context, b, axis if broadcast else None, len(a.shape))
    if gate is None:
        return _scaled(context, a, b, 1)
    assert isinstance(a, Node)
    assert isinstance(b, Node)
    u, g = (a, b) if gate.position else (b, a)
    return context.builder.gate(u, g, gate.low, gate.high)


def _quotient(a: Array, b: Array) -> Array:
    """Integers are rounded toward 0."""
    require_no_zero(b)
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


@operator(
    "Div",
    _JOIN | Trait.SCALES | Trait.ENDS_FORMULAS,
    otherwise="by a computed tensor",
    function=np.divide,
    fold=entrywise_fold(_quotient),
)
def divide(context: OperatorContext, a: Node, b: Tensor, *, axis: int | None = None, broadcast: int = 0) -> Node:
    return _scaled(context, a, _aligned(context, b, axis if broadcast else None, len(a.shape)), -1)


@operator("Neg", Trait.KEEPS_SHAPE | Trait.IN_FORMULAS | Trait.MONOTONE, function=np.negative)
def negate(context: OperatorContext, x: Node) -> Node:
    return context.builder.affine(x, np.array(-1.0))


@operator("BatchNormalization", Trait.SCALES, fold=fold_batch_norm)
def batch_normalization(
    context: OperatorContext,
    x: Node,
    scale: Tensor,
    shift: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = EPSILON,
    momentum: float = 0.9,
    spatial: int = 1,
    is_test: int = 0,
    training_mode: int = 0,
) -> Node:
    if training_mode or any(context.outputs[1:]):
        raise training_refusal()
    context.note("Batch norm uses its running statistics, and is folded into the weights and biases around it.")
    tensors = [scale, shift, mean, variance]
    if flag("spatial", spatial) or scale.shape != x.shape[1:] or not scale.shape:
        return context.builder.batch_norm(x, scale, shift, mean, variance, epsilon)
    scale, shift, mean, variance = (ArrayTensor(tensor.name, tensor.whole().reshape(-1)) for tensor in tensors)
    rows = context.builder.reshape(x, (x.shape[0], x.size // x.shape[0]))
    return context.builder.reshape(context.builder.batch_norm(rows, scale, shift, mean, variance, epsilon), x.shape)


@operator("ai.onnx.ml.Scaler", Trait.ANY_TYPE, result_type=np.float32)
def scaler(
    context: OperatorContext, x: Node, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)
) -> Node:
    if len(x.shape) not in (1, 2) or not {len(offset), len(scale)} <= {1, x.shape[-1]}:
        raise ShapeError(f"its offset and scale do not fit the shape {list(x.shape)}")
    return context.builder.affine(x, np.array(scale), -np.array(offset) * np.array(scale))
