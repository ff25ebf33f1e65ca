"""Entrywise operators without a lowering. They are folded, are parts of activations, or only give a shape."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from netcap.engine.special import normal_cdf
from netcap.errors import ShapeError
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.operators.table import FoldContext, define, entrywise_fold, folds
from netcap.weights.tensors import Array

_UNARY = Trait.KEEPS_SHAPE | Trait.IN_FORMULAS
_BINARY = Trait.BROADCASTS | Trait.IN_FORMULAS


def _power(a: Array, b: Array) -> Array:
    exact = a.dtype.kind in "iu" and b.dtype.kind in "iu" and (b >= 0).all()
    return np.asarray(a ** b.astype(a.dtype) if exact else np.float_power(a, b))


def require_no_zero(divisor: Array) -> None:
    if divisor.dtype.kind in "iu" and not divisor.all():
        raise ShapeError("it divides an integer by 0")


@folds("Mod", Trait.BROADCASTS)
def remainder(context: FoldContext, a: Array, b: Array, *, fmod: int = 0) -> Array:
    require_no_zero(b)
    return np.asarray(np.fmod(a, b) if fmod else np.mod(a, b))


define("Exp", _UNARY | Trait.MONOTONE, function=np.exp)
define("Expm1", _UNARY, function=np.expm1, fold=None)
define("Log", _UNARY | Trait.MONOTONE | Trait.ENDS_FORMULAS, function=np.log)
define("Log1p", _UNARY | Trait.MONOTONE | Trait.ENDS_FORMULAS, function=np.log1p, fold=None)
define("Sqrt", _UNARY | Trait.MONOTONE | Trait.ENDS_FORMULAS, function=np.sqrt)
define("Reciprocal", _UNARY | Trait.ENDS_FORMULAS, function=np.reciprocal)
define("Sign", _UNARY, function=np.sign)
_exact_erf = entrywise_fold(np.vectorize(math.erf, otypes=[np.float64]))
define("Erf", _UNARY, function=lambda x: 2 * normal_cdf(x * math.sqrt(2)) - 1, fold=_exact_erf)
define("Pow", _BINARY | Trait.ENDS_FORMULAS | Trait.JOINS, function=np.power, fold=entrywise_fold(_power))
define("Mean", Trait.BROADCASTS | Trait.JOINS, function=lambda *terms: reduce(np.add, terms) / len(terms))
define("Where", _BINARY | Trait.ENDS_FORMULAS, function=np.where, result_type=1)

define("Ceil", Trait.KEEPS_SHAPE, function=np.ceil)
define("Floor", Trait.KEEPS_SHAPE, function=np.floor)
define("Round", Trait.KEEPS_SHAPE, function=np.rint)
define("Cos", Trait.KEEPS_SHAPE, function=np.cos)
define("Sin", Trait.KEEPS_SHAPE, function=np.sin)
for _name in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan"):
    define(_name, Trait.KEEPS_SHAPE)

define("Greater", _BINARY, function=np.greater, result_type=bool)
define("GreaterOrEqual", _BINARY, function=np.greater_equal, result_type=bool)
define("Less", _BINARY, function=np.less, result_type=bool)
define("LessOrEqual", _BINARY, function=np.less_equal, result_type=bool)
define("And", _BINARY, function=np.logical_and, result_type=bool)
define("Or", _BINARY, function=np.logical_or, result_type=bool)
define("Not", _UNARY, function=np.logical_not, result_type=bool)
define("IsNaN", _UNARY, function=np.isnan, fold=None, result_type=bool)
define("IsInf", Trait.KEEPS_SHAPE, result_type=bool)
define("Xor", Trait.BROADCASTS, function=np.logical_xor, result_type=bool)

for _name in ("Bernoulli", "RandomNormalLike", "RandomUniformLike"):
    define(_name, Trait.RANDOM | Trait.KEEPS_SHAPE)
for _name in ("Multinomial", "RandomNormal", "RandomUniform"):
    define(_name, Trait.RANDOM)
