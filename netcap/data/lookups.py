"""Lets a pass read rows of a table directly, where the graph multiplies the table with a one-hot encoding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from netcap.engine.arithmetic import Arithmetic
from netcap.engine.runs import Runs
from netcap.graph.columns import OneHot
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Graph, Node
from netcap.graph.primitives import Reshape
from netcap.options import Shape
from netcap.weights.tensors import Array


@dataclass(frozen=True, eq=False)
class _Lookup(Convolution):
    """The product of a table and an encoding. Its input is the indices, and it only computes values."""

    encoding: OneHot

    @property
    def weights_per_entry(self) -> int:
        return 0

    @cached_property
    def _table(self) -> Array:
        return np.transpose(self.matrix.whole()[0])

    def apply_each(
        self, arithmetics: Sequence[Arithmetic], inputs: Sequence[Sequence[Runs]], shape: Shape
    ) -> list[Runs]:
        ((indices,),) = inputs
        units, known = self.encoding.units_of(indices.full())
        rows = np.where(known[..., None], self._table[units].astype(np.float64), 0.0)
        return [Runs.of(rows.reshape(-1, *shape), shape)]


def with_direct_lookups(graph: Graph) -> Graph:
    """The same function, whose cost for each example does not grow with its tables."""
    if not any(isinstance(node.operation, OneHot) for node in graph.nodes):
        return graph
    return graph.rewritten(_direct).pruned()


def _direct(node: Node, inputs: tuple[Node, ...]) -> Node:
    operation = node.operation
    if isinstance(operation, Convolution) and not operation.axes:
        source = inputs[0]
        while isinstance(source.operation, Reshape):
            source = source.inputs[0]
        if isinstance(source.operation, OneHot) and source.shape[-1] == operation.matrix.columns:
            return replace(node, operation=_Lookup(operation.matrix, (), source.operation), inputs=source.inputs)
    return replace(node, inputs=inputs)
