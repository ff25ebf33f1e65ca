"""Parses an ONNX file without its large weights, which stay on disk as if they were external data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, TensorProto

# The key of external data that lies in the model file itself.
OWN_FILE = "netcap.own_file"

_LARGE = 2**16
_VARINT, _DELIMITED = 0, 2
_FIXED_LENGTHS = {1: 8, 5: 4}
# Stepping over fields is slow in Python, so beyond this many protobuf parses the rest at once.
_MOST_FIELDS = 100_000


@dataclass(frozen=True)
class _Field:
    number: int
    start: int
    body: int
    end: int


def read_outline(file: BinaryIO, size: int) -> ModelProto:
    model = ModelProto()
    whole = _Field(0, 0, 0, size)
    for graph in _merge_except(model, file, whole, ModelProto.GRAPH_FIELD_NUMBER):
        for initializer in _merge_except(model.graph, file, graph, GraphProto.INITIALIZER_FIELD_NUMBER):
            tensor = model.graph.initializer.add()
            raws = list(_merge_except(tensor, file, initializer, TensorProto.RAW_DATA_FIELD_NUMBER))
            # Only data_location says where the data is: the other kind of field may be left over.
            if raws and tensor.data_location != TensorProto.EXTERNAL:
                tensor.data_location = TensorProto.EXTERNAL
                for key, value in ((OWN_FILE, ""), ("offset", raws[-1].body), ("length", raws[-1].end - raws[-1].body)):
                    tensor.external_data.add(key=key, value=str(value))
    return model


def _merge_except(message: Message, file: BinaryIO, within: _Field, number: int) -> Iterator[_Field]:
    """Parse the fields into the message, but yield the large ones that have this number."""
    position, count = within.body, 0
    while position < within.end:
        field = _field_at(file, position) if count < _MOST_FIELDS else _Field(0, position, position, within.end)
        if field.end > within.end:
            raise DecodeError("a field runs past its end")
        if field.number == number and field.end - field.body >= _LARGE:
            yield field
        else:
            file.seek(field.start)
            message.MergeFromString(file.read(field.end - field.start))
        position, count = field.end, count + 1


def _field_at(file: BinaryIO, start: int) -> _Field:
    file.seek(start)
    number, wire_type = divmod(_varint(file), 8)
    if wire_type in _FIXED_LENGTHS:
        length = _FIXED_LENGTHS[wire_type]
    elif wire_type in (_VARINT, _DELIMITED):
        value = _varint(file)
        length = value if wire_type == _DELIMITED else 0
    else:
        raise DecodeError("unknown wire type")
    return _Field(number, start, file.tell(), file.tell() + length)


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)
        if not byte:
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError("a number does not end")
