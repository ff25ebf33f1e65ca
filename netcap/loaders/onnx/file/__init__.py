"""Opens an ONNX model, and gives handles on the tensors that it stores."""

from __future__ import annotations

import gzip
import math
import re
import zlib
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, SparseTensorProto, TensorProto, helper, numpy_helper

from netcap import limits
from netcap.errors import NetcapError
from netcap.loaders.locate import check_start, file_beside
from netcap.loaders.onnx.file.outline import OWN_FILE, read_outline
from netcap.loaders.onnx.file.storage import PackedTensor, SparseTensor
from netcap.weights.stored import StoredFile
from netcap.weights.tensors import Array, ArrayTensor, FileTensor, Tensor

EXPORT_AGAIN = "The file is damaged; export the model again."
_GZIP_STEP = 2**24
_FLOAT32 = np.dtype("<f4")


def text(name: str | bytes) -> str:
    """A name as text. Protobuf gives bytes for one that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


@cache
def element_type(code: int) -> np.dtype[Any]:
    try:
        return helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise NetcapError(f"{code} is no ONNX element type", EXPORT_AGAIN) from None


@cache
def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def initializers_of(graph: GraphProto) -> list[tuple[str, TensorProto | SparseTensorProto]]:
    """The graph's dense and then its sparse initializers, each with its name."""
    dense = [(tensor.name, tensor) for tensor in graph.initializer]
    return [*dense, *((tensor.values.name, tensor) for tensor in graph.sparse_initializer)]


class OnnxFile:
    def __init__(self, proto: ModelProto, source: StoredFile | None) -> None:
        self.proto, self.source = proto, source
        # The model's file, and those of the external data that was opened.
        self.files = {source.path: source} if source else {}
        self.initializers = {text(name): each for name, each in initializers_of(proto.graph)}
        # An initializer that is also listed as an input is a constant.
        self.inputs = {text(each.name): each for each in proto.graph.input if text(each.name) not in self.initializers}
        self.outputs = [text(each.name) for each in proto.graph.output]

    def require_distinct_names(self) -> None:
        if len(self.initializers) < len(self.proto.graph.initializer) + len(self.proto.graph.sparse_initializer):
            raise NetcapError("two initializers have the same name", EXPORT_AGAIN)

    def external_files(self) -> set[str]:
        """The names of the files that hold the data of its dense initializers."""
        external = [each for each in self.proto.graph.initializer if each.data_location == TensorProto.EXTERNAL]
        return {str(entry.value) for each in external for entry in each.external_data if entry.key == "location"}

    def stored_initializers(self) -> list[Tensor]:
        return [self.tensor(proto, text(name)) for name, proto in initializers_of(self.proto.graph)]

    def node_constants(self) -> list[Tensor]:
        return [
            self.tensor(attribute.t if attribute.type == AttributeProto.TENSOR else attribute.sparse_tensor, text(name))
            for node in self.proto.graph.node
            if node.op_type == "Constant"
            for name, attribute in zip(node.output, node.attribute, strict=False)
            if attribute.type in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR)
        ]

    def tensor(self, proto: TensorProto | SparseTensorProto, name: str) -> Tensor:
        try:
            limits.AXES.check(len(proto.dims), "it")
            if min(proto.dims, default=0) < 0:
                raise NetcapError("an axis has a negative size", EXPORT_AGAIN)
            if isinstance(proto, SparseTensorProto):
                values, indices = self.tensor(proto.values, name), self.tensor(proto.indices, f"{name}.indices")
                return SparseTensor(name, tuple(proto.dims), values, indices)
            dtype = element_type(proto.data_type)
            if proto.data_location == TensorProto.EXTERNAL:
                return self._external(proto, name, dtype)
            return ArrayTensor(name, _decoded(proto, dtype))
        except NetcapError as error:
            raise error.within(f"tensor {name!r}") from None

    def _external(self, proto: TensorProto, name: str, dtype: np.dtype[Any]) -> Tensor:
        if self.source is None:
            raise NetcapError("its external data is not loaded", "Give netcap the model's path instead.")
        entries = {entry.key: str(entry.value) for entry in proto.external_data}
        own = OWN_FILE in entries
        path = (
            self.source.path
            if own
            else file_beside(self.source.path.parent, entries.get("location", ""), "external data")
        )
        if path not in self.files:
            self.files[path] = StoredFile(path)
        file = self.files[path]
        narrow = re.match(r"(?:u?int|float)([246])(?![0-9])", dtype.name)
        bits = int(narrow[1]) if narrow else None
        needed = -(-math.prod(proto.dims) * (bits or 8 * dtype.itemsize) // 8)
        offset, length = entries.get("offset", "0"), entries.get("length", str(needed))
        if not all(text.isdecimal() and len(text) < 20 for text in (offset, length)) or dtype.hasobject:
            raise NetcapError("its external data has no valid offset, length or type", EXPORT_AGAIN)
        # Some writers give the length 0 for "as the shape needs", and onnxruntime reads it so.
        if int(offset) + needed > file.size or 0 < int(length) < needed:
            raise NetcapError(
                f"{'its data' if own else f'external data {path.name!r}'} is too short for {needed:,} bytes",
                "The file is cut off or damaged; copy or export it again.",
            )
        if int(length) > needed:
            raise NetcapError(f"its data does not fit the shape {list(proto.dims)}", EXPORT_AGAIN)
        if not bits:
            return FileTensor(name, tuple(proto.dims), dtype, file, int(offset))
        packed = FileTensor(name, (needed,), np.dtype(np.uint8), file, int(offset))
        if 8 % bits == 0:
            return PackedTensor(packed, tuple(proto.dims), dtype, bits)
        inline = TensorProto(dims=proto.dims, data_type=proto.data_type, raw_data=packed.whole().tobytes())
        return ArrayTensor(name, _decoded(inline, dtype))


def _decoded(proto: TensorProto, dtype: np.dtype[Any]) -> Array:
    try:
        # The usual case, without onnx's search for the type.
        if dtype == _FLOAT32 and proto.HasField("raw_data"):
            return np.frombuffer(proto.raw_data, _FLOAT32).reshape(proto.dims)
        return numpy_helper.to_array(proto)
    except (ValueError, TypeError, IndexError, OverflowError):
        raise NetcapError(f"its data does not fit the shape {list(proto.dims)}", EXPORT_AGAIN) from None


def open_model(source: object) -> OnnxFile:
    if isinstance(source, OnnxFile):
        return source
    if isinstance(source, Path):
        stored = StoredFile(source)
        try:
            with stored.opened() as content:
                packed = source.suffix.lower() == ".gz"
                file = OnnxFile(_read_gzip(content, source) if packed else read_outline(content, stored.size), stored)
        except (DecodeError, UnicodeDecodeError, gzip.BadGzipFile, EOFError, zlib.error):
            raise NetcapError(
                "the file is cut off, damaged, or not an ONNX model", "Download or export it again."
            ) from None
    elif isinstance(source, ModelProto):
        file = OnnxFile(source, None)
    else:
        raise NetcapError(
            "this is not a model that netcap can read",
            "Give a path, an onnx.ModelProto, or a mapping of names to arrays such as model.state_dict().",
        )
    if not file.proto.graph.output:
        raise NetcapError("the file holds no graph with outputs: it is cut off, or not an ONNX model", EXPORT_AGAIN)
    return file


def _read_gzip(packed: BinaryIO, path: Path) -> ModelProto:
    with gzip.open(packed) as file:
        check_start(file.read(256), "the unpacked file", path)
        # A first pass only counts, so that an oversized file is refused before it takes memory.
        while file.read(_GZIP_STEP):
            limits.UNPACKED_MODEL.check(file.tell(), "the file")
        file.seek(0)
        return ModelProto.FromString(file.read())
