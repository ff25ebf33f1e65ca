"""Prepares a model for onnxruntime, which then opens no file: netcap's own rules decide what is read."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import numpy as np
from google.protobuf.message import Message
from onnx import ModelProto, TensorProto, ValueInfoProto, numpy_helper

from netcap.loaders.onnx.file import OnnxFile, element_type, text
from netcap.loaders.selection import plain
from netcap.weights.tensors import Tensor

# Larger weights are handed over beside the model, since a model of one piece cannot exceed 2 GiB.
_MOST_BYTES_INSIDE = 2**20


def packed(
    file: OnnxFile, weights: Mapping[str, Tensor], outputs: list[str], needed: Collection[str]
) -> tuple[bytes, dict[str, bytes]]:
    """The part of the model that the outputs need, and the content of the external data that it names."""
    proto = ModelProto()
    proto.CopyFrom(file.proto)
    graph, external = proto.graph, dict[str, bytes]()
    declared = {value.name: value for value in file.proto.graph.output}
    del graph.output[:], proto.training_info[:]
    graph.output.extend(declared.get(name) or ValueInfoProto(name=name) for name in outputs)
    for position in reversed(range(len(graph.node))):
        if not any(name and text(name) in needed for name in graph.node[position].output):
            del graph.node[position]
    for values in (graph.input, graph.initializer):
        for position in reversed(range(len(values))):
            if text(values[position].name) not in needed:
                del values[position]

    for tensor in graph.initializer:
        if replacement := weights.get(plain(text(tensor.name))):
            _fill(tensor, replacement)
        elif tensor.data_location == TensorProto.EXTERNAL:
            _fill(tensor, file.tensor(tensor, text(tensor.name)))
    for tensor in _tensors_in(proto):
        if tensor.data_location == TensorProto.EXTERNAL:
            _fill(tensor, file.tensor(tensor, text(tensor.name)))
    for tensor in graph.initializer:
        if len(content := tensor.raw_data) > _MOST_BYTES_INSIDE:
            external[location := f"weights{len(external)}"] = content
            tensor.ClearField("raw_data")
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value=location)
    return proto.SerializeToString(), external


def _fill(proto: TensorProto, tensor: Tensor) -> None:
    values = np.asarray(tensor.whole(), element_type(proto.data_type))
    proto.CopyFrom(numpy_helper.from_array(values, text(proto.name)))


def _tensors_in(message: Message) -> Iterator[TensorProto]:
    """All of them: also those of attributes, subgraphs, functions and sparse tensors."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(part)
