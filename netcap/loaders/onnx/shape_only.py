"""Operators that need no support where only the shape of their result is read."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from netcap.graph.builder import broadcast_shape
from netcap.loaders.onnx.calls import Call
from netcap.options import Shape

# Their result has the shape of their inputs, broadcast together.
COMPARISONS = frozenset(
    {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "And", "Or", "Xor", "Not", "IsNaN", "IsInf"}
)
BROADCASTING = COMPARISONS | {"Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "Mean", "Where"}
# Their result has the shape of their first input.
SHAPE_KEEPING = frozenset(
    """Abs Acos Acosh Asin Asinh Atan Atanh Bernoulli Cast CastLike Ceil Celu Clip Cos Cosh CumSum Elu Erf Exp Expm1
    Floor Gelu HardSigmoid HardSwish Hardmax InstanceNormalization LayerNormalization LeakyRelu Log Log1p LogSoftmax
    LpNormalization Mish Neg PRelu RandomNormalLike RandomUniformLike Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin
    Sinh Softmax Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu""".split()  # noqa: SIM905
)


def needs_only_shape(call: Call, valued: Collection[str]) -> bool:
    """`valued` holds the tensors whose values are needed."""
    is_entrywise = call.name in BROADCASTING or call.name in SHAPE_KEEPING
    return is_entrywise and call.outputs[0] not in valued and len(call.writes) == 1


def result_shape(call: Call, shapes: Sequence[Shape]) -> Shape:
    # Before opset 7, only the second operand was broadcast.
    return broadcast_shape(*shapes) if call.name in BROADCASTING and "axis" not in call.attributes else shapes[0]
