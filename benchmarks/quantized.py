"""Makes the int8 version of a float ONNX model with onnxruntime: batch norm is folded first, and then it quantizes."""

import logging
import os
import tempfile
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime
from onnxruntime.quantization import CalibrationDataReader, quantize_static

CALIBRATION_EXAMPLES = 4


class Noise(CalibrationDataReader):
    """The ranges that it finds suit no real data, but the cost of an analysis does not depend on them."""

    def __init__(self, declared):
        random = np.random.default_rng(0)
        self.feeds = (
            {declared.name: random.standard_normal(declared.shape, np.float32)} for _ in range(CALIBRATION_EXAMPLES)
        )

    def get_next(self):
        return next(self.feeds, None)


def int8_onnx(source, target):
    """QDQ, with a scale for each output channel."""
    model = onnx.load(source)
    # The default is the installed onnx's newest, which onnxruntime may not read yet.
    model.ir_version = 8
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(Path(folder) / "folded.onnx")
        (declared,) = onnxruntime.InferenceSession(model.SerializeToString(), options).get_inputs()
        logging.disable(logging.WARNING)
        quantize_static(options.optimized_model_filepath, Path(folder) / "int8.onnx", Noise(declared), per_channel=True)
        Path(target).write_bytes((Path(folder) / "int8.onnx").read_bytes())
