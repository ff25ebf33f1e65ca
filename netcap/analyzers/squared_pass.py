"""The path norm as the usual script computes it: square the parameters, and run the network on ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from netcap.analyzers.flow import Flow
from netcap.analyzers.subject import Subject
from netcap.analyzers.survey import survey_norms
from netcap.engine.arithmetic import Arithmetic
from netcap.engine.masses import Masses
from netcap.engine.runs import Runs
from netcap.graph.primitives import Maximum, Stencil
from netcap.graph.windows import Taps
from netcap.layering.layers import find_layers
from netcap.options import Shape

_SQUARES = Flow(2.0, with_bias=True, pools_take_largest=True)


@dataclass(frozen=True, eq=False)
class _MeanOfMasses(Stencil):
    """An average, whose weights are no parameters, and so are not squared. Biases pass it as ever."""

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        axes = (
            {axis: _rooted(taps) for axis, taps in self.axes.items()} if isinstance(arithmetic, Masses) else self.axes
        )
        return Stencil(axes).apply(arithmetic, inputs, shape)


def _rooted(taps: Taps) -> Taps:
    return taps if taps.weights is None else Taps(taps.positions, np.sqrt(np.abs(taps.weights)))


def log_squared_pass(subject: Subject) -> float:
    graph = subject.model.graph
    means = {node: _MeanOfMasses(node.operation.axes) for node in graph.nodes if type(node.operation) is Stencil}
    if any(isinstance(node.operation, Stencil | Maximum) for node in graph.nodes):
        subject.note(
            "In squared_pass a max-pool takes its largest mass and an average the mean, "
            "so it can differ from phi_with_bias at p = 2, which counts every path."
        )
    layering = find_layers(graph.with_operations(means))
    survey = survey_norms(
        layering, replace(subject.options, p=2.0), [_SQUARES], subject.why_not_chain, subject.progress
    )
    return survey.at_outputs[_SQUARES].total
