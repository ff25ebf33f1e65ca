"""Running examples: the check of a converted copy on probes, and the memory for large weights and large data."""

import subprocess
import sys

from timing import FOLDER, HERE, analyze, measure, medians, netcap, row


def copies():
    subprocess.run([sys.executable, HERE / "examples_inputs.py", FOLDER], check=True)
    copy, source = FOLDER / "resnet18.int8.onnx", FOLDER / "resnet18.onnx"
    check = netcap("check", copy, "--reference", source, "--max", "output_drift=0.4")
    own, plain = medians(check, [sys.executable, HERE / "examples_baseline.py", copy, source])
    yield row("int8 ResNet-18 on probes / onnxruntime for both", own[0], plain[0], "s", 1.5)

    model, data = FOLDER / "external.onnx", FOLDER / "external.npz"
    plain = measure([sys.executable, HERE / "onnxruntime_baseline.py", model, data])[1]
    own = measure(analyze(model, "--data", data))[1]
    yield row("--data with 1 GiB of weights / onnxruntime", own, plain, "MiB", 1.5)

    # The pages of a mapped file count as resident.
    beyond = measure(analyze("wide.onnx", "--data", FOLDER / "wide"))[1] - 4096
    yield row("4 GiB of .npy examples, beyond the file / 1 GiB", beyond, 1024, "MiB", 1)
