"""Computes again, from a module's live tensors, the constants that the loader folded."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from netcap.errors import NetcapError, listed
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.lowering import Lowering
from netcap.penalty.operators import ALONG_AXES, FUNCTIONS, MOVES, rearrange
from netcap.penalty.program import Leaves, TorchStep, step
from netcap.weights.tensors import Array, ArrayTensor, Tensor


class LiveConstants:
    """A step for each constant of an export. One is *live* if it depends on a tensor of the module."""

    def __init__(self, lowering: Lowering, registered: Collection[str], module_type: str, leaves: Leaves) -> None:
        self.leaves, self.module_type = leaves, module_type
        self.folded, self._folder = lowering.tensors.constants, lowering.tensors.folder
        self._live = {name: leaves.of_module(name) for name in self.folded if name in registered}
        # For each live constant, the names of the module's tensors that it depends on.
        self._origins = {name: {name} for name in self._live}
        # Steps that raise if a live constant which decides the graph's form, such as a list of indices, has changed.
        self.guards: list[TorchStep] = []
        for call in lowering.plan.calls:
            live = [name for name in call.value_inputs if self.is_live(name)]
            if call.writes[0] not in self.folded:
                self._freeze([name for name in live if self.folded[name].dtype.kind in "iu"], call)
            elif live and (results := self._computed(call)):
                self._live.update(zip(call.outputs, results, strict=False))
                self._origins.update(dict.fromkeys(call.writes, set().union(*(self._origins[each] for each in live))))
            else:
                self._freeze(live, call)

    def is_live(self, name: str) -> bool:
        return name in self._live

    def get(self, name: str) -> TorchStep:
        """The constant in the type that the module computes it in."""
        if self.is_live(name):
            return self._live[name]
        return self._cast(self.leaves.of_array(self.folded[name].whole()), self.folded[name])

    def _cast(self, x: TorchStep, like: Tensor) -> TorchStep:
        """The module's own type is taken anew at each call, since `double()` changes it."""
        if like.dtype.name == self.module_type:
            return step(torch.Tensor.type_as, x, self.leaves.module_zero)
        return step(torch.Tensor.to, x, dtype=getattr(torch, like.dtype.name))

    def _computed(self, call: Call) -> list[TorchStep]:
        """A step for each result, or none if the operator is not followed."""
        if call.operator in ("Cast", "CastLike"):
            return [self._cast(self.get(call.inputs[0]), self.folded[call.outputs[0]])]
        if call.operator in MOVES and call.values().get("reduction", "none") == "none":
            return self._moved(call)
        if call.operator not in FUNCTIONS:
            return []
        names, settings = call.inputs, call.values()
        if call.operator in ALONG_AXES and any(names[1:]):
            settings["axes"] = self.folded[names[1]].whole().ravel().tolist()
            names = names[:1]
        if call.operator == "QuantizeLinear":
            integers = np.iinfo(self.folded[call.outputs[0]].dtype)
            settings["limits"] = (integers.min, integers.max)
        return [self.applied(call.operator, names, settings)]

    def applied(self, operator: str, inputs: Sequence[str], settings: dict[str, Any]) -> TorchStep:
        """An operator on constants. An input without a name is left out."""
        return step(FUNCTIONS[operator], *(self.get(name) if name else step(_left_out) for name in inputs), **settings)

    def _moved(self, call: Call) -> list[TorchStep]:
        """The loader runs the operator on the entries' positions, which shows where each entry goes."""
        places = [place for place in range(len(call.inputs))[MOVES[call.operator]] if call.inputs[place]]
        self._freeze([name for place, name in enumerate(call.inputs) if place not in places], call)
        inputs = [self.folded[name] if name else None for name in call.inputs]
        sources = [self.folded[call.inputs[place]] for place in places]
        starts = accumulate((source.size for source in sources), initial=1)
        for place, source, start in zip(places, sources, starts, strict=False):
            inputs[place] = ArrayTensor(source.name, np.arange(start, start + source.size).reshape(source.shape))
        values = [self.get(call.inputs[place]) for place in places]
        return [self.at_positions(positions.whole(), *values) for positions in self._folder.fold(call, inputs)]

    def at_positions(self, positions: Array, *sources: TorchStep) -> TorchStep:
        """The sources' entries are numbered from 1, and position 0 stands for a 0."""
        return step(rearrange, self.leaves.of_array(positions), *sources)

    def _freeze(self, names: Sequence[str], call: Call) -> None:
        for name in filter(self.is_live, names):
            fault = (
                f"{listed(map(repr, sorted(self._origins[name])))} changed, "
                f"and the penalty cannot follow that through {call.operator}"
            )
            expected = self.leaves.of_array(self.folded[name].whole())
            self.guards.append(step(_require_equal, self.get(name), expected, fault=fault))


def _left_out() -> None:
    return None


def _require_equal(now: torch.Tensor, expected: torch.Tensor, fault: str) -> torch.Tensor:
    if not torch.equal(now.to(expected.dtype), expected):
        raise NetcapError(fault, "Make a new PathNorm after each such change.")
    return now
