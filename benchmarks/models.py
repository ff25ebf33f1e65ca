"""Writes the models that the benchmark times into a folder, unless they are there already."""

import json
import shutil
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from huggingface_hub import snapshot_download
from onnx import helper, numpy_helper
from quantized import int8_onnx
from safetensors.numpy import load_file, save_file

RANDOM = np.random.default_rng(0)


def weights(*shape):
    return (RANDOM.random(shape, np.float32) - 0.5) * np.float32(4 / shape[-1])


def dense_chain(path, width, layers=16, dtype=np.float32):
    """Written tensor by tensor, because the whole may not fit in memory."""
    shapes = {f"{2 * i}.{leaf}": [width] * n for i in range(layers) for leaf, n in (("weight", 2), ("bias", 1))}
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + np.dtype(dtype).itemsize * width ** len(shape)
        header[name] = {"dtype": "F32" if dtype is np.float32 else "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for shape in shapes.values():
            file.write(weights(*shape).astype(dtype).tobytes())


class OnnxGraph:
    def __init__(self):
        self.nodes, self.tensors = [], []

    def add(self, operator, *inputs, **attributes):
        names = [each if isinstance(each, str) else self.store(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def store(self, values):
        self.tensors.append(numpy_helper.from_array(values, f"w{len(self.tensors)}"))
        return self.tensors[-1].name

    def save(self, path, shape, output, input_type=onnx.TensorProto.FLOAT):
        inputs = [helper.make_tensor_value_info("x", input_type, shape)]
        graph = helper.make_graph(self.nodes, "g", inputs, [onnx.ValueInfoProto(name=output)], self.tensors)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        onnx.save(model, path, "protobuf")


def deep_chain(path, layers, width=16):
    graph, x = OnnxGraph(), "x"
    for _ in range(layers):
        x = graph.add("Relu", graph.add("Gemm", x, weights(width, width), weights(width), transB=1))
    graph.save(path, [1, width], x)


def mlp(path):
    graph, x = OnnxGraph(), "x"
    for outputs, inputs in ((256, 784), (256, 256)):
        x = graph.add("Relu", graph.add("Gemm", x, kernel(outputs, inputs), weights(outputs), transB=1))
    graph.save(path, [1, 784], graph.add("Gemm", x, kernel(10, 256), weights(10), transB=1))


def many_classes(path):
    graph = OnnxGraph()
    hidden = graph.add("Relu", graph.add("Gemm", "x", kernel(16, 8), transB=1))
    graph.save(path, ["n", 8], graph.add("Gemm", hidden, kernel(10_000, 16), transB=1))


def lookup(path, vocabulary):
    graph = OnnxGraph()
    embedded = graph.add("Relu", graph.add("Flatten", graph.add("Gather", kernel(vocabulary, 16), "x")))
    graph.save(path, ["n", 20], graph.add("Gemm", embedded, kernel(10, 320), transB=1), onnx.TensorProto.INT64)


def tokens(path):
    with path.open("wb") as file:
        np.savez(file, x=RANDOM.integers(1000, size=(20_000, 20)), y=RANDOM.integers(10, size=20_000))


def checkpoint(path, name):
    shutil.copytree(snapshot_download(name, allow_patterns=["config.json", "*.safetensors"]), path)


def negated_resnet(path):
    """ResNet-50 with its last layer negated."""
    shutil.copytree(path.parent / "resnet50", path, dirs_exist_ok=True)
    state = load_file(path / "model.safetensors")
    save_file(state | {name: -state[name] for name in ("fc.weight", "fc.bias")}, path / "model.safetensors")


def resnet_onnx(path):
    state, graph = load_file(path.parent / "resnet50" / "model.safetensors"), OnnxGraph()

    def conv_norm(x, conv, norm, stride=1):
        weight = state[f"{conv}.weight"]
        x = graph.add("Conv", x, weight, strides=[stride] * 2, pads=[weight.shape[-1] // 2] * 4)
        leaves = ("weight", "bias", "running_mean", "running_var")
        return graph.add("BatchNormalization", x, *(state[f"{norm}.{leaf}"] for leaf in leaves))

    x = graph.add("Relu", conv_norm("x", "conv1", "bn1", 2))
    x = graph.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate((3, 4, 6, 3), start=1):
        for index in range(depth):
            block, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
            y = graph.add("Relu", conv_norm(x, f"{block}.conv1", f"{block}.bn1"))
            y = graph.add("Relu", conv_norm(y, f"{block}.conv2", f"{block}.bn2", stride))
            y = conv_norm(y, f"{block}.conv3", f"{block}.bn3")
            skip = x if index else conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x = graph.add("Relu", graph.add("Add", y, skip))
    x = graph.add("Flatten", graph.add("GlobalAveragePool", x))
    graph.save(path, [1, 3, 224, 224], graph.add("Gemm", x, state["fc.weight"], state["fc.bias"], transB=1))


def kernel(*shape):
    return RANDOM.standard_normal(shape, np.float32) * np.float32(np.sqrt(2 / np.prod(shape[1:])))


def small_cnn(path):
    """The shape of CNTK's classifier for MNIST."""
    graph, x = OnnxGraph(), "x"
    for inputs, outputs, pool in ((1, 8, 2), (8, 16, 3)):
        x = graph.add("Add", graph.add("Conv", x, kernel(outputs, inputs, 5, 5), pads=[2] * 4), weights(outputs, 1, 1))
        x = graph.add("MaxPool", graph.add("Relu", x), kernel_shape=[pool] * 2, strides=[pool] * 2)
    x = graph.add("MatMul", graph.add("Reshape", x, np.array([1, 256])), weights(256, 10))
    graph.save(path, [1, 1, 28, 28], graph.add("Add", x, weights(1, 10)))


def resnet20(path):
    graph = OnnxGraph()

    def conv_norm(x, inputs, outputs, size=3):
        strides = [2 if outputs == 2 * inputs else 1] * 2
        x = graph.add("Conv", x, kernel(outputs, inputs, size, size), strides=strides, pads=[size // 2] * 4)
        ones = np.ones(outputs, np.float32)
        return graph.add("BatchNormalization", x, 0.7 * ones, weights(outputs), weights(outputs), ones)

    x, inputs = graph.add("Relu", conv_norm("x", 3, 16)), 16
    for outputs in (16, 16, 16, 32, 32, 32, 64, 64, 64):
        y = conv_norm(graph.add("Relu", conv_norm(x, inputs, outputs)), outputs, outputs)
        skip = x if inputs == outputs else conv_norm(x, inputs, outputs, size=1)
        x, inputs = graph.add("Relu", graph.add("Add", y, skip)), outputs
    x = graph.add("Flatten", graph.add("GlobalAveragePool", x))
    graph.save(path, [1, 3, 32, 32], graph.add("Gemm", x, weights(10, 64), weights(10), transB=1))


def images(path, *shape):
    with path.open("wb") as file:
        np.savez(file, x=RANDOM.random(shape, np.float32), y=RANDOM.integers(10, size=shape[0]))


def many_tensors(path, count, step=None):
    """Small matrices, without every `step`-th."""
    kept = (i for i in range(count) if not step or i % step)
    save_file({f"layer.{i // 10}.part{i % 10}.weight": RANDOM.random((8, 8), np.float32) for i in kept}, path)


def write_missing(folder, writers):
    """Calls the writer of each name that the folder lacks. A file gets its name only once it is whole."""
    folder.mkdir(exist_ok=True)
    for name, write in writers.items():
        if not (folder / name).exists():
            write(folder / f"{name}.draft")
            (folder / f"{name}.draft").rename(folder / name)


MODELS = {
    "resnet18": lambda path: checkpoint(path, "timm/resnet18.a1_in1k"),
    "resnet50": lambda path: checkpoint(path, "timm/resnet50.a1_in1k"),
    "resnet50_negated": negated_resnet,
    "resnet50.onnx": resnet_onnx,
    "resnet50.int8.onnx": lambda path: int8_onnx(path.parent / "resnet50.onnx", path),
    "dense.safetensors": lambda path: dense_chain(path, 8192),
    "dense_tenth.safetensors": lambda path: dense_chain(path, 2590),
    "bfloat16.safetensors": lambda path: dense_chain(path, 4096, 64, ml_dtypes.bfloat16),
    "deep_5000.onnx": lambda path: deep_chain(path, 5000),
    "10000.safetensors": lambda path: many_tensors(path, 10_000),
    "7500.safetensors": lambda path: many_tensors(path, 10_000, step=4),
    "100000.safetensors": lambda path: many_tensors(path, 100_000),
    "mlp.onnx": mlp,
    "deep_2000.onnx": lambda path: deep_chain(path, 2000),
    "small_cnn.onnx": small_cnn,
    "small_cnn_60000.npz": lambda path: images(path, 60_000, 1, 28, 28),
    "resnet20.onnx": resnet20,
    "resnet20_5000.npz": lambda path: images(path, 5000, 3, 32, 32),
    "classes.onnx": many_classes,
    "classes.npz": lambda path: images(path, 20_000, 8),
    "lookup_1000.onnx": lambda path: lookup(path, 1000),
    "lookup_100000.onnx": lambda path: lookup(path, 100_000),
    "tokens.npz": tokens,
    "deep_500.onnx": lambda path: deep_chain(path, 500),
}

if __name__ == "__main__":
    write_missing(Path(sys.argv[1]), MODELS)
