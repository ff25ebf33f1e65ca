"""Bounds a convolution's norm by that of a circular one that contains it (Sedghi, Gupta and Long 2019)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netcap.graph.walk import Progress
from netcap.graph.windows import PADDING, Taps
from netcap.lipschitz_bounds.upper.matrices import spectral_norm
from netcap.options import Shape
from netcap.weights.tensors import Array

# On a longer axis, so many frequencies for each step that the kernel spans stand for all. That costs 0.12%.
_FREQUENCIES_PER_STEP = 32
_BATCH_ENTRIES = 2**16


@dataclass(frozen=True)
class _SlidingAxis:
    """A convolution along one axis, as one of stride 1 whose channels include the phases of the stride."""

    # The taps that ever read an entry, and for each its phases and how far it reaches.
    taps: Array
    output_phases: Array
    input_phases: Array
    offsets: Array
    # The length of a circle on which no tap wraps round to an entry.
    circle: int

    @property
    def frequencies(self) -> int:
        return min(self.circle, max(1, _FREQUENCIES_PER_STEP * int(np.ptp(self.offsets))))

    @property
    def between_frequencies(self) -> float:
        """How much larger the norm can be at a frequency that is not tried, by the inequality of M. Riesz."""
        if self.frequencies == self.circle:
            return 0.0
        return -math.log(math.cos(math.pi * int(np.ptp(self.offsets)) / (2 * self.frequencies)))


def convolution_norm(kernel: Array, axes: Sequence[Taps], sizes: Shape, progress: Progress) -> float:
    """A bound for an input of these sizes. The kernel is (groups, outputs, channels, *taps), with moderate entries."""
    if any((taps.positions == PADDING).all() for taps in axes):
        return -math.inf
    if not axes:
        return spectral_norm(kernel)
    along = [_axis(taps, size) for taps, size in zip(axes, sizes, strict=True)]
    matrices, offsets = _by_offset(kernel, along)
    if len(matrices) == 1:
        return spectral_norm(matrices[0])
    turns = _frequencies([axis.frequencies for axis in along])
    largest, step = -math.inf, max(1, _BATCH_ENTRIES // matrices[0].size)
    for first in range(0, len(turns), step):
        angles = 2 * math.pi * (turns[first : first + step] @ offsets.T % 1)
        symbols = np.empty((len(angles), *matrices.shape[1:]), np.complex128)
        symbols.real, symbols.imag = (np.tensordot(wave(angles), matrices, 1) for wave in (np.cos, np.sin))
        largest = spectral_norm(symbols, at_least=largest)
        progress(first / len(turns))
    return largest + sum(axis.between_frequencies for axis in along)


def _axis(taps: Taps, size: int) -> _SlidingAxis:
    reads = taps.positions != PADDING
    used = np.flatnonzero(reads.any(axis=0))
    output_stride, input_stride = _strides(taps, size)
    first_outputs = reads[:, used].argmax(axis=0)
    output_steps, output_phases = np.divmod(first_outputs, output_stride)
    input_steps, input_phases = np.divmod(taps.positions[first_outputs, used], input_stride)
    offsets = input_steps - output_steps

    steps, phases = np.divmod(np.arange(len(taps))[:, None], output_stride)
    slid = (steps + offsets) * input_stride + input_phases
    slid = np.where((phases == output_phases) & (slid >= 0) & (slid < size), slid, PADDING)
    if (slid != taps.positions[:, used]).any():
        raise TypeError("these taps are not those of a kernel that slides, so its frequencies do not bound it")

    inputs, outputs = -(-size // input_stride), -(-len(taps) // output_stride)
    circle = max(inputs - min(offsets.min(), 0), outputs + max(offsets.max(), 0))
    # A dilated kernel is several plain ones, on interleaved parts of the axis.
    offsets -= offsets.min()
    dilation = math.gcd(*offsets.tolist()) or 1
    return _SlidingAxis(
        used, _ranks(output_phases), _ranks(input_phases), offsets // dilation, -(-int(circle) // dilation)
    )


def _strides(taps: Taps, size: int) -> tuple[int, int]:
    """How far the output and the input move between two uses of a tap. If none is used twice, all is a phase."""
    for positions in taps.positions.T:
        outputs = np.flatnonzero(positions != PADDING)
        if len(outputs) > 1:
            return int(outputs[1] - outputs[0]), int(positions[outputs[1]] - positions[outputs[0]])
    return len(taps), size


def _ranks(values: Array) -> Array:
    return np.asarray(np.unique(values, return_inverse=True)[1])


def _by_offset(kernel: Array, along: Sequence[_SlidingAxis]) -> tuple[Array, Array]:
    """For each offset a matrix of (groups, phases × outputs, phases × channels), and those offsets."""

    def each_tap(per_axis: Sequence[Array]) -> Array:
        return np.stack(np.meshgrid(*per_axis, indexing="ij"), axis=-1).reshape(-1, len(along))

    def numbered(per_axis: Sequence[Array]) -> tuple[Array, Array]:
        distinct, numbers = np.unique(each_tap(per_axis), axis=0, return_inverse=True)
        return distinct, numbers.ravel()

    offsets, offset = numbered([axis.offsets for axis in along])
    output_phases, output_phase = numbered([axis.output_phases for axis in along])
    input_phases, input_phase = numbered([axis.input_phases for axis in along])
    groups, outputs, channels = kernel.shape[:3]
    matrices = np.zeros((len(offsets), groups, len(output_phases), outputs, len(input_phases), channels))
    for i, tap in enumerate(each_tap([axis.taps for axis in along])):
        matrices[offset[i], :, output_phase[i], :, input_phase[i]] += kernel[:, :, :, *tap]
    return matrices.reshape(len(offsets), groups, len(output_phases) * outputs, -1), offsets


def _frequencies(counts: Sequence[int]) -> Array:
    """In turns, a row each. A real kernel has the same norm at opposite frequencies, so only one of them is listed."""
    grid: Array = np.indices(counts).reshape(len(counts), -1)
    opposite = np.ravel_multi_index(tuple(-grid), counts, mode="wrap")
    return np.asarray(grid[:, np.arange(grid.shape[1]) <= opposite].T / counts)
