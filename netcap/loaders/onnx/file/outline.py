"""Parses an ONNX file without its large weights, which stay on disk as if they were external data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, TensorProto

# The key of external data that lies in the model file itself.
OWN_FILE = "netcap.own_file"

_LARGE = 2**12
_VARINT, _DELIMITED = 0, 2
_LONGEST_VARINT = 10
_FIXED_LENGTHS = {1: 8, 5: 4}
# Stepping over fields is slow in Python, so beyond this many protobuf parses the rest at once.
_MOST_FIELDS = 100_000


@dataclass(frozen=True)
class _Field:
    body: int
    end: int


def read_outline(file: BinaryIO, size: int) -> ModelProto:
    model = ModelProto()
    whole = _Field(0, size)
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
    position, parsed, count = within.body, within.body, 0
    while position < within.end and count < _MOST_FIELDS:
        own, body, end = _field_at(file, position)
        if end > within.end:
            raise DecodeError("a field runs past its end")
        is_large = own == number and end - body >= _LARGE
        # Small fields are parsed many at a time, but not so many that their bytes take much memory.
        if is_large or position - parsed >= _LARGE:
            _merge(message, file, parsed, position)
            parsed = end if is_large else position
        if is_large:
            yield _Field(body, end)
        position, count = end, count + 1
    _merge(message, file, parsed, within.end)


def _merge(message: Message, file: BinaryIO, start: int, end: int) -> None:
    file.seek(start)
    message.MergeFromString(file.read(end - start))


def _field_at(file: BinaryIO, start: int) -> tuple[int, int, int]:
    """Its number, and where its body starts and ends."""
    file.seek(start)
    head = file.read(2 * _LONGEST_VARINT)
    key, used = _varint(head, 0)
    number, wire_type = divmod(key, 8)
    if wire_type in _FIXED_LENGTHS:
        length = _FIXED_LENGTHS[wire_type]
    elif wire_type in (_VARINT, _DELIMITED):
        value, used = _varint(head, used)
        length = value if wire_type == _DELIMITED else 0
    else:
        raise DecodeError("unknown wire type")
    return number, start + used, start + used + length


def _varint(content: bytes, start: int) -> tuple[int, int]:
    """The number, and the position after it."""
    value = 0
    for i, byte in enumerate(content[start : start + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << (7 * i)
        if byte < 0x80:
            return value, start + i + 1
    raise DecodeError("a number does not end")
