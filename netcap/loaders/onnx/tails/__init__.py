"""Decides whether the scores decide the file's own predictions, by following them through what was cut off."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from netcap.errors import NetcapError, listed
from netcap.graph.nodes import Graph, Port
from netcap.loaders.onnx.calls import Call
from netcap.loaders.onnx.lowering import Lowering
from netcap.loaders.onnx.tails.rules import RULES, TailCall, above_middle, largest
from netcap.predictions.meanings import (
    Labels,
    Meaning,
    NotKnownToKeep,
    Predictions,
    Scores,
    output_flags,
    prediction_fault,
    require,
    threshold_of,
    without_head,
)


def follow_tail(lowering: Lowering, graph: Graph) -> Predictions:
    plan = lowering.plan
    scores, outputs = plan.cut.outputs, plan.wiring.outputs
    if not plan.cut.removed:
        return without_head(graph)
    if len(graph.outputs) > 1:
        return Predictions(prediction_fault(f"it reads several tensors of scores, {listed(map(repr, scores))}", scores))
    tail, live = _TailFollower(lowering), set(plan.calls)
    for port in graph.output_ports:
        tail.start(port, alone=len(graph.output_ports) == 1)
    calls = [call for call in plan.wiring.calls if call not in live]
    for call in calls:
        tail.follow(call)
    decided = {name: labels for name in outputs if (labels := tail.decision(name))}
    threshold = threshold_of([tail.meanings.get(name) for name in outputs])
    faults = [tail.faults[name] for name in outputs if name in tail.faults]
    if faults or not decided:
        fault = prediction_fault(faults[0] if faults else f"{calls[-1]} names no class", scores)
        remedy = f"To judge an output that is known to keep them, give {output_flags([*decided][:1])}."
        return Predictions(NetcapError(fault.cause, remedy) if decided else fault, threshold)
    own = [labels for name, labels in decided.items() if isinstance(tail.meanings[name], Labels)]
    tables = {tuple(each.table) for each in own if each.looked_up and not each.is_progression}
    return Predictions(None, threshold, sum(map(len, tables)))


class _TailFollower:
    def __init__(self, lowering: Lowering) -> None:
        self.file, self.tensors = lowering.file, lowering.tensors
        self.writers = {name: call for call in lowering.plan.wiring.calls for name in call.writes}
        self.computed = lowering.plan.wiring.computed
        # What the tail's own operators note does not concern the network.
        self.tensors.notes = {}
        self.meanings: dict[str, Meaning] = {}
        # For a tensor of which nothing is known, the first operator on the way to it that is to blame.
        self.faults: dict[str, str] = {}

    def start(self, port: Port, alone: bool) -> None:
        assert port.node is not None
        classes, outer = port.node.size, port.batch.outer if port.batch else 1
        examples = self.tensors.nodes[port.name].size // classes
        # Two views of scores with several axes may hold the classes in different orders.
        if outer in (1, classes) and (alone or max(port.node.shape, default=1) == classes):
            marks = np.array([-math.inf, 0.0, math.inf])
            self.meanings[port.name] = Scores(classes, examples if outer > 1 else 1, marks)
        else:
            self.faults[port.name] = f"the classes of {port.name!r} lie along several axes"

    def follow(self, call: Call) -> None:
        faults = [self.faults[name] for name in call.value_inputs if name in self.faults]
        try:
            self._read_inputs(call)
            require(not faults)
            self.meanings.update(self._results(call))
        except (NotKnownToKeep, NetcapError):
            self.faults.update(dict.fromkeys(call.writes, [*faults, f"{call} is not known to keep them"][0]))
            # Its shape may still be read.
            with suppress(NotKnownToKeep, NetcapError):
                self._read_inputs(call)
                require(call.writes[0] in self.computed and call.needs_only_shape(()))
                self.tensors.add(call)

    def _read_inputs(self, call: Call) -> None:
        for name in call.reads:
            if name in self.file.initializers and name not in self.tensors.constants:
                self.tensors.constants[name] = self.file.tensor(self.file.initializers[name], name)
        require(all(name in self.tensors.constants or name in self.tensors.nodes for name in call.reads))

    def _results(self, call: Call) -> Mapping[str, Meaning]:
        if call.writes[0] not in self.computed:
            require(call.record.folds)
            self.tensors.add(call)
            return {}
        call.schema()
        require(call.operator in RULES)
        require(all(name in self.meanings for name in call.value_inputs if name in self.computed))
        results = RULES[call.operator](TailCall(call, self.tensors, self.meanings))
        require(not any(call.outputs[len(results) :]))
        return dict(zip(call.outputs, results, strict=False))

    def decision(self, output: str) -> Labels | None:
        """The class that an output names. A single score does so by its sign, or as a probability."""
        meaning = self.meanings.get(output)
        if not isinstance(meaning, Scores):
            return meaning if isinstance(meaning, Labels) else None
        if not meaning.rises:
            self.faults[output] = f"{meaning.turned_by} reverses their order"
        elif meaning.classes > 1:
            return largest(meaning)
        elif meaning.has_threshold:
            return above_middle(meaning, np.arange(2))
        else:
            self.faults[output] = f"{self.writers[output]} leaves open where the threshold lies"
        return None
