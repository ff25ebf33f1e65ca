"""Finds a float16 tensor that overflows inside a file.

On a CPU, onnxruntime computes between two casts in float32. So it hides an overflow that a GPU will have.
"""

from __future__ import annotations

import re
from collections import defaultdict

import numpy as np
from onnx import NodeProto, TensorProto, shape_inference

from netcap.errors import NetcapError
from netcap.loaders.onnx.file import text
from netcap.runtimes.feeder import Feeder
from netcap.runtimes.onnx.outputs import HAND_ON, Producers

_MOST_EXAMPLES = 64
# A mask passes these on its way to a Softmax.
_PASS_A_MASK = HAND_ON | {
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Where",
    "Expand",
    "Slice",
    "Concat",
    "Trilu",
    "Max",
    "Min",
    "Clip",
}
_TAKE_MINUS_INFINITY = re.compile(r"(Bias)?Softmax|Shape|Size")


def inner_float16(producers: Producers, outputs: list[str]) -> list[str]:
    """The tensors on the way to the outputs that may hold float16, in the order of their nodes."""
    graph = shape_inference.infer_shapes(producers.file.proto).graph
    other_types = {
        text(value.name)
        for value in graph.value_info
        if value.type.HasField("sequence_type") or value.type.tensor_type.elem_type not in (0, TensorProto.FLOAT16)
    }
    inner = producers.needed_for(outputs) - other_types - set(outputs)
    return [name for name, node in producers.node_of.items() if name in inner and node.op_type != "Constant"]


def refuse_hidden_overflow(producers: Producers, outputs: Feeder, inner: Feeder) -> None:
    """Refuses an example on which a tensor of `inner` is infinite, while all of `outputs` are finite."""
    masks = _read_only_as_masks(producers)
    for example in range(min(inner.examples, _MOST_EXAMPLES)):
        for name, values in inner.call(np.full((1, inner.fixed or 1), example)).items():
            if values.dtype != np.float16 or not (np.isposinf if name in masks else np.isinf)(values).any():
                continue
            # A limit of a Clip or the filling of a mask may well be infinite.
            if values.size == 1 and producers.needed_for([name]).isdisjoint(producers.file.inputs):
                continue
            if all(
                np.isfinite(y).all() for y in outputs.run(slice(example, example + 1)).values() if y.dtype.kind == "f"
            ):
                raise NetcapError(
                    f"the float16 tensor {name!r}, from {text(producers.node_of[name].op_type)}, overflows on example "
                    f"{example}. The outputs stay finite on a CPU, but need not on a GPU",
                    "Keep that part of the model in float32.",
                )
            break


def _read_only_as_masks(producers: Producers) -> set[str]:
    """The tensors whose -inf reaches nothing but a Softmax."""
    readers: dict[str, list[NodeProto]] = defaultdict(list)
    masks = set[str]()
    for node in reversed(producers.graph.node):
        for name in map(text, node.output):
            if name not in producers.file.outputs and all(
                _TAKE_MINUS_INFINITY.fullmatch(text(reader.op_type))
                or (reader.op_type in _PASS_A_MASK and text(reader.output[0]) in masks)
                for reader in readers[name]
            ):
                masks.add(name)
        for name in map(text, node.input):
            readers[name].append(node)
    return masks
