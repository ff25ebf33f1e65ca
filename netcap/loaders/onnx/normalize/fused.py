"""Operators that stand for several, as their parts: those of onnxruntime's optimizer, and scikit-learn's classifier."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import helper

from netcap.errors import NetcapError, ShapeError
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.calls import OWN_DOMAIN, Call
from netcap.loaders.onnx.normalize.writer import Names, Unsupported, Writer
from netcap.loaders.onnx.operators.table import composite, define

# The parameters of each activation that can be fused, in the order in which FusedConv lists them.
_PARAMETERS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softplus", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
# The label and the transform of a LinearClassifier.
define(f"{OWN_DOMAIN}.ClassifierHead", Trait.HEAD)


def _parameters(activation: str) -> Sequence[str]:
    if activation and activation not in _PARAMETERS:
        raise Unsupported(f"with the activation {activation}")
    return _PARAMETERS.get(activation, ())


def _activated(write: Writer, x: str, activation: str, values: Sequence[float | None]) -> str:
    names = _parameters(activation)
    if len(values) < len(names) or not all(isinstance(value, float) for value in values):
        raise ShapeError(f"its activation {activation} lacks a parameter")
    if not activation:
        return x
    # Until opset 11, Clip took its bounds as attributes.
    opset = 10 if activation == "Clip" else 21
    return write.add(activation, x, opset=opset, **dict(zip(names, values, strict=False)))


@composite("com.microsoft.FusedConv")
def fused_conv(
    write: Writer,
    x: str,
    weight: str,
    bias: str = "",
    addend: str = "",
    /,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> str:
    y = write.add("Conv", x, weight, bias, **window)
    return _activated(write, write.add("Add", y, addend) if addend else y, activation, activation_params)


@composite("com.microsoft.FusedGemm")
def fused_gemm(
    write: Writer,
    a: str,
    b: str,
    c: str = "",
    /,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **product: Any,
) -> str:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    values = [given.get(name) for name in _parameters(activation)]
    return _activated(write, write.add("Gemm", a, b, c, **product), activation, values)


@composite("com.microsoft.FusedMatMul")
@composite("com.microsoft.TransposeMatMul")
def fused_matmul(
    write: Writer,
    a: str,
    b: str,
    /,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> str:
    def factor(x: str, batch_second: int, transposed: int) -> str:
        x = write.move_axis(x, 0, -2) if batch_second else x
        return write.move_axis(x, -1, -2) if transposed else x

    y = write.add("MatMul", factor(a, transBatchA, transA), factor(b, transBatchB, transB))
    return y if alpha == 1 else write.add("Mul", y, write.like(alpha, y))


@composite("com.microsoft.Gelu")
@composite("com.microsoft.BiasGelu")
def gelu(write: Writer, x: str, bias: str = "", /) -> str:
    return write.add("Gelu", write.add("Add", x, bias) if bias else x)


@composite("com.microsoft.FastGelu")
def fast_gelu(write: Writer, x: str, bias: str = "", /) -> str:
    return write.add("Gelu", write.add("Add", x, bias) if bias else x, approximate="tanh")


@composite("com.microsoft.QuickGelu")
def quick_gelu(write: Writer, x: str, /, *, alpha: float = 1.702) -> str:
    """With alpha = 1, this is how the optimizer writes SiLU."""
    return write.add("Mul", x, write.add("Sigmoid", x if alpha == 1 else write.add("Mul", x, write.like(alpha, x))))


@composite("com.microsoft.NhwcMaxPool")
def max_pool_with_channels_last(write: Writer, x: str, /, **window: Any) -> str:
    return write.move_axis(write.add("MaxPool", write.move_axis(x, -1, 1), **window), 1, -1)


def with_classifiers_split(calls: Sequence[Call], names: Names) -> list[Call]:
    split = []
    for call in calls:
        split += _parts(call, names) if call.name == "ai.onnx.ml.LinearClassifier" else [call]
    return split


def _parts(call: Call, names: Names) -> list[Call]:
    try:
        call.schema()
    except NetcapError as error:
        raise error.within(str(call)) from None
    settings = {"post_transform": "NONE", **call.values()}
    # Two classes may have a single score.
    rows = settings.get("intercepts") or settings.get("classlabels_ints") or settings.get("classlabels_strings") or ()
    attributes = {name: call.attributes[name] for name in ("coefficients", "intercepts") if name in call.attributes}
    attributes["targets"] = helper.make_attribute("targets", len(rows))
    scores = names.after("scores")
    return [
        Call("LinearRegressor", call.domain, call.opset, call.inputs, (scores,), attributes),
        Call("ClassifierHead", OWN_DOMAIN, 1, (scores,), call.outputs, {}, settings=settings),
    ]
