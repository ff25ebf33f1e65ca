"""The least script that compares two image models: onnxruntime, on 16 random images."""

import os
import sys

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime

images = np.random.default_rng(0).random((16, 3, 224, 224), np.float32)
copy, source = (onnxruntime.InferenceSession(path).run(None, {"x": images})[0] for path in sys.argv[1:])
print(np.linalg.norm(copy - source) / np.linalg.norm(source - source.mean(axis=0)))
