"""Operators that read entries of an input as categories. Their one-hot encoding is an input layer."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import numpy as np

from netcap.errors import NetcapError, ShapeError
from netcap.graph.columns import OneHot
from netcap.graph.nodes import Node
from netcap.graph.primitives import Concat, Input, Reshape, Role, Take, Transpose
from netcap.loaders.onnx.operators.arguments import (
    axis_of,
    flag,
    number,
)
from netcap.loaders.onnx.operators.table import (
    OperatorContext,
    operator,
)
from netcap.loaders.traits import Trait
from netcap.weights.tensors import RearrangedTensor, Tensor


def _encoded(context: OperatorContext, x: Node, encoding: OneHot) -> Node:
    """With the categories on a new last axis. Lookups of the same entries share one layer."""
    categories = encoding.categories
    if not 0 < len(categories) == len(np.unique(categories)):
        raise ShapeError("it has no categories, or one of them twice")
    context.note("Categories that are looked up count as an input layer, with one unit for each.")
    key = (_entries(x), categories.tobytes(), encoding.wraps, bool(encoding.refused_by))
    shape = (*x.shape, len(categories))
    if key not in context.encodings:
        context.encodings[key] = context.builder.add(encoding, Role.INPUT, [x], shape)
    return context.builder.reshape(context.encodings[key], shape)


def _entries(x: Node) -> Hashable:
    """Equal for two tensors that took the same entries of the inputs in the same steps."""
    steps: list[Hashable] = []
    pending, seen = [x], dict[Node, int]()
    while pending:
        node = pending.pop()
        if node in seen:
            steps.append(seen[node])
            continue
        match node.operation:
            case Reshape():
                pending += node.inputs
                continue
            case Input():
                steps.append(node)
            case Take(axis, positions):
                steps.append((node.shape, node.inputs[0].shape, axis, positions.tobytes()))
            case Concat(axis):
                steps.append((axis, *(part.shape for part in node.inputs)))
            case Transpose(order):
                steps.append((node.shape, order))
            case _ if node.role is Role.VIEW:
                steps.append(node)
            case _:
                raise NetcapError(
                    "its indices are computed, and not entries of an input",
                    "Compute them outside the model, and export it with the indices as an input.",
                )
        seen[node] = len(seen)
        pending += node.inputs
    return tuple(steps)


def table_lookup(context: OperatorContext, table: Tensor, indices: Node, axis: int) -> Node:
    """A Gather from a constant, which is the product of a one-hot encoding with the table."""
    builder, axis = context.builder, axis_of(axis, len(table.shape))
    count, others = table.shape[axis], (*table.shape[:axis], *table.shape[axis + 1 :])
    builder.check_size((*indices.shape, count))
    builder.check_axes([count])
    encoded = _encoded(context, indices, OneHot(np.arange(count), True, f"the table {table.name!r}"))
    if len(table.shape) > 2:
        table = RearrangedTensor(table, (count, math.prod(others)), lambda values: np.moveaxis(values, axis, 0))
        rows = builder.dense(encoded, table, transposed=True)
    else:
        rows = builder.dense(encoded, table, transposed=axis == 0)
    rank = len(indices.shape)
    order = [*range(rank, rank + axis), *range(rank), *range(rank + axis, rank + len(others))]
    return builder.transpose(builder.reshape(rows, (*indices.shape, *others)), order)


@operator("OneHot", Trait.ANY_TYPE, otherwise="with a computed depth or values", result_type=2, categories=0)
def one_hot(context: OperatorContext, indices: Node, depth: Tensor, values: Tensor, *, axis: int = -1) -> Node:
    builder, count = context.builder, number(depth, 0)
    if values.shape != (2,) or not 1 <= count < math.inf:
        raise ShapeError("it needs a positive depth, and two values")
    builder.check_axes([int(count)])
    encoded = _encoded(context, indices, OneHot(np.arange(int(count)), True, None))
    off, on = np.broadcast_to(values.finite(), 2)
    if (off, on) != (0, 1):
        encoded = builder.affine(encoded, np.array(on - off), np.array(off))
    return builder.move_axis(encoded, -1, axis_of(axis, len(encoded.shape)))


@operator("ai.onnx.ml.OneHotEncoder", Trait.ANY_TYPE, result_type=np.float32, categories=0)
def one_hot_encoder(
    context: OperatorContext,
    x: Node,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[bytes] = (),
    zeros: int = 1,
) -> Node:
    if cats_int64s and cats_strings:
        raise ShapeError("it has both numbers and strings as categories")
    if max(map(abs, cats_int64s), default=0) >= 2**53:
        raise NetcapError("a category is too large to tell from its neighbours", "Number the categories from 0.")
    categories = np.array(cats_int64s or [context.strings[each] for each in cats_strings], np.int64)
    refused_by = None if flag("zeros", zeros) else f"the encoder at {context.outputs[0]!r}"
    return _encoded(context, x, OneHot(categories, False, refused_by, bool(cats_strings)))
