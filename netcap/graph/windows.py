"""Which input positions each output position reads, along one axis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from netcap import limits
from netcap.engine.runs import Index, Runs, find_runs
from netcap.errors import NetcapError, ShapeError
from netcap.weights.tensors import Array

PADDING = -1


@dataclass(frozen=True, eq=False)
class Taps:
    """A table whose row i lists the positions that output i reads, or PADDING, perhaps with fixed weights."""

    positions: Array
    weights: Array | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def on(self, x: Runs, axis: int) -> tuple[Taps, Index]:
        """The distinct rows, in terms of where x stores its entries, and the runs of the result."""
        stored = np.where(self.positions == PADDING, PADDING, x.locate(axis, self.positions))
        if self.weights is None:
            firsts, index = find_runs(stored)
            return Taps(stored[firsts]), index
        firsts, index = find_runs(stored, self.weights)
        return Taps(stored[firsts], self.weights[firsts]), index

    def transposed(self, size: int) -> Taps:
        """The same edges from their other end: row i lists the outputs that read position i of `size`."""
        outputs, taps = np.nonzero(self.positions != PADDING)
        order = np.argsort(self.positions[outputs, taps], kind="stable")
        outputs, taps = outputs[order], taps[order]
        rows = self.positions[outputs, taps]
        columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
        width = int(columns.max(initial=0)) + 1
        limits.WINDOW_ENTRIES.check(size * width, "the way back through a step that repeats entries")
        positions = np.full((size, width), PADDING)
        positions[rows, columns] = outputs
        if self.weights is None:
            return Taps(positions)
        weights = np.ones((size, width))
        weights[rows, columns] = self.weights[outputs, taps]
        return Taps(positions, weights)

    def transposed_by_tap(self, size: int) -> Taps:
        """The same for a kernel, whose taps keep their columns. No tap reads one position for two outputs."""
        outputs, taps = np.nonzero(self.positions != PADDING)
        limits.WINDOW_ENTRIES.check(size * self.positions.shape[1], "the way back through a convolution")
        positions = np.full((size, self.positions.shape[1]), PADDING)
        positions[self.positions[outputs, taps], taps] = outputs
        assert np.count_nonzero(positions != PADDING) == len(outputs)
        return Taps(positions)


@dataclass(frozen=True)
class Window:
    """A kernel that slides along one axis."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    ceil: bool = False

    def __post_init__(self) -> None:
        if min(self.kernel, self.stride, self.dilation) < 1 or min(self.before, self.after) < 0:
            raise ShapeError("a kernel, stride or dilation is below 1, or a padding below 0")
        limits.UNITS.check(max(self.span, self.stride, self.before, self.after), "a window, stride or padding")

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def shortfall(self, size: int) -> int:
        """The positions that an axis lacks for one output at each stride."""
        return (-(-size // self.stride) - 1) * self.stride + self.span - size

    def same(self, size: int, extra_first: bool = False) -> Window:
        """Padded so that there is one output for each stride."""
        total = max(0, self.shortfall(size))
        before = total - total // 2 if extra_first else total // 2
        return Window(self.kernel, self.stride, self.dilation, before, total - before)

    def _reach(self, size: int) -> Array:
        room = size + self.before + self.after - self.span
        count = (-(-room // self.stride) if self.ceil else room // self.stride) + 1
        if self.ceil and (count - 1) * self.stride >= size + self.before:
            count -= 1
        if count < 1:
            raise ShapeError(f"a window of {self.span} does not fit an axis of size {size}")
        return self._grid(count, self.stride, self.dilation, -self.before)

    def _grid(self, count: int, step: int, tap_step: int, origin: int) -> Array:
        limits.WINDOW_ENTRIES.check(count * self.kernel, "the result")
        return np.add.outer(np.arange(count) * step + origin, np.arange(self.kernel) * tap_step)

    def overhangs(self, size: int) -> bool:
        return bool(self._reach(size).max() >= size + self.after)

    def taps(self, size: int) -> Taps:
        reach = self._reach(size)
        return Taps(np.where((reach >= 0) & (reach < size), reach, PADDING))

    def pool_taps(self, size: int) -> Taps:
        taps = self.taps(size)
        if (taps.positions == PADDING).all(axis=1).any():
            raise NetcapError("a pooling window holds nothing but padding", "Use less padding than the kernel spans.")
        return taps

    def average_taps(self, size: int, count_padding: bool, count_overhang: bool = False) -> Taps:
        """The taps of an average pool. The overhang, which a ceiling adds, can only count if the padding does."""
        positions = self.pool_taps(size).positions
        counted = (self._reach(size) < size + self.after) | count_overhang if count_padding else positions != PADDING
        return Taps(positions, np.broadcast_to(1 / counted.sum(axis=1, keepdims=True), positions.shape))

    def transposed_taps(self, size: int, count: int) -> Taps:
        """The taps of a transposed convolution with `count` outputs."""
        if count < 1:
            raise ShapeError("the padding leaves no output")
        source, remainder = np.divmod(self._grid(count, 1, -self.dilation, self.before), self.stride)
        return Taps(np.where((remainder == 0) & (source >= 0) & (source < size), source, PADDING))


def whole_axis(size: int, weight: float | None = None) -> Taps:
    """One output that reads every position."""
    return Taps(np.arange(size)[None], None if weight is None else np.broadcast_to(weight, (1, size)))
