"""The operators that scikit-learn's pipelines are converted to, apart from encoders and scalers."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from netcap.errors import NetcapError, ShapeError
from netcap.graph.columns import Imputer
from netcap.graph.nodes import Node
from netcap.graph.primitives import Role
from netcap.loaders.onnx.operators.arguments import (
    one_of,
)
from netcap.loaders.onnx.operators.table import (
    OperatorContext,
    define,
    operator,
)
from netcap.loaders.traits import Trait
from netcap.weights.tensors import ArrayTensor, Tensor

# A ZipMap only puts labels on scores.
define("ai.onnx.ml.ZipMap", Trait.HEAD)
define("ai.onnx.ml.LabelEncoder", Trait.LOOKS_UP)
define("ai.onnx.ml.CategoryMapper", Trait.LOOKS_UP)
define("ai.onnx.ml.Normalizer", Trait.PRESENTS)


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
        raise NetcapError(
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
