"""Prepares a model for onnxruntime, which then reads only the parts of files that netcap's own rules allow."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
from google.protobuf.message import Message
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, numpy_helper

from netcap.loaders.onnx.file import OnnxFile, element_type, text
from netcap.loaders.onnx.file.storage import PackedTensor
from netcap.loaders.selection import plain
from netcap.weights.tensors import FileTensor, Tensor

# Larger weights are handed over beside the model, since a model of one piece cannot exceed 2 GiB.
_MOST_BYTES_INSIDE = 2**20


def packed(
    file: OnnxFile, weights: Mapping[str, Tensor], outputs: list[str], needed: Collection[str]
) -> tuple[bytes, dict[str, bytes], str | None]:
    """The part of the model that the outputs need, and the content or else the folder of its external data."""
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

    _add_zero_points(graph)
    stored = {
        text(tensor.name): weights.get(plain(text(tensor.name))) or file.tensor(tensor, text(tensor.name))
        for tensor in graph.initializer
        if plain(text(tensor.name)) in weights or tensor.data_location == TensorProto.EXTERNAL
    }
    places = _places_on_disk(graph, stored)
    for tensor in graph.initializer:
        if text(tensor.name) in places:
            tensor.CopyFrom(TensorProto(name=text(tensor.name), dims=tensor.dims, data_type=tensor.data_type))
        elif text(tensor.name) in stored:
            _fill(tensor, stored[text(tensor.name)])
    for tensor in _tensors_in(proto):
        if tensor.data_location == TensorProto.EXTERNAL:
            _fill(tensor, file.tensor(tensor, text(tensor.name)))
    folder = os.path.commonpath([path.parent for path, _, _ in places.values()]) if places else None
    for tensor in graph.initializer:
        if place := places.get(text(tensor.name)):
            _point_to(tensor, location=os.path.relpath(place[0], folder), offset=place[1], length=place[2])
        elif not places and len(content := tensor.raw_data) > _MOST_BYTES_INSIDE:
            external[location := f"weights{len(external)}"] = content
            _point_to(tensor, location=location)
    return proto.SerializeToString(), external, folder


def _add_zero_points(graph: GraphProto) -> None:
    """Under the setting that keeps kernels from saturating, int8 weights with a scale for each channel need them."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        names = [name for name in node.input if name]
        if node.op_type == "DequantizeLinear" and len(names) == 2 and stored.keys() >= set(names):
            weight, scale = (stored[name] for name in names)
            if weight.data_type == TensorProto.INT8 and len(scale.dims) == 1 and scale.dims[0] in weight.dims:
                name = f"netcap.zero_point.{len(graph.initializer)}"
                graph.initializer.append(numpy_helper.from_array(np.zeros(scale.dims[0], np.int8), name))
                node.input[2:] = [name]


def _places_on_disk(graph: GraphProto, stored: Mapping[str, Tensor]) -> dict[str, tuple[Path, int, int]]:
    """The file, offset and length of each large weight, if onnxruntime can read nearly all of them in place."""
    places, rest = {}, 0
    for proto in graph.initializer:
        if (tensor := stored.get(text(proto.name))) is None:
            continue
        # Entries of under 8 bits are stored as bytes.
        raw = tensor.packed if isinstance(tensor, PackedTensor) else tensor
        length = raw.size * raw.dtype.itemsize
        is_alike = (tensor.dtype, tensor.shape) == (element_type(proto.data_type), tuple(proto.dims))
        if isinstance(raw, FileTensor) and is_alike and length > _MOST_BYTES_INSIDE:
            places[text(proto.name)] = raw.file.path.resolve(), raw.offset, length
        else:
            rest += length
    return places if rest < 2**30 else {}


def _point_to(tensor: TensorProto, **entries: object) -> None:
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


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
