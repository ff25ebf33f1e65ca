"""Imports onnxruntime, which is optional, with its telemetry off."""

import os

from netcap.errors import NetcapError

# Older releases abort on int8 weights without a zero point, under the setting that keeps kernels from saturating.
_OLDEST = "1.30"
_EXTRA = "Any build serves, such as onnxruntime-gpu."

# Otherwise the import stores an identifier of the device, and queues an event for upload.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
try:
    import onnxruntime as onnxruntime  # type: ignore[import-untyped]
except ModuleNotFoundError:
    raise NetcapError(
        "running an ONNX model on examples needs onnxruntime, which is not installed",
        f"Run `pip install 'onnxruntime>={_OLDEST}'`, or `pip install '.[runtime]'` in a clone of netcap. {_EXTRA}",
    ) from None

if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < tuple(map(int, _OLDEST.split("."))):
    raise NetcapError(
        f"onnxruntime {onnxruntime.__version__} is too old",
        f"Run `pip install 'onnxruntime>={_OLDEST}'`, or the same for the build that you have. {_EXTRA}",
    )
