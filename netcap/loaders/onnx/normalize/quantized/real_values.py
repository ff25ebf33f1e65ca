"""Makes each computed tensor of integers hold the real values that it stands for, so that only floats remain.

A QuantizeLinear becomes a rounding, what moves the integers moves the real values, and a DequantizeLinear is idle.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import TensorProto

from netcap.errors import NetcapError
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.calls import ROUNDING, Call
from netcap.loaders.onnx.file import OnnxFile, element_type, is_float
from netcap.loaders.onnx.known import KnownValues
from netcap.loaders.onnx.normalize.writer import Names, Unsupported, Writer, unsupported
from netcap.loaders.onnx.operators.arguments import number
from netcap.loaders.onnx.operators.grid import IntegerGrid
from netcap.loaders.onnx.operators.rounding import AwaitingShape, DynamicRounding, IntegerInput, Rounding, Truncation
from netcap.weights.tensors import ArrayTensor

QUANTIZERS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")

_OF_INTEGERS = "of quantized integers"


@dataclass(frozen=True)
class _DynamicGrid:
    """The names of the scale and the zero point that a DynamicQuantizeLinear computes."""

    scale: str
    zero_point: str


def in_real_values(file: OnnxFile, calls: Sequence[Call], names: Names) -> list[Call]:
    if not any(call.name in QUANTIZERS for call in calls):
        return list(calls)
    translation = _Translation(KnownValues(file, calls), names, calls)
    plain = []
    for name, value in file.inputs.items():
        if name in translation.dequantizers:
            plain += translation.input(name, element_type(value.type.tensor_type.elem_type))
    for call in calls:
        try:
            plain += translation.replacement(call)
        except Unsupported as why:
            plain.append(unsupported(call, why))
        except NetcapError as error:
            raise error.within(str(call), "Quantize the model again.") from None
    return plain


def _entries(call: Call) -> list[int]:
    """The positions of the inputs whose entries a move passes on."""
    if call.operator == "Concat":
        return list(range(len(call.inputs)))
    return [0] if call.inputs else []


class _Translation:
    """Replaces the calls on quantized integers, and tracks the grid of each such tensor."""

    def __init__(self, known: KnownValues, names: Names, calls: Sequence[Call]) -> None:
        self.known, self.names = known, names
        # The tensors that the file holds as integers.
        self.grids: dict[str, IntegerGrid | _DynamicGrid] = {}
        self.renamed: dict[str, str] = {}
        # Integers that no QuantizeLinear made, as in an input or a table, get their meaning from a later call.
        self.dequantizers: dict[str, Call] = {}
        for call in reversed(calls):
            if call.name == "DequantizeLinear" and call.inputs:
                self.dequantizers[call.inputs[0]] = call
            elif (Trait.COMMUTES in call.traits or call.name == "Cast") and call.writes[0] in self.dequantizers:
                later = self.dequantizers[call.writes[0]]
                self.dequantizers.update({call.inputs[position]: later for position in _entries(call)})

    def input(self, name: str, dtype: np.dtype[Any]) -> list[Call]:
        if "int" not in dtype.name:
            return []
        try:
            grid = self._grid(self.dequantizers[name], dtype)
        except Unsupported:
            return []
        write = Writer(name, self.names, self.known)
        floats = write.add("Cast", name, to=TensorProto.FLOAT)
        self.renamed[name] = write.own(ROUNDING, floats, rounding=AwaitingShape(IntegerInput, grid))
        self.grids[self.renamed[name]] = grid
        return write.calls

    def replacement(self, call: Call) -> list[Call]:
        if self.known.is_constant(call.writes[0]):
            return [call]
        call = replace(call, inputs=tuple(self.renamed.get(name, name) for name in call.inputs))
        write = Writer(call.writes[0], self.names, self.known)
        integers = [name for name in call.value_inputs if name in self.grids]
        if Trait.COMMUTES in call.traits:
            return self._moved(call, write, integers)
        if call.name not in QUANTIZERS and (not integers or (call.name == "ArgMax" and self._is_uniform(integers[0]))):
            return [call]
        if call.name not in (*QUANTIZERS, "Cast", "Clip", "Relu"):
            raise Unsupported(_OF_INTEGERS)
        call.schema()
        if call.name == "DynamicQuantizeLinear" and not integers:
            self.grids[call.outputs[0]] = _DynamicGrid(*call.outputs[1:])
            rounding = write.own(ROUNDING, call.inputs[0], rounding=DynamicRounding())
            rest = unsupported(replace(call, outputs=call.outputs[1:]), "whose scale is read outside a product")
            return [*write.ending_in(rounding, call.outputs[0]), rest]
        if call.name == "QuantizeLinear" and not integers:
            result = self._rounded(call, write, call.inputs[0], self._grid(call))
        elif integers != [call.inputs[0]]:
            raise Unsupported(_OF_INTEGERS if integers else "of integers that no QuantizeLinear made")
        elif call.name == "DequantizeLinear":
            result = self._dequantized(call, write)
        else:
            result = self._cast(call, write) if call.name == "Cast" else self._clipped(call, write)
        return write.ending_in(result, call.outputs[0])

    def _grid(self, call: Call, dtype: np.dtype[Any] | None = None) -> IntegerGrid:
        call.schema()
        given = [name for name in call.inputs[1:] if name]
        scale, zero_point, *_ = [*map(self.known.get, given), None]
        if scale is None or (zero_point is None and len(given) > 1):
            raise Unsupported("with a computed scale or zero point")
        return IntegerGrid.of(call, scale, zero_point, dtype)

    def _is_uniform(self, name: str) -> bool:
        grid = self.grids[name]
        return isinstance(grid, _DynamicGrid) or grid.is_uniform

    def _uniform_grid(self, name: str) -> IntegerGrid:
        grid = self.grids[name]
        if isinstance(grid, _DynamicGrid) or not grid.is_uniform:
            raise Unsupported(f"{_OF_INTEGERS} that have no single fixed scale")
        return grid

    def _rounded(self, call: Call, write: Writer, x: str, grid: IntegerGrid, kind: type[Rounding] = Rounding) -> str:
        self.grids[call.outputs[0]] = grid
        return write.own(ROUNDING, x, rounding=AwaitingShape(kind, grid))

    def _dequantized(self, call: Call, write: Writer) -> str:
        x = call.inputs[0]
        own = self.grids[x]
        if isinstance(own, _DynamicGrid):
            if call.inputs[1:] != (own.scale, own.zero_point):
                raise Unsupported("with another scale or zero point than DynamicQuantizeLinear gave")
            return x
        grid = self._grid(call, own.levels.dtype)
        if grid.means_the_same(own):
            return x
        if not grid.is_uniform:
            raise Unsupported("with other scales for each channel than QuantizeLinear had")
        return _regridded(write, x, self._uniform_grid(x), *grid.numbers())

    def _cast(self, call: Call, write: Writer) -> str:
        x, target = call.inputs[0], element_type(call.attributes["to"].i)
        grid = self.grids[x]
        if target == (np.uint8 if isinstance(grid, _DynamicGrid) else grid.levels.dtype):
            self.grids[call.outputs[0]] = grid
            return x
        if not is_float(target):
            raise Unsupported(f"{_OF_INTEGERS} to another integer type")
        return write.add("Cast", _regridded(write, x, self._uniform_grid(x), 1, 0), to=call.attributes["to"].i)

    def _clipped(self, call: Call, write: Writer) -> str:
        """Clipping the integers is how a file gets fewer levels than their type has."""
        grid = self._uniform_grid(call.inputs[0])
        low, high = 0.0, grid.levels.high
        if call.name == "Clip":
            bounds = [
                write.value(name, "with computed bounds") if name else None for name in (*call.inputs, "", "")[1:3]
            ]
            low, high = number(bounds[0], grid.levels.low), number(bounds[1], grid.levels.high)
        if call.attributes or not low <= grid.numbers()[1] <= high:
            raise Unsupported(f"{_OF_INTEGERS} to a range without their zero point")
        levels = replace(grid.levels, low=max(low, grid.levels.low), high=min(high, grid.levels.high))
        return self._rounded(call, write, call.inputs[0], replace(grid, levels=levels))

    def _moved(self, call: Call, write: Writer, integers: Sequence[str]) -> list[Call]:
        if not integers:
            return self._looked_up(call, write)
        inputs, entries, grid = list(call.inputs), _entries(call), self.grids[integers[0]]
        if any(name in self.grids and position not in entries for position, name in enumerate(inputs)):
            raise Unsupported(f"with indices or sizes {_OF_INTEGERS}")
        if call.name != "Identity" and not self._is_uniform(integers[0]):
            raise Unsupported(f"{_OF_INTEGERS} that have a scale for each channel")
        if call.name == "Pad" and call.values().get("mode", "constant") == "constant" and len(inputs) > 1:
            zero = ArrayTensor(call.writes[0], np.zeros((), self._uniform_grid(integers[0]).levels.dtype))
            inputs[2:3] = [inputs[2] if inputs[2:] and inputs[2] else write.constant(zero)]
            entries.append(2)
        for position in entries:
            name = inputs[position]
            if self.known.is_constant(name):
                inputs[position] = _dequantized_constant(write, name, self._uniform_grid(integers[0]))
            elif name not in self.grids or (
                self.grids[name] is not grid
                and not self._uniform_grid(name).means_the_same(self._uniform_grid(integers[0]))
            ):
                raise Unsupported(f"{_OF_INTEGERS} that have different scales")
        if call.name == "Resize" and call.values().get("mode", "nearest") != "nearest":
            mixed = replace(call, outputs=(self.names.after(call.writes[0]),))
            rounded = self._rounded(call, write, mixed.outputs[0], self._uniform_grid(integers[0]), Truncation)
            return [mixed, *write.ending_in(rounded, call.outputs[0])]
        self.grids.update(dict.fromkeys(call.outputs if call.name == "Split" else call.outputs[:1], grid))
        return [*write.calls, replace(call, inputs=tuple(inputs))]

    def _looked_up(self, call: Call, write: Writer) -> list[Call]:
        """A Gather from a table of integers, which are dequantized afterwards."""
        later = self.dequantizers.get(call.writes[0])
        table = self.known.get(call.inputs[0]) if later and call.name == "Gather" and call.inputs else None
        if later is None or table is None:
            return [call]
        self.grids[call.outputs[0]] = self._grid(later, table.dtype)
        real = _dequantized_constant(write, call.inputs[0], self._uniform_grid(call.outputs[0]))
        return [*write.calls, replace(call, inputs=(real, *call.inputs[1:]))]


def _dequantized_constant(write: Writer, name: str, grid: IntegerGrid) -> str:
    return write.add("DequantizeLinear", name, write.constant(grid.scale), write.constant(grid.zero_point))


def _regridded(write: Writer, x: str, grid: IntegerGrid, scale: float, zero_point: float) -> str:
    """What x's integers stand for with another scale and zero point."""
    own_scale, own_zero_point = grid.numbers()
    x = write.add("Div", x, write.like(own_scale, x))
    if own_zero_point != zero_point:
        x = write.add("Add", x, write.like(own_zero_point - zero_point, x))
    return x if scale == 1 else write.add("Mul", x, write.like(scale, x))
