"""Reads a run of entrywise calls, with one number for each constant, as a formula."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from netcap.errors import NetcapError
from netcap.loaders.calls import Trait
from netcap.loaders.onnx.calls import MOVE_AXIS, Call
from netcap.loaders.onnx.file import OnnxFile
from netcap.loaders.onnx.known import KnownValues
from netcap.loaders.onnx.normalize.activations.formulas import Formula, FormulaTerm, TermResult
from netcap.loaders.onnx.normalize.activations.matching import TOLERANCE
from netcap.loaders.onnx.operators.activations import clip_limits
from netcap.weights.tensors import compact

# Like a reshape, these give only entries of their first input.
_REPEATING = ("Expand", "Tile", "CastLike")
_LARGEST_CONSTANT = 2**22
_MOST_OPERANDS = 3
# A symmetric grid of 8 bits misses a constant by 1/255.
_QUANTIZED_TOLERANCE = 1e-2
_NARROW_TOLERANCES = {"float16": 2e-3, "bfloat16": 1e-2}

Operands = Sequence[str | float]


class TermReader:
    def __init__(self, file: OnnxFile, known: KnownValues, computed: Collection[str]) -> None:
        self._file, self._known, self._computed = file, known, computed
        self._operands: dict[Call, Operands | None] = {}
        self._tolerances: dict[Call, float] = {}

    def sources(self, call: Call) -> list[str] | None:
        """The computed operands, or None if the call can be no part of an activation."""
        if call not in self._operands:
            try:
                self._operands[call] = self._read(call)
            except NetcapError:
                self._operands[call] = None
        operands = self._operands[call]
        return [each for each in operands if isinstance(each, str)] if operands else None

    def formula(self, root: str, calls: Sequence[Call]) -> Formula:
        results = {name: TermResult(number) for number, name in enumerate([root, *(call.outputs[0] for call in calls)])}
        terms = []
        for call in calls:
            operands = tuple(results[each] if isinstance(each, str) else each for each in self._operands[call] or ())
            if call.is_view:
                terms.append(
                    FormulaTerm("Identity", operands, call.settings["rounding"].compute if call.is_rounding else None)
                )
            elif call.name == "Equal":
                # Of a tensor with itself, which is how JAX tests for NaN.
                terms.append(FormulaTerm("GreaterOrEqual", (operands[0], -math.inf)))
            else:
                terms.append(FormulaTerm(call.operator, operands))
        return Formula(tuple(terms))

    def tolerance(self, calls: Sequence[Call]) -> float:
        """As fine as their coarsest constant allows."""
        return max(self._tolerances.get(call, TOLERANCE) for call in calls)

    def _read(self, call: Call) -> Operands | None:
        compares_itself = call.name == "Equal" and len(set(call.inputs)) == 1
        is_term = (
            call.is_view or compares_itself or (Trait.IN_FORMULAS in call.traits and "axis" not in call.attributes)
        )
        if not is_term or call.operator == MOVE_AXIS or len(call.writes) != 1 or len(call.inputs) > _MOST_OPERANDS:
            return None
        call.schema()
        if call.is_view:
            may_drop_out = call.name == "Dropout" and len(call.inputs) > 2 and self._number(call.inputs[2], call) != 0
            return call.inputs[:1] if call.inputs[0] in self._computed and not may_drop_out else None
        given = {name: name if name in self._computed else self._number(name, call) for name in call.reads}
        numbers = {name: each for name, each in given.items() if isinstance(each, float)}
        computed = given.keys() - numbers.keys()
        if None in given.values() or not computed or (call.name == "Pow" and not numbers):
            return None
        attributes = call.values()
        if call.name == "Clip":
            if computed.intersection(call.inputs[1:]):
                return None
            _, low, high, *_ = (*call.inputs, "", "")
            limits = clip_limits(numbers.get(low, attributes.get("min")), numbers.get(high, attributes.get("max")))
            return [call.inputs[0], *limits]
        further = [attributes.get(name, default) for name, default in call.record.operand_attributes.items()]
        return [*(numbers.get(name, name) for name in call.inputs), *further]

    def _number(self, name: str, reader: Call) -> float | None:
        """The value that all entries of a constant have. Its shape may depend on an input's."""
        while (tensor := self._known.if_foldable(name)) is None:
            writer = self._known.writer(name)
            if writer and writer.name == "ConstantOfShape":
                if not writer.attributes:
                    return 0.0
                writer.schema()
                tensor = self._file.tensor(writer.attributes["value"].t, name)
                break
            if not writer or not (Trait.RESHAPE in writer.traits or writer.name in _REPEATING):
                return None
            name = writer.inputs[0]
        if not 0 < tensor.size <= _LARGEST_CONSTANT or tensor.dtype.kind in "OUSc":
            return None
        values = compact(tensor.whole()).astype(np.float64)
        if not (values == values.flat[0]).all():
            return None
        tolerance = _NARROW_TOLERANCES.get(tensor.dtype.name, TOLERANCE)
        if (writer := self._known.writer(name)) and writer.name == "DequantizeLinear":
            tolerance = _QUANTIZED_TOLERANCE
        self._tolerances[reader] = max(self._tolerances.get(reader, TOLERANCE), tolerance)
        return float(values.flat[0])
