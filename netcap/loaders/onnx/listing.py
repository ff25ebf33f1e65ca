"""The stored tensors of an ONNX file for `netcap tensors`, with quantized weights as the values that they stand for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
from onnx import NodeProto

from netcap.errors import NetcapError, listed
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.file import OnnxFile, is_float, open_model, text
from netcap.loaders.onnx.known import KnownValues
from netcap.loaders.onnx.normalize import plain_calls
from netcap.loaders.onnx.operators.grid import ConvertedOnGrid, IntegerGrid, dequantized
from netcap.options import Options
from netcap.parts import has_matrix_shape
from netcap.weights.tensors import Array, ArrayTensor, RearrangedTensor, Tensor


class _Dequantized(Tensor):
    """Real values, under the name and the type of the stored integers."""

    def __init__(self, stored: Tensor, real: Tensor) -> None:
        self.name, self.shape, self.dtype, self.stored, self.real = stored.name, real.shape, real.dtype, stored, real

    @property
    def type_name(self) -> str:
        return self.stored.type_name

    def read(self, start: int, stop: int) -> Array:
        return self.real.read(start, stop)


def listed_tensors(source: object, through_moves: bool) -> tuple[list[Tensor], list[str]]:
    """The tensors, and notes on what their norms are of.

    With `through_moves`, integers also count as dequantized if the graph first takes a slice of them, or moves them.
    """
    file = open_model(source)
    initializers, constants = file.stored_initializers(), file.node_constants()
    # From here on, each read checks its own file.
    for stored in file.files.values():
        stored.require_unchanged()
    candidates = {tensor.name for tensor in (*initializers, *constants) if _may_be_quantized(tensor)}
    notes = []
    try:
        found = _dequantized(file, through_moves) if candidates else {}
        real = {name: tensor for name, tensor in found.items() if name in candidates}
    except NetcapError as error:
        real, notes = {}, [f"Integers are listed as they are stored, not dequantized: {error.cause}."]
    if real:
        notes.append(
            f"The norms of quantized tensors are those of the dequantized weights: {listed(map(repr, real), 3)}. "
            "Any other tensor of integers, such as a zero point, is listed as it is stored."
        )
    # Some exporters store their weights in Constant nodes, among many constants that are no weights.
    weights = [tensor for tensor in constants if tensor.name in real or (is_float(tensor.dtype) and tensor.size > 1)]
    return [
        _Dequantized(each, real[each.name]) if each.name in real else each for each in initializers + weights
    ], notes


def tensors_in_attributes(file: OnnxFile, taken: set[str]) -> list[Tensor]:
    """The weights that `listed_tensors` leaves out: those of scikit-learn's operators, subgraphs and functions."""
    top = [node for node in file.proto.graph.node if not _is_listed_or_small(node, taken)]
    tensors = list(_in_nodes(file, [*top, *(node for function in file.proto.functions for node in function.node)]))
    for tensor in tensors:
        # The branches of an If may use the same names.
        while tensor.name in taken:
            tensor.name += "'"
        taken.add(tensor.name)
    return tensors


def _is_listed_or_small(node: NodeProto, listed_names: set[str]) -> bool:
    """Whether it is a Constant that is in the listing, or holds whole numbers that are no matrix, such as a shape."""
    if node.op_type != "Constant" or any(len(attribute.floats) > 1 for attribute in node.attribute):
        return False
    if not listed_names.isdisjoint(map(text, node.output)):
        return True
    tensors = [attribute.t for attribute in node.attribute]
    return not any(has_matrix_shape(each.dims) or each.data_type == each.STRING for each in tensors)


def _in_nodes(file: OnnxFile, nodes: Iterable[NodeProto]) -> Iterator[Tensor]:
    for node in nodes:
        for attribute in node.attribute:
            name = f"{text(next(filter(None, node.output), node.name))}.{text(attribute.name)}"
            if attribute.floats:
                yield ArrayTensor(name, np.array(attribute.floats, np.float32))
            elif node.domain == "ai.onnx.ml" and (table := attribute.ints or attribute.strings):
                # Classes, categories and the wiring of trees have no size, so they are kept as text.
                yield ArrayTensor(name, np.array([text(e) if isinstance(e, bytes) else str(e) for e in table], object))
            elif attribute.HasField("t") and (tensor := file.tensor(attribute.t, name)).size > 1:
                yield tensor
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from (file.tensor(each, text(each.name)) for each in graph.initializer)
                yield from _in_nodes(file, graph.node)


def _may_be_quantized(tensor: Tensor) -> bool:
    return tensor.dtype.itemsize == 1 or ("int" in tensor.dtype.name and tensor.dtype.itemsize <= 4)


def _dequantized(file: OnnxFile, through_moves: bool) -> dict[str, Tensor]:
    calls = plain_calls(file, Options())
    known, real = KnownValues(file, calls), dict[str, Tensor]()
    moved_from = {call.writes[0]: call.inputs[0] for call in calls if Trait.COMMUTES in call.traits and call.inputs}
    for call in (call for call in calls if call.name == "DequantizeLinear" and call.writes):
        tensor = known.get(call.writes[0])
        # Integers that are rearranged first have other rows than the stored ones.
        if isinstance(tensor, ConvertedOnGrid) and not isinstance(tensor.base, RearrangedTensor):
            real.setdefault(tensor.name, tensor)
        name = call.inputs[0]
        if through_moves and name in moved_from:
            while name in moved_from:
                name = moved_from[name]
            stored, scale, zero_point = (known.get(each) for each in (name, *call.inputs[1:], "")[:3])
            if stored and scale and (grid := IntegerGrid.of(call, scale, zero_point, stored.dtype)).is_uniform:
                real.setdefault(stored.name, dequantized(stored, grid, np.dtype(np.float32)))
    return real
