"""Convolutions for many passes of signed values: weights are read once, and patches are planned once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netcap.engine.arithmetic import Arithmetic, Signed
from netcap.engine.runs import Runs
from netcap.graph.convolution import Convolution, patch_table
from netcap.graph.nodes import Graph, Node
from netcap.graph.primitives import Operation
from netcap.options import Shape
from netcap.weights.tensors import Array

# So many entries of weights and of tables stay in memory. Any further matrix is streamed for each batch.
_MOST_ENTRIES = 2**25
# Patches are gathered in pieces of this size, which the product then finds in the processor's cache.
_PATCH_ENTRIES = 2**17
_FEWEST_PATCHES = 256


def with_resident_weights(graph: Graph) -> Graph:
    """The same graph, node for node, with the weights of its convolutions in memory."""
    operations: dict[Node, Operation] = {}
    room = _MOST_ENTRIES
    for node in graph.nodes:
        operation = node.operation
        if type(operation) is Convolution:
            entries = operation.matrix.tensor.size + operation.kernel_taps * math.prod(node.shape[2:])
            if entries <= room:
                room -= entries
                operations[node] = ResidentConvolution(operation.matrix, operation.axes, node.inputs[0].shape[2:])
    return graph.with_operations(operations)


@dataclass(frozen=True, eq=False)
class ResidentConvolution(Convolution):
    """A convolution with its weights in memory. It keeps the channels last, so that a patch is a few long stretches."""

    # The spatial sizes of its input.
    sizes: Shape

    def apply_each(
        self, arithmetics: Sequence[Arithmetic], inputs: Sequence[Sequence[Runs]], shape: Shape
    ) -> list[Runs]:
        if not all(isinstance(arithmetic, Signed) for arithmetic in arithmetics):
            return super().apply_each(arithmetics, inputs, shape)
        return [Runs.of(self._convolved(own[0].full(), shape), shape) for own in inputs]

    def transposed(self, shapes: Sequence[Shape]) -> list[Operation]:
        return [self._way_back]

    @cached_property
    def _way_back(self) -> Operation:
        return self.transposed_for(
            self.sizes, lambda plain, sizes: ResidentConvolution(plain.matrix, plain.axes, sizes)
        )

    @cached_property
    def _weights(self) -> Array:
        """Of shape (groups, taps × channels of a group, outputs of a group)."""
        matrix = self.matrix
        by_tap = matrix.whole().reshape(matrix.groups, matrix.rows, -1, self.kernel_taps).transpose(0, 3, 2, 1)
        return np.ascontiguousarray(by_tap, np.float64).reshape(matrix.groups, matrix.columns, matrix.rows)

    @cached_property
    def _table(self) -> Array | None:
        """The position that each output reads at each tap. None if each reads just its own."""
        table = np.ascontiguousarray(patch_table(1, self.axes, self.sizes).T)
        own = table.shape == (math.prod(self.sizes), 1) and (table[:, 0] == np.arange(len(table))).all()
        return None if own else table

    def _convolved(self, x: Array, shape: Shape) -> Array:
        examples, channels, table = len(x), x.shape[2], self._table
        images = np.moveaxis(x, 2, -1).reshape(examples * shape[0], -1, channels)
        result = np.empty((len(images), math.prod(shape[2:]), shape[1]))
        if table is None:
            self._multiply(images.reshape(-1, 1, channels), result.reshape(-1, shape[1]))
        else:
            # PADDING is -1, so it reads the position of zeros at the end.
            padded = np.empty((len(images), images.shape[1] + 1, channels))
            padded[:, :-1], padded[:, -1] = images, 0.0
            patches = max(_PATCH_ENTRIES // (self.kernel_taps * channels), _FEWEST_PATCHES)
            image_step = max(1, patches // len(table))
            for image in range(0, len(images), image_step):
                for first in range(0, len(table), patches):
                    some, outputs = slice(image, image + image_step), slice(first, first + patches)
                    gathered = padded[some].take(table[outputs], 1, mode="wrap")
                    self._multiply(gathered.reshape(-1, table.shape[1], channels), result[some, outputs])
        return np.moveaxis(result.reshape(examples, shape[0], *shape[2:], shape[1]), -1, 2)

    def _multiply(self, patches: Array, out: Array) -> None:
        """From (patches, taps, channels) into contiguous (patches, outputs)."""
        weights, (count, taps, channels) = self._weights, patches.shape
        groups, out = len(weights), out.reshape(count, -1)
        if groups == 1:
            np.matmul(patches.reshape(count, -1), weights[0], out=out)
        elif groups == channels == out.shape[1]:
            np.einsum("ntc,tc->nc", patches, np.ascontiguousarray(weights[:, :, 0].T), out=out)
        else:
            by_group = patches.reshape(count, taps, groups, -1).transpose(2, 0, 1, 3).reshape(groups, count, -1)
            out[:] = (by_group @ weights).transpose(1, 0, 2).reshape(count, -1)
