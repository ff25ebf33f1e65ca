"""Inputs and attributes for each folded operator. An argument is given by name, and becomes what the opset wants."""

from itertools import product

import numpy as np
import onnx
from onnx import TensorProto, defs, helper, numpy_helper

from tests.support.nets import ints

TYPES = [np.float32, np.float16, np.float64, np.int64, np.int32, np.uint8, np.bool_]
_SAME_PARAMETER = {"value": "constant_value"}
_LARGEST = 2**63 - 1


def single_node(operator, opset, inputs, attributes, outputs):
    names = ["" if values is None else f"in{i}" for i, values in enumerate(inputs)]
    stored = [numpy_helper.from_array(values, name) for name, values in zip(names, inputs, strict=True) if name]
    node = helper.make_node(operator, names, [f"out{i}" for i in range(outputs)], **attributes)
    graph = helper.make_graph([node], "test", [], [onnx.ValueInfoProto(name=name) for name in node.output], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def _each(**choices):
    """Every combination. None leaves an argument out."""
    combinations = (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
    return [{name: value for name, value in each.items() if value is not None} for each in combinations]


def _arguments(operator, dtype):
    """Pairs of the first inputs and the other arguments."""
    random = np.random.default_rng(0)

    def some(*shape, low=-4):
        values = random.uniform(max(low, 0) if dtype == np.uint8 else low, 5, shape)
        return np.asarray(values > 0 if dtype == np.bool_ else values).astype(dtype)

    def number(value):
        return np.array(value).astype(dtype)

    x, matrix, halves = some(2, 3, 4), some(3, 4), number([-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5])
    divisor = np.where(matrix == 0, number(1), matrix)
    axes = [None, 0, 1, -1, -2]
    if operator.startswith("Reduce"):
        choices = _each(axes=[None, [1], [-1, 0]], keepdims=[None, 0], noop_with_empty_axes=[None, 1])
        return [([some(2, 3, 2, low=0 if dtype == np.uint8 else -4)], each) for each in choices]
    match operator:
        case "Add" | "Sub" | "Mul" | "And" | "Or" | "Xor" | "Equal":
            return [([x, x[::-1]], {}), ([x, matrix], {}), ([some(), some()], {})]
        case "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual":
            return [([x, x[0]], {})]
        case "Div":
            return [([x, divisor], {})]
        case "Mod":
            return [([x, divisor], each) for each in _each(fmod=[None, 1])]
        case "Pow":
            return [([some(3, 4, low=1), each], {}) for each in (number(2), matrix, ints(0, 1, 2, 3))]
        case "Sum" | "Mean" | "Max" | "Min":
            return [([x], {}), ([x, x[::-1], some(2, 3, 4)], {})]
        case "Where":
            return [([random.random((3, 1)) < 0.5, x, some(4)], {})]
        case "Einsum":
            equations = ["bij,ij->bj", "...j, ij", "bij,kj->ikb", "bij,ij->"]
            return [([x, matrix], each) for each in _each(equation=equations)] + [([some(3, 3)], {"equation": "ii->i"})]
        case "BatchNormalization":
            given = [x, some(3), some(3), some(3), some(3, low=1)]
            return [
                (given, {}),
                (given, {"epsilon": 0.5}),
                (given, {"training_mode": 1, "momentum": 0.7, "outputs": 3}),
            ]
        case "InstanceNormalization":
            return [([x, some(3), some(3)], each) for each in _each(epsilon=[None, 0.5])]
        case "LayerNormalization":
            return [([x, some(4)], {"epsilon": 0.5}), ([x, matrix, matrix], {"axis": 1, "outputs": 3})]
        case "LeakyRelu":
            return [([x], each) for each in _each(alpha=[None, -0.3])]
        case "Clip":
            return [([x], each) for each in _each(min=[None, number(1), number(3)], max=[None, number(2)])]
        case "Dropout":
            return [([x], each) for each in _each(ratio=[None, np.float32(0.3)], training_mode=[None, np.array(False)])]
        case "Cast":
            codes = [helper.np_dtype_to_tensor_dtype(np.dtype(each)) for each in TYPES]
            return [([some(9, low=0) if code == TensorProto.UINT8 else halves], {"to": code}) for code in codes]
        case "CastLike":
            return [([some(9, low=0), np.zeros(2, each)], {}) for each in TYPES]
        case "ArgMax" | "ArgMin":
            ties = number(random.integers(0, 2, (2, 3, 4)))
            return [([ties], each) for each in _each(axis=axes, keepdims=[None, 0], select_last_index=[None, 1])]
        case "CumSum":
            return [([x, np.array(axis)], each) for axis in (0, -1) for each in _each(exclusive=[0, 1], reverse=[0, 1])]
        case "LpNormalization":
            return [([x * number([[1], [0], [1]])], each) for each in _each(axis=axes, p=[None, 1])]
        case "Softmax" | "Flatten":
            return [([values], each) for values in (x, matrix) for each in _each(axis=axes)]
        case "MatMul":
            return [([a, b], {}) for a in (x, matrix, some(4)) for b in (some(4), some(4, 2), some(2, 4, 5))]
        case "Gemm":
            choices = _each(transA=[0, 1], transB=[0, 1], alpha=[2.0], beta=[None, 0.0, -3.0])
            return [([some(3, 3), some(3, 3), c], each) for each in choices for c in (None, some(3, 3), some(3, 1))]
        case "Reshape":
            shapes = [ints(0, -1), ints(4, 3, 2), ints(-1)]
            return [([x, shape], {}) for shape in shapes] + [([some(0, 3), ints(3, 0)], {"allowzero": 1})]
        case "Squeeze":
            return [([some(1, 3, 1, 2, 1)], each) for each in _each(axes=[None, [0], [-1, 0], [4, 2], [-3, -1]])]
        case "Unsqueeze":
            return [([matrix], each) for each in _each(axes=[[0], [-1], [-2, -1], [-1, -2], [3, 0], [1, -1, 0]])]
        case "Transpose":
            return [([matrix], {}), ([matrix], {"perm": [0, 1]}), ([x], {}), ([x], {"perm": [1, 2, 0]})]
        case "Concat":
            return [([x, x[::-1], x], {"axis": axis}) for axis in (0, 1, -1)] + [([some(0), some(2)], {"axis": 0})]
        case "Tile":
            return [([x, ints(2, 1, 3)], {})]
        case "Expand":
            return [([some(3, 1), shape], {}) for shape in (ints(2, 1, 4), ints(1), ints(3, 2))]
        case "Split":
            choices = _each(axis=[None, -1, 1], split=[None, [1, 3]], num_outputs=[None, 2], outputs=[2])
            return [([some(4, 5, 4)], each) for each in choices]
        case "Slice":
            ends = [[3], [-1], [_LARGEST], [-_LARGEST]]
            choices = _each(starts=[[1], [-2], [-9], [9]], ends=ends, axes=[None, [-1]], steps=[None, [-2]])
            kept = [each for each in choices if "steps" not in each or each["ends"] != [_LARGEST]]
            return [([matrix], each) for each in kept if dtype in (np.float32, np.int64)]
        case "Pad":
            modes = [None, "reflect", "edge", "wrap"]
            choices = _each(
                pads=[[1, 0, 0, 2], [-1, 2, 1, -1]], mode=modes, value=[None, number(3)], axes=[None, [-1, 0]]
            )
            return [([matrix], each) for each in choices]
        case "Trilu":
            return [([x, k], {"upper": upper}) for k in (None, np.array(-1), np.array(2)) for upper in (0, 1)]
        case "EyeLike":
            return [([matrix], each) for each in _each(k=[None, -1, 2], dtype=[None, TensorProto.INT64])]
        case "Range":
            return [(list(map(number, each)), {}) for each in ((1, 8, 2), (5, -2.5, -1.5), (3, 1, 1), (0, 3.3, 1.1))]
        case "Gather":
            return [
                ([x, indices], each) for indices in (np.array(-1), ints(1, 0, 1)[None]) for each in _each(axis=axes)
            ]
        case "GatherElements":
            return [([x, random.integers(-2, 2, (2, 2, 3))], each) for each in _each(axis=axes)]
        case "GatherND":
            shapes = [(2, 1), (2, 2), (2, 3, 2)]
            return [
                ([x, random.integers(-2, 2, each)], other) for each in shapes for other in _each(batch_dims=[None, 1])
            ]
        case "ScatterElements" | "ScatterND":
            choices = _each(reduction=[None, "add", "mul", "max", "min"])
            if operator == "ScatterND":
                return [([x, ints(0, -1, 1, 1).reshape(2, 2), some(2, 4)], each) for each in choices]
            indices = ints(0, -1, 1, 0).reshape(2, 2)
            return [([matrix, indices, some(2, 2)], each | {"axis": axis}) for each in choices for axis in (0, -1)]
        case "Shape":
            return [([x], each) for each in _each(start=[None, 1, -1, -9], end=[None, -1, 9])]
        case "Constant":
            plain = [{"value_float": 0.1}, {"value_floats": [0.5, 2.0]}, {"value_int": 3}, {"value_ints": [1, -2]}]
            return [([], each) for each in ({"value": numpy_helper.from_array(x)}, *plain)]
        case "ConstantOfShape":
            values = _each(value=[None, numpy_helper.from_array(some(1))])
            return [([shape], each) for shape in (ints(2, 3), ints()) for each in values]
        case "QuantizeLinear" | "DequantizeLinear":
            return _quantizations(operator, random, dtype)
    return [([x], {}), ([halves], {})]


def _quantizations(operator, random, dtype):
    layouts = [((), {}), ((3,), {"axis": 1}), ((5,), {"axis": -1}), ((2,), {"axis": 0})]
    layouts += [((2, 2, 5), {"axis": 1, "block_size": 2}), ((2, 3, 3), {"axis": 2, "block_size": 2})]
    for (shape, attributes), stored in product(layouts, (np.uint8, np.int8, np.int16, np.uint16)):
        scale, zero_point = random.uniform(0.02, 0.1, shape).astype(dtype), random.integers(0, 99, shape).astype(stored)
        x = (9 * random.normal(size=(2, 3, 5))).astype(dtype)
        x = x if operator == "QuantizeLinear" else random.integers(0, 127, x.shape).astype(stored)
        if dtype in (np.float32, np.float16):
            yield [x, np.asarray(scale), np.asarray(zero_point)], attributes
            yield [x, np.asarray(scale)], attributes


def cases(operator, opset, dtype):
    """Triples of inputs, attributes and the number of outputs, for those arguments that the opset has."""
    schema = defs.get_schema(operator, opset)
    formal = [each.name for each in schema.inputs]
    for first, named in _arguments(operator, dtype):
        # onnxruntime runs these, but they are not valid.
        if operator == "Flatten" and opset < 11 and named.get("axis", 0) < 0:
            continue
        inputs, attributes, outputs = dict(enumerate(first)), {}, named.get("outputs", 1)
        for name, value in named.items():
            if name in schema.attributes:
                attributes[name] = float(value) if isinstance(value, np.ndarray | np.floating) else value
            elif (own := _SAME_PARAMETER.get(name, name)) in formal:
                inputs[formal.index(own)] = np.asarray(value)
            elif name != "outputs":
                break
        else:
            given = [inputs.get(i) for i in range(max((i + 1 for i in inputs if inputs[i] is not None), default=0))]
            if _has_its_types(schema, given):
                yield given, attributes, outputs


def _has_its_types(schema, inputs):
    for position, values in enumerate(inputs):
        allowed = schema.inputs[min(position, len(schema.inputs) - 1)].types
        code = None if values is None else helper.np_dtype_to_tensor_dtype(values.dtype)
        if code and f"tensor({TensorProto.DataType.Name(code).lower()})" not in allowed:
            return False
    return len(inputs) >= schema.min_input
