"""Convolution, the one primitive with stored weights. A dense layer is one with no spatial axes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from netcap.engine import threads
from netcap.engine.arithmetic import Arithmetic, Operands
from netcap.engine.products import multiply
from netcap.engine.runs import Index, Runs
from netcap.graph.primitives import Operation, Stencil, WithoutParameters
from netcap.graph.windows import PADDING, Taps
from netcap.options import Shape
from netcap.weights.matrices import Matrix
from netcap.weights.tensors import Array, Tensor

# The columns of one product hold at most this many entries. Beyond that, the weights are read again.
_COLUMN_ENTRIES = 2**22


@dataclass(frozen=True)
class _PatchPlan:
    """What the kernel sees at each distinct output position, for inputs that have the same runs."""

    table: Array  # (kernel taps, outputs): a stored position, or PADDING
    grid: Shape  # the outputs as (examples, rows, *spatial runs)
    index: tuple[Index, ...]


@dataclass(frozen=True, eq=False)
class Convolution(Operation):
    """Convolves a tensor of (rows, channels, *spatial). The matrix has a column for each tap and channel of a group."""

    matrix: Matrix
    axes: tuple[Taps, ...]

    @property
    def weights_per_entry(self) -> int:
        return self.matrix.columns

    def apply_each(
        self, arithmetics: Sequence[Arithmetic], inputs: Sequence[Sequence[Runs]], shape: Shape
    ) -> list[Runs]:
        # By the number of their arithmetic. An input that is zero everywhere needs no product.
        live = {i: x for i, (x,) in enumerate(inputs) if x.values.size > 1 or x.values.item() != arithmetics[i].zero}
        results = (self._sliding if self.axes else self._dense)(arithmetics, live, shape) if live else {}
        return [results.get(i) or Runs.shared(arithmetic.zero, shape) for i, arithmetic in enumerate(arithmetics)]

    def _dense(self, arithmetics: Sequence[Arithmetic], inputs: dict[int, Runs], shape: Shape) -> dict[int, Runs]:
        matrix = self.matrix.opened()
        totals = _products(matrix, arithmetics, inputs, lambda some: _Vectors(matrix, [inputs[i] for i in some]))
        return {
            i: Runs(totals[i].T.reshape(*x.values.shape[:2], shape[1]), shape, (x.index[0], None))
            for i, x in inputs.items()
        }

    def _sliding(self, arithmetics: Sequence[Arithmetic], inputs: dict[int, Runs], shape: Shape) -> dict[int, Runs]:
        matrix, plans = self.matrix.opened(), self._plans(inputs)
        sources = {i: np.moveaxis(x.spelled_out([1]).values, 2, 0).reshape(x.shape[1], -1) for i, x in inputs.items()}

        def totals_of(tables: dict[int, Array]) -> dict[int, Array]:
            return _products(
                matrix, arithmetics, tables, lambda some: _Patches(matrix, [(sources[i], tables[i]) for i in some])
            )

        pieces: dict[int, list[Array]] = defaultdict(list)
        for tables in self._batches(plans):
            for i, total in totals_of(tables).items():
                pieces[i].append(total)
        results = {}
        for i, parts in pieces.items():
            joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
            results[i] = Runs(np.moveaxis(joined.reshape(shape[1], *plans[i].grid), 0, 2), shape, plans[i].index)
        return results

    def transposed(self, shapes: Sequence[Shape]) -> list[Operation]:
        return [self.transposed_for(shapes[0][2:], lambda convolution, sizes: convolution)]

    def transposed_for(self, sizes: Shape, prepare: Callable[[Convolution, Shape], Convolution]) -> Operation:
        """The transpose, for an input of these sizes. `prepare` gets the convolution in it, and its input's sizes."""
        outputs = tuple(map(len, self.axes))
        if 2 * math.prod(outputs) > math.prod(sizes):
            axes = tuple(taps.transposed_by_tap(size) for taps, size in zip(self.axes, sizes, strict=True))
            return prepare(Convolution(self.matrix.with_channels_swapped(self.kernel_taps), axes), outputs)
        in_place = tuple(Taps(np.arange(size)[:, None]) for size in outputs)
        edges = [Taps(taps.positions.T.reshape(-1, 1)).transposed(n) for taps, n in zip(self.axes, sizes, strict=True)]
        by_tap = prepare(Convolution(self.matrix.with_channels_swapped(1), in_place), outputs)
        return _StridedTranspose(self, by_tap, Stencil(dict(enumerate(edges, start=2))))

    @property
    def kernel_taps(self) -> int:
        return math.prod(taps.positions.shape[1] for taps in self.axes)

    @property
    def parameters(self) -> Mapping[str, Tensor]:
        return {"weight": self.matrix.tensor}

    def with_parameters(self, parameters: Mapping[str, Tensor]) -> Operation:
        return Convolution(replace(self.matrix, tensor=parameters["weight"]), self.axes)

    def _plans(self, inputs: dict[int, Runs]) -> dict[int, _PatchPlan]:
        """Masses of different meanings mostly have the same runs, and then share a plan."""
        by_layout: dict[object, _PatchPlan] = {}
        plans = {}
        for i, x in inputs.items():
            layout = (x.values.shape, *(index is None or index.tobytes() for index in x.index))
            plans[i] = by_layout[layout] = by_layout.get(layout) or self._plan(x)
        return plans

    def _plan(self, x: Runs) -> _PatchPlan:
        examples, rows, _, *sizes = x.values.shape
        on_runs = [taps.on(x, axis) for axis, taps in enumerate(self.axes, start=2)]
        axes = [taps for taps, _ in on_runs]
        index = (x.index[0], None, *(runs for _, runs in on_runs))
        return _PatchPlan(patch_table(examples * rows, axes, tuple(sizes)), (examples, rows, *map(len, axes)), index)

    def _batches(self, plans: dict[int, _PatchPlan]) -> Iterator[dict[int, Array]]:
        """The tables, cut and packed so that each batch makes columns of bounded size."""
        capacity = max(16, _COLUMN_ENTRIES // (self.matrix.groups * self.matrix.columns))
        batch: dict[int, Array] = {}
        for i, plan in plans.items():
            for first in range(0, plan.table.shape[1], capacity):
                part = plan.table[:, first : first + capacity]
                if sum(table.shape[1] for table in batch.values()) + part.shape[1] > capacity:
                    yield batch
                    batch = {}
                batch[i] = part
        if batch:
            yield batch


@dataclass(frozen=True, eq=False)
class _StridedTranspose(WithoutParameters):
    """As a convolution, the way back through a stride would mostly read padding. So this weighs first, then sums."""

    forward: Convolution
    # What each output sends to each channel and kernel tap.
    by_tap: Convolution
    # Sums that, along axes which list (tap, output).
    summing: Stencil

    def apply(self, arithmetic: Arithmetic, inputs: Sequence[Runs], shape: Shape) -> Runs:
        kernel, outputs = [taps.positions.shape[1] for taps in self.forward.axes], inputs[0].shape[2:]
        (sent,) = self.by_tap.apply_each([arithmetic], [inputs], (shape[0], shape[1] * math.prod(kernel), *outputs))
        paired = [axis + offset for axis in range(2, len(shape)) for offset in (0, len(kernel))]
        sent = sent.reshaped((*shape[:2], *kernel, *outputs)).transposed([0, 1, *paired])
        sent = sent.reshaped((*shape[:2], *(taps * size for taps, size in zip(kernel, outputs, strict=True))))
        return self.summing.apply(arithmetic, [sent], shape)

    def transposed(self, shapes: Sequence[Shape]) -> list[Operation]:
        return [self.forward]


def _products(
    matrix: Matrix, arithmetics: Sequence[Arithmetic], numbers: Iterable[int], lay_out: Callable[[list[int]], Operands]
) -> dict[int, Array]:
    """For the arithmetics of these numbers, (the matrix's rows, outputs), all from one reading of the weights."""
    sharing: dict[Arithmetic, list[int]] = {}
    for i in numbers:
        sharing.setdefault(arithmetics[i].product_sharer, []).append(i)
    operands = [lay_out(some) for some in sharing.values()]
    products = [arithmetic.product(own, matrix.tensor) for arithmetic, own in zip(sharing, operands, strict=True)]
    results: dict[int, Array] = {}
    for (arithmetic, some), own, total in zip(sharing.items(), operands, multiply(matrix, products), strict=True):
        arithmetic.check(total, matrix.tensor)
        total = total.reshape(-1, total.shape[2])
        results |= {i: total[:, part] for i, part in zip(some, own.parts, strict=True)}
    return results


def _side_by_side(widths: Iterable[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(accumulate(widths, initial=0))]


def patch_table(images: int, axes: Sequence[Taps], sizes: Shape) -> Array:
    """For each kernel tap and each output, the position that it reads, or PADDING. All three are in row-major order."""
    table = np.arange(images)[None]
    for taps, size in zip(axes, sizes, strict=True):
        outer, inner = table[:, None, :, None], taps.positions.T[None, :, None, :]
        table = np.where((outer == PADDING) | (inner == PADDING), PADDING, outer * size + inner)
        table = table.reshape(table.shape[0] * table.shape[1], -1)
    return table


class _Vectors:
    """Lays out, side by side, the rows that a dense layer reads of several tensors."""

    def __init__(self, matrix: Matrix, tensors: Sequence[Runs]) -> None:
        self.parts = _side_by_side(len(x.values) * x.values.shape[1] for x in tensors)
        rows = np.empty((self.parts[-1].stop, matrix.groups * matrix.columns))
        for x, part in zip(tensors, self.parts, strict=True):
            # A single stored channel stands for all, and is broadcast.
            values = x.values if x.index[1] is None else x.spelled_out([1]).values
            rows[part] = values.reshape(-1, values.shape[2])
        self.tensors = [rows]
        self._columns = rows.T.reshape(matrix.groups, matrix.columns, -1)

    def columns(self, padding: float) -> Array:
        return self._columns


class _Patches:
    """Lays out, side by side, what the kernel sees of several tensors, each (channels, positions) with its table."""

    def __init__(self, matrix: Matrix, sources: Sequence[tuple[Array, Array]]) -> None:
        self.matrix = matrix
        self.parts = _side_by_side(table.shape[1] for _, table in sources)
        # Of each source, only the stretch that its table reads is copied.
        self.tensors: list[Array] = []
        self.offsets, shifted = [0], []
        for source, table in sources:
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
