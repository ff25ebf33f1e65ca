"""Runs an ONNX file in onnxruntime."""
