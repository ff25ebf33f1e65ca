"""Writes the models and data of examples.py into a folder, unless they are there already."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from models import RANDOM, OnnxGraph, checkpoint, images, weights, write_missing
from quantized import quantize_static
from safetensors.numpy import load_file

from netcap.data.probes import probes_for
from netcap.data.sample import InputForm
from netcap.options import Options


def resnet18(path):
    """With batch norm folded, as PyTorch exports it."""
    with tempfile.TemporaryDirectory() as folder:
        checkpoint(Path(folder) / "resnet18", "timm/resnet18.a1_in1k")
        state, graph = load_file(Path(folder) / "resnet18" / "model.safetensors"), OnnxGraph()

    def conv(x, name, norm, stride=1):
        gain = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + np.float32(1e-5))
        weight = state[f"{name}.weight"] * gain[:, None, None, None]
        bias = state[f"{norm}.bias"] - gain * state[f"{norm}.running_mean"]
        return graph.add("Conv", x, weight, bias, strides=[stride] * 2, pads=[weight.shape[-1] // 2] * 4)

    x = graph.add("Relu", conv("x", "conv1", "bn1", 2))
    x = graph.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in state else 1
        y = conv(graph.add("Relu", conv(x, f"{block}.conv1", f"{block}.bn1", stride)), f"{block}.conv2", f"{block}.bn2")
        skip = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x
        x = graph.add("Relu", graph.add("Add", y, skip))
    x = graph.add("Flatten", graph.add("GlobalAveragePool", x))
    graph.save(path, ["n", 3, 224, 224], graph.add("Gemm", x, state["fc.weight"], state["fc.bias"], transB=1))


class Pictures:
    """Calibration data: the probes, in the range of normalized photographs."""

    def __init__(self):
        pictures = probes_for([InputForm("x", [(1, 3, 224, 224)])], Options(box="-2:2.5")).given["x"]
        self.feeds = ({"x": np.float32(picture)} for picture in pictures)

    def get_next(self):
        return next(self.feeds, None)


def int8(path):
    quantize_static(path.parent / "resnet18.onnx", path, Pictures(), per_channel=True)


def external(path):
    graph, x = OnnxGraph(), "x"
    for _ in range(16):
        x = graph.add("MatMul", graph.add("Relu", x), 64 * weights(4096, 4096))
    graph.save(path, ["n", 4096], x)
    (path.parent / "external.bin").unlink(missing_ok=True)
    onnx.save(onnx.load(path, "protobuf"), path, "protobuf", save_as_external_data=True, location="external.bin")


def wide(path):
    graph = OnnxGraph()
    graph.save(path, ["n", 2**14], graph.add("MatMul", "x", weights(2**14, 10)))


def wide_examples(path):
    path.mkdir(exist_ok=True)
    np.save(path / "y.npy", RANDOM.integers(10, size=2**16))
    x = np.lib.format.open_memmap(path / "x.npy", "w+", np.float32, (2**16, 2**14))
    for block in np.split(x, 256):
        RANDOM.random(dtype=np.float32, out=block)


INPUTS = {
    "resnet18.onnx": resnet18,
    "resnet18.int8.onnx": int8,
    "external.onnx": external,
    "external.npz": lambda path: images(path, 16, 4096),
    "wide.onnx": wide,
    "wide": wide_examples,
}

if __name__ == "__main__":
    write_missing(Path(sys.argv[1]), INPUTS)
