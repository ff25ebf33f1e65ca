"""The least script that gives a classifier's sample error: onnxruntime, with one image at a time."""

import os
import sys

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime

session, data = onnxruntime.InferenceSession(sys.argv[1]), np.load(sys.argv[2])
name = session.get_inputs()[0].name
predictions = [session.run(None, {name: image[None]})[0].argmax() for image in data["x"]]
print((predictions != data["y"]).mean())
