"""Lookups, whose one-hot encoding is an input layer, and the other operators of scikit-learn's pipelines."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import numpy as np

from netcap.errors import ShapeError
from netcap.graph.builder import broadcast_shape
from netcap.graph.columns import Imputer, OneHot
from netcap.graph.nodes import Node
from netcap.graph.primitives import Concat, Input, Reshape, Role, Take, Transpose
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.operators.arguments import axis_of, flag, number, one_of
from netcap.loaders.onnx.operators.table import OperatorContext, Value, define, one_factor, operator
from netcap.loaders.unreadable import Unreadable
from netcap.weights.tensors import ArrayTensor, RearrangedTensor, Tensor

# A ZipMap only puts labels on scores.
define("ai.onnx.ml.ZipMap", Trait.HEAD)
define("ai.onnx.ml.LabelEncoder", Trait.LOOKS_UP)
define("ai.onnx.ml.CategoryMapper", Trait.LOOKS_UP)
define("ai.onnx.ml.Normalizer", Trait.PRESENTS)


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
                raise Unreadable(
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


@operator("OneHot", Trait.ANY_TYPE, otherwise="with a computed depth or values", result_type=2, categories=(0,))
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


@operator(
    "Equal",
    Trait.BROADCASTS | Trait.ANY_TYPE,
    accepts=one_factor,
    otherwise="of two computed tensors",
    function=np.equal,
    result_type=bool,
    categories=(0, 1),
)
def compared_with_categories(context: OperatorContext, a: Value, b: Value) -> Node:
    """Indices that are compared with 0, 1, 2, … along an axis of their own are a one-hot encoding."""
    indices, categories = (a, b) if isinstance(a, Node) else (b, a)
    assert isinstance(indices, Node)
    assert isinstance(categories, Tensor)
    builder, shape, count = context.builder, broadcast_shape(a.shape, b.shape), categories.size
    builder.check_axes([count])
    has_own_axis = count > 1 and count in categories.shape and math.prod(shape) == indices.size * count
    if not (has_own_axis and categories.dtype.kind in "iu" and np.array_equal(categories.read(0, count), range(count))):
        raise Unreadable("it is no one-hot encoding, which compares integers with 0, 1, 2 and so on")
    axis = len(shape) - len(categories.shape) + categories.shape.index(count)
    indices = builder.reshape(indices, (*shape[:axis], *shape[axis + 1 :]))
    return builder.move_axis(_encoded(context, indices, OneHot(np.arange(count), False, None)), -1, axis)


@operator("ai.onnx.ml.OneHotEncoder", Trait.ANY_TYPE, result_type=np.float32, categories=(0,))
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
        raise Unreadable("a category is too large to tell from its neighbours", "Number the categories from 0.")
    categories = np.array(cats_int64s or [context.strings[each] for each in cats_strings], np.int64)
    refused_by = None if flag("zeros", zeros) else f"the encoder at {context.outputs[0]!r}"
    return _encoded(context, x, OneHot(categories, False, refused_by, bool(cats_strings)))


@operator("ai.onnx.ml.Imputer", Trait.ANY_TYPE)
def imputer(
    context: OperatorContext,
    x: Node,
    *,
    imputed_value_floats: Sequence[float] = (),
    replaced_value_float: float = 0.0,
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_int64: int = 0,
) -> Node:
    if imputed_value_int64s or not math.isnan(replaced_value_float):
        replaced = replaced_value_int64 if imputed_value_int64s else replaced_value_float
        raise Unreadable(
            f"it replaces the number {replaced:g}, so the network jumps there",
            "Mark missing values as NaN, or fill them in outside the model.",
        )
    if len(x.shape) not in (1, 2) or len(imputed_value_floats) not in (1, x.shape[-1]):
        raise ShapeError(f"its values do not fit the shape {list(x.shape)}")
    context.note("An imputer of NaN is read as the identity. On data, it fills in its values.")
    values = ArrayTensor("imputed_value_floats", np.array(imputed_value_floats)).finite()
    return context.builder.add(Imputer(values), Role.VIEW, [x], x.shape)


@operator("ai.onnx.ml.ArrayFeatureExtractor", Trait.ANY_TYPE | Trait.SELECTS | Trait.LOOKS_UP)
def columns(context: OperatorContext, x: Node, indices: Tensor) -> Node:
    positions = indices.whole().reshape(-1)
    if not x.shape or positions.dtype.kind != "i" or not ((positions >= 0) & (positions < x.shape[-1])).all():
        raise ShapeError(f"the indices {indices.name!r} do not fit the shape {list(x.shape)}")
    x = _as_rows(context, x)
    return context.builder.take(x, len(x.shape) - 1, positions.astype(np.int64))


@operator("ai.onnx.ml.LinearRegressor", Trait.ANY_TYPE | Trait.WEIGHTED, result_type=np.float32)
def linear_regressor(
    context: OperatorContext,
    x: Node,
    *,
    coefficients: Sequence[float] = (),
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Node:
    one_of("post_transform", post_transform, ("NONE",))
    x = _as_rows(context, x)
    if (
        len(x.shape) != 2
        or targets < 1
        or len(coefficients) != targets * x.shape[1]
        or len(intercepts) not in (0, targets)
    ):
        raise ShapeError(f"its coefficients and intercepts do not fit the shape {list(x.shape)}")
    weight = ArrayTensor("coefficients", np.array(coefficients, np.float32).reshape(targets, -1))
    bias = ArrayTensor("intercepts", np.array(intercepts, np.float32)) if intercepts else None
    return context.builder.biased(context.builder.dense(x, weight), bias)


def _as_rows(context: OperatorContext, x: Node) -> Node:
    return context.builder.reshape(x, (1, x.size)) if len(x.shape) == 1 else x
