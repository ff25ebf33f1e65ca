"""Models as onnxruntime's quantizer and optimizer write them, and a comparison of runs that allows for rounding."""

import logging

import numpy as np
import onnx
import onnxruntime
from onnx import helper
from onnxruntime import quantization

from netcap.commands.tensors import tensors
from netcap.graph.walk import run
from tests.support.nets import Net, graph_of, session

MICROSOFT = "com.microsoft"


class DeployedNet(Net):
    """Also writes onnxruntime's own operators, and quantizes by hand."""

    def microsoft(self, operator, *inputs, **attributes):
        return self.add(operator, *inputs, domain=MICROSOFT, **attributes)

    def grid(self, scale, zero_point, dtype=np.uint8):
        return self.constant(np.array(scale, np.float32)), self.constant(np.array(zero_point).astype(dtype))

    def rounded(self, x, *grid, **attributes):
        names = self.grid(*grid)
        return self.DequantizeLinear(self.QuantizeLinear(x, *names, **attributes), *names, **attributes)

    def integers(self, *shape, dtype=np.uint8):
        """Within 7 bits, because onnxruntime's products of uint8 and int8 may overflow otherwise."""
        low = -64 if np.dtype(dtype).kind == "i" else 0
        return self.random.integers(low, low + 128, shape).astype(dtype)

    def model(self, *outputs):
        model = super().model(*outputs)
        model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
        model.ir_version = 10
        return model


def examples(model, count, low=-1.0, high=1.0, seed=1):
    shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim[1:]]
    return np.random.default_rng(seed).uniform(low, high, (count, *shape)).astype(np.float32)


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, name, x):
        self.batches = iter([{name: x}])

    def get_next(self):
        return next(self.batches, None)


def quantized(model, folder, x=None, **options):
    """Statically if there are examples to calibrate on, and dynamically if not."""
    source, target = folder / "float.onnx", folder / "quantized.onnx"
    onnx.save(onnx.shape_inference.infer_shapes(model), source)
    logging.disable(logging.WARNING)
    try:
        if x is None:
            quantization.quantize_dynamic(source, target, **options)
        else:
            quantization.quantize_static(source, target, _Calibration(model.graph.input[0].name, x), **options)
    finally:
        logging.disable(logging.NOTSET)
    return onnx.load(target)


def optimized(model, folder, level="ORT_ENABLE_EXTENDED", name="optimized.onnx"):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(folder / name)
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return folder / name


def listing_of(path, **options):
    return tensors(path, **options)


def operators(model):
    return {node.op_type for node in model.graph.node}


def both_runs(model, x):
    """netcap's and onnxruntime's first output, one example at a time."""
    graph, runner = graph_of(model), session(model)
    (port,), output = graph.input_ports, graph.output_ports[0].name
    theirs = np.array([runner.run([output], {port.name: example[None]})[0] for example in x])
    return run(graph, [x])[0].reshape(theirs.shape), theirs


def share_that_differs(values, expected):
    """A value that lies halfway between two levels may go either way, so a few entries may differ."""
    return np.mean(np.abs(values - expected) > 1e-5 * max(1.0, np.abs(expected).max()))
