"""Small model folders and ONNX files, which tests change in one place or spell in another way."""

import json
import shutil
from pathlib import Path

import numpy as np
from onnx import ModelProto, helper, numpy_helper
from safetensors.numpy import save_file

from tests.support.nets import Net


def write_folder(folder, files):
    """Each file is given as tensors, as JSON or as text, by its name."""
    shutil.rmtree(folder, ignore_errors=True)
    for name, content in files.items():
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".safetensors":
            save_file({key: np.array(values, order="C") for key, values in content.items()}, path)
        elif isinstance(content, ModelProto):
            path.write_bytes(content.SerializeToString())
        else:
            path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return str(folder)


def random_tensors(random, blocks=3, width=24):
    def normal(*shape):
        return (0.05 * random.normal(size=shape)).astype(np.float32)

    tensors = {"words.weight": normal(300, width), "stem.weight": normal(width, 6, 3, 3)}
    for block in range(blocks):
        tensors |= {f"block.{block}.{part}.weight": normal(width, width) for part in ("query", "key")}
        tensors |= {f"block.{block}.norm.weight": 1 + normal(width), f"block.{block}.norm.bias": normal(width)}
    return tensors | {"head.weight": normal(1, width) / 100, "buckets": random.integers(0, 99, (4, 4))}


def random_folder(random):
    return {
        "model.safetensors": random_tensors(random, int(random.integers(2, 5))),
        "2_Dense/model.safetensors": {"linear.weight": random.normal(size=(8, 24)).astype(np.float32)},
        "config.json": {"act": "gelu", "heads": 4, "id2label": {"0": "no", "1": "yes"}, "sizes": list(range(200))},
        "1_Pooling/config.json": {"mode": "mean"},
        "vocab.txt": "".join(f"word{i}\n" for i in random.permutation(300)),
    }


def random_graph(random):
    """Blocks with a skip, a constant and an attribute each, between weights that an exporter has numbered."""
    net = Net()

    def weight(*shape):
        return net.constant(random.normal(size=shape).astype(np.float32), f"val_{len(net.initializers)}")

    x = net.input("n", 12)
    for _ in range(random.integers(2, 5)):
        y = net.LeakyRelu(net.Add(net.MatMul(x, weight(12, 12)), weight(12)), alpha=float(random.uniform(0.1, 0.3)))
        scale = net.Constant(value=numpy_helper.from_array(np.float32(random.uniform(2, 4))))
        x = net.Add(net.Div(net.MatMul(net.Tanh(y), weight(12, 12)), scale), net.MatMul(x, weight(12, 12)))
    order = net.Constant(value=numpy_helper.from_array(random.permutation(12)))
    net.Gather(x, order, axis=1)
    return net.model()


def respelled(model, random):
    """The same graph with other names, its nodes and weights in another order, and some nodes that do nothing."""
    result, graph = ModelProto(), model.graph
    result.CopyFrom(model)
    numbers = iter(random.permutation(len(graph.initializer)))
    names = {each.name: f"val_{next(numbers)}" for each in graph.initializer}
    names |= {name: f"/new/{name}" for node in graph.node[:-1] for name in node.output}
    waiting = []
    for node in graph.node:
        inputs, outputs = ([names.get(name, name) for name in each] for each in (node.input, node.output))
        if node.op_type == "MatMul":
            idle = ("Identity", {}) if random.integers(2) else ("Cast", {"to": 1})
            waiting.append(helper.make_node(idle[0], inputs[:1], [f"{outputs[0]}.in"], **idle[1]))
            inputs[0] = f"{outputs[0]}.in"
        waiting.append(helper.make_node(node.op_type, inputs, outputs))
        waiting[-1].attribute.extend(node.attribute)
    del result.graph.node[:], result.graph.initializer[:]
    for position in random.permutation(len(graph.initializer)):
        tensor = graph.initializer[position]
        result.graph.initializer.append(numpy_helper.from_array(numpy_helper.to_array(tensor), names[tensor.name]))
    while waiting:
        unwritten = {name for node in waiting for name in node.output}
        ready = [i for i, node in enumerate(waiting) if unwritten.isdisjoint(node.input)]
        result.graph.node.append(waiting.pop(random.choice(ready)))
    return result
