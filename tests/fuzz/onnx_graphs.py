"""Mutates the attributes, shapes, wiring and bytes of random DAGs."""

import json
import random
from functools import lru_cache

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

import netcap
from netcap.loaders.onnx.operators.table import OPERATORS
from tests.support.nets import OnnxruntimeRefuses, agree, both_outputs, graph_of
from tests.support.random_dags import RandomDag

INTEGERS = [*[0, 1, 1, 2, 2, 3, -1] * 3, -2, 4, 5, 7, 100, 2**31, 2**62, -(2**63)]
FLOATS = [0.0, 0.3, 0.5, 0.6, 1.0, 1.5, 2.0, 3.0, -1.0, 1e-30, 1e30, float("inf"), -float("inf"), float("nan")]
WORDS = {
    "auto_pad": ["SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET"],
    "mode": ["constant", "reflect", "edge", "wrap", "nearest", "linear", "cubic", "CRD"],
    "nearest_mode": ["floor", "ceil", "round_prefer_ceil"],
    "coordinate_transformation_mode": ["pytorch_half_pixel", "half_pixel_symmetric", "tf_half_pixel_for_nn"],
    "keep_aspect_ratio_policy": ["not_larger", "not_smaller"],
}
FOLDABLE = [name for name, record in OPERATORS.items() if record.folds]
NAMES = sorted(name for name, record in OPERATORS.items() if record.lower or record.folds)
LARGEST_COMPARED = 10**6


def set_attribute(rng, model):
    node = rng.choice(model.graph.node)
    known = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else {}
    if not known:
        return
    name = rng.choice(sorted(known))
    lengths = [len(each.ints) for each in node.attribute if each.name == name or each.name == "strides"]
    value = {
        AttributeProto.INTS: [rng.choice(INTEGERS) for _ in range(max(1, rng.choice([*lengths * 3, 1, 2, 4])))],
        AttributeProto.FLOAT: rng.choice(FLOATS),
        AttributeProto.STRING: rng.choice([*WORDS.get(name, []), "?"]),
    }.get(int(known[name].type), rng.choice(INTEGERS))
    dropped = (name, "pads") if name in ("auto_pad", "output_shape") else (name,)
    kept = [each for each in node.attribute if each.name not in dropped]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])


def change_attribute(rng, model):
    for node in rng.sample(list(model.graph.node), len(model.graph.node)):
        if node.attribute:
            i = rng.randrange(len(node.attribute))
            if node.attribute[i].ints and rng.random() < 0.7:
                node.attribute[i].ints[rng.randrange(len(node.attribute[i].ints))] = rng.choice(INTEGERS)
            else:
                del node.attribute[i]
            return


def change_tensor(rng, model):
    if not model.graph.initializer:
        return
    tensor = rng.choice(model.graph.initializer)
    values = numpy_helper.to_array(tensor).copy()
    if values.size and values.dtype in (np.float32, np.int64) and rng.random() < 0.7:
        values.flat[rng.randrange(values.size)] = rng.choice(INTEGERS if values.dtype == np.int64 else FLOATS)
    elif rng.random() < 0.7:
        values = np.ones([rng.randrange(4) for _ in range(rng.randrange(5))], values.dtype)
    else:
        values = np.ones(values.shape, rng.choice([np.int64, np.float64, np.bool_, np.uint8, np.complex64]))
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def change_input(rng, model):
    tensor = rng.choice(model.graph.input).type.tensor_type
    axes, choice = tensor.shape.dim, rng.random()
    if choice < 0.7 and axes:
        rng.choice(axes).dim_value = rng.choice(INTEGERS)
    elif choice < 0.8:
        del axes[-1:]
    elif choice < 0.9:
        axes.add().dim_value = 2
    else:
        tensor.elem_type = rng.randrange(30)


def rewire(rng, model):
    graph, node, choice = model.graph, rng.choice(model.graph.node), rng.random()
    names = [*(n.output[0] for n in graph.node), *(t.name for t in graph.initializer), "x", "", "nowhere"]
    if choice < 0.6 and node.input:
        node.input[rng.randrange(len(node.input))] = rng.choice(names)
    elif choice < 0.7:
        node.input.append(rng.choice(names))
    elif choice < 0.8:
        del node.input[-1:]
    elif choice < 0.9:
        node.output.insert(rng.randrange(2), rng.choice([*names, "extra"]))
    else:
        rng.choice(graph.output).name = rng.choice(names)


def change_operator(rng, model):
    node = rng.choice(model.graph.node)
    node.op_type = rng.choice(NAMES)
    del node.attribute[:]


def compute_constant(rng, model):
    node, stored = rng.choice(model.graph.node), [tensor.name for tensor in model.graph.initializer]
    for i, name in enumerate(node.input):
        if name in stored:
            node.input[i] = f"folded{len(model.graph.node)}"
            inputs = [name, *rng.choices(stored, k=rng.randrange(3))]
            model.graph.node.append(helper.make_node(rng.choice(sorted(FOLDABLE)), inputs, [node.input[i]]))
            return


def change_opset(rng, model):
    model.opset_import[0].version = rng.randrange(5, 24)


MUTATIONS = [*[set_attribute] * 5, *[change_attribute, change_tensor, change_input, rewire] * 2]
MUTATIONS += [change_operator, compute_constant, change_opset]


@lru_cache(maxsize=4)
def original(number):
    return RandomDag(number, [1, 1, 2, "n"][number % 4], steps=4).model.SerializeToString()


def mutated(seed):
    rng = random.Random(seed)
    model = onnx.ModelProto.FromString(original(seed // 20))
    for _ in range(rng.choice([1, 1, 2, 3])):
        rng.choice(MUTATIONS)(rng, model)
    content = bytearray(model.SerializeToString())
    if rng.random() < 0.1:
        content[rng.randrange(len(content))] = rng.randrange(256)
    return content


def onnx_case(seed, folder):
    return compared(mutated(seed), seed, folder)


def compared(content, seed, folder):
    path = folder / "model.onnx"
    path.write_bytes(content)
    json.dumps(netcap.analyze(path, [1, 2, "inf"][seed % 3]).to_dict(), allow_nan=False)
    model, graph = onnx.load(path), graph_of(path)
    examples = max(size if isinstance(size, int) else 1 for port in graph.input_ports for size in (*port.declared, 1))
    if examples * max(node.size for node in graph.nodes) > LARGEST_COMPARED:
        return "accepted, too large to compare"
    # Scores that a head was cut from must be outputs for onnxruntime too.
    declared = {value.name for value in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=p.name) for p in graph.output_ports if p.name not in declared)
    try:
        pairs = list(both_outputs(model, graph))
    except OnnxruntimeRefuses:
        return "accepted, onnxruntime refuses"
    for values, expected in pairs:
        if not (np.abs(values) < 1e20).all() or not (np.abs(expected.astype(float)) < 1e20).all():
            return "accepted, beyond float32"
        assert agree(values, expected, 1e-3), f"netcap and onnxruntime differ on {onnx.printer.to_text(model.graph)}"
    return "accepted, agrees"
