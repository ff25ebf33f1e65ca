"""The one primitive with stored weights. A dense layer is a convolution with no spatial axes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from netcap.engine import threads
from netcap.engine.arithmetic import Arithmetic
from netcap.engine.products import multiply
from netcap.engine.runs import Index, Runs
from netcap.graph.primitives import Operation
from netcap.graph.windows import PADDING, Taps
from netcap.options import Shape
from netcap.weights.matrices import Matrix
from netcap.weights.tensors import Array, Tensor

# The columns of one product hold at most this many entries. Beyond that, the weights are read again.
_COLUMN_ENTRIES = 2**22


@dataclass(frozen=True)
class _Patches:
    """What the kernel sees of one tensor, at each distinct output position."""

    source: Array  # (channels, stored positions)
    table: Array  # (kernel taps, outputs): a stored position, or PADDING
    grid: Shape  # the outputs as (examples, rows, *spatial runs)
    index: tuple[Index, ...]


@dataclass(frozen=True, eq=False)
class Convolution(Operation):
    """From (rows, channels, *spatial). The matrix has one column for each channel of a group and kernel tap."""

    matrix: Matrix
    axes: tuple[Taps, ...]

    def apply_each(
        self, arithmetics: Sequence[Arithmetic], inputs: Sequence[Sequence[Runs]], shape: Shape
    ) -> list[Runs]:
        results = [Runs.shared(arithmetic.zero, shape) for arithmetic in arithmetics]
        patches = {
            lane: self._patches(own[0])
            for lane, own in enumerate(inputs)
            if own[0].values.size > 1 or own[0].values.item() != arithmetics[lane].zero
        }
        pieces: dict[int, list[Array]] = defaultdict(list)
        matrix = self.matrix.opened()
        for batch in self._batches(patches):
            lanes_of: dict[Arithmetic, list[int]] = defaultdict(list)
            for lane in batch:
                lanes_of[arithmetics[lane].product_sharer].append(lane)
            products = [
                arithmetic.product(
                    _Operands(matrix, [patches[i].source for i in lanes], [batch[i] for i in lanes]),
                    matrix.tensor,
                )
                for arithmetic, lanes in lanes_of.items()
            ]
            for (arithmetic, lanes), total in zip(lanes_of.items(), multiply(matrix, products), strict=True):
                arithmetic.check(total, matrix.tensor)
                first = 0
                for lane in lanes:
                    count = batch[lane].shape[1]
                    pieces[lane].append(total.reshape(shape[1], -1)[:, first : first + count])
                    first += count
        for lane, parts in pieces.items():
            joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
            values = np.moveaxis(joined.reshape(shape[1], *patches[lane].grid), 0, 2)
            results[lane] = Runs(values, shape, patches[lane].index)
        return results

    def transposed(self, shapes: Sequence[Shape]) -> list[Operation]:
        return [self.transposed_for(shapes[0][2:])]

    def transposed_for(self, sizes: Shape) -> Convolution:
        """For an input of these spatial sizes."""
        axes = tuple(taps.transposed_by_tap(size) for taps, size in zip(self.axes, sizes, strict=True))
        return Convolution(self.matrix.with_channels_swapped(self.kernel_taps), axes)

    @property
    def kernel_taps(self) -> int:
        return math.prod(taps.positions.shape[1] for taps in self.axes)

    @property
    def parameters(self) -> Mapping[str, Tensor]:
        return {"weight": self.matrix.tensor}

    def with_parameters(self, parameters: Mapping[str, Tensor]) -> Operation:
        return Convolution(replace(self.matrix, tensor=parameters["weight"]), self.axes)

    def _patches(self, x: Runs) -> _Patches:
        values = x.spelled_out([1]).values
        on_runs = [taps.on(x, axis) for axis, taps in enumerate(self.axes, start=2)]
        axes = [taps for taps, _ in on_runs]
        table = patch_table(values.shape[0] * values.shape[1], axes, values.shape[3:])
        grid, index = (*values.shape[:2], *map(len, axes)), (x.index[0], None, *(runs for _, runs in on_runs))
        return _Patches(np.moveaxis(values, 2, 0).reshape(x.shape[1], -1), table, grid, index)

    def _batches(self, patches: dict[int, _Patches]) -> Iterator[dict[int, Array]]:
        """The lanes' tables, cut and packed so that each batch makes columns of bounded size."""
        capacity = max(16, _COLUMN_ENTRIES // (self.matrix.groups * self.matrix.columns))
        batch: dict[int, Array] = {}
        for lane, own in patches.items():
            for first in range(0, own.table.shape[1], capacity):
                part = own.table[:, first : first + capacity]
                if sum(table.shape[1] for table in batch.values()) + part.shape[1] > capacity:
                    yield batch
                    batch = {}
                batch[lane] = part
        if batch:
            yield batch


def patch_table(images: int, axes: Sequence[Taps], sizes: Shape) -> Array:
    """For each kernel tap and each output, the position that it reads, or PADDING. All three are in row-major order."""
    table = np.arange(images)[None]
    for taps, size in zip(axes, sizes, strict=True):
        outer, inner = table[:, None, :, None], taps.positions.T[None, :, None, :]
        table = np.where((outer == PADDING) | (inner == PADDING), PADDING, outer * size + inner)
        table = table.reshape(table.shape[0] * table.shape[1], -1)
    return table


class _Operands:
    """Lays out, side by side, what the kernel sees of several tensors."""

    def __init__(self, matrix: Matrix, sources: Sequence[Array], tables: Sequence[Array]) -> None:
        self.matrix = matrix
        # Of each source, only the stretch that its table reads is copied.
        self.tensors: list[Array] = []
        self.offsets, shifted = [0], []
        for source, table in zip(sources, tables, strict=True):
            last = max(table.max(), 0)
            first = table.min(initial=last, where=table != PADDING)
            self.tensors.append(source[:, first : last + 1])
            shifted.append(np.where(table == PADDING, PADDING, table - first + self.offsets[-1]))
            self.offsets.append(self.offsets[-1] + last + 1 - first)
        self.positions = np.concatenate(shifted, axis=1)

    def columns(self, padding: float) -> Array:
        channels, width = len(self.tensors[0]), self.offsets[-1]
        # PADDING is -1, so it reads the extra column at the end.
        joined = np.empty((channels, width + 1))
        joined[:, -1] = padding
        in_place = self.positions.shape == (1, width) and (self.positions == np.arange(width)).all()
        columns = joined[:, :-1] if in_place else np.empty((channels, *self.positions.shape))

        def fill(rows: slice) -> None:
            for i, tensor in enumerate(self.tensors):
                joined[rows, self.offsets[i] : self.offsets[i + 1]] = tensor[rows]
            if not in_place:
                joined[rows].take(self.positions, 1, columns[rows], "wrap")

        threads.in_parts(fill, channels, columns.size)
        return columns.reshape(self.matrix.groups, self.matrix.columns, -1)
