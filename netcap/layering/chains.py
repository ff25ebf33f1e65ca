"""Decides whether a network is a chain, which most bounds and rewrites ask for."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from netcap.engine.arithmetic import Linear
from netcap.engine.runs import Runs, aligned
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Node
from netcap.graph.primitives import Activation, Affine, Concat, Constant, Reshape, Stencil, Sum, Take, Transpose
from netcap.graph.windows import PADDING, Taps
from netcap.layering.layers import Layering
from netcap.weights.tensors import BLOCK_ENTRIES, Array

# Each sum can double the branches.
_MOST_BRANCHES = 1024


def why_not_chain(layering: Layering) -> str | None:
    if layering.graph.gated:
        return "it has gated units"
    if any(layer.kind == "max_pool" for layer in layering.layers.values()):
        return "it has a max-pool"
    if not layering.layered:
        return "edges or outputs skip levels"
    if len(layering.layers) > layering.depth + 1:
        return "a level holds several layers"
    for layer in layering.computed:
        (source,), nodes = layering.segment(layer.node)
        if reason := why_parallel(source, nodes):
            return reason
    return None


@dataclass(frozen=True, eq=False)
class _SourceSets:
    """The sets of source units that a mix reads. All outputs of a dense layer, or of one position, share a window."""

    # At each entry of the mix's input, the number of its source unit. Numbers start at 1, and 0 is a constant.
    sources: Array
    axes: dict[int, Taps]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(self.axes[a]) if a in self.axes else size for a, size in enumerate(self.sources.shape))

    @property
    def width(self) -> int:
        return math.prod(taps.positions.shape[1] for taps in self.axes.values())

    def read(self, windows: Array) -> Array:
        """For windows by their numbers, a row of source units each."""
        flat, inside = np.zeros((len(windows), 1), np.intp), (windows > 0)[:, None]
        for axis, place in enumerate(np.unravel_index(np.maximum(windows - 1, 0), self.shape)):
            positions = self.axes[axis].positions[place] if axis in self.axes else place[:, None]
            flat = (flat[:, :, None] * self.sources.shape[axis] + positions[:, None]).reshape(len(windows), -1)
            inside = (inside[:, :, None] & (positions != PADDING)[:, None]).reshape(len(windows), -1)
        return np.where(inside, self.sources.take(flat, mode="clip"), 0)

    def may_repeat(self) -> Array:
        """For each window's number, whether it reads two entries that are copies of any other."""
        uses = np.bincount(self.sources.ravel())
        uses[0] = 0
        copied = Runs.of((uses > 1)[self.sources][None].astype(np.float32), self.sources.shape)
        return np.append(False, Stencil(self.axes).apply(Linear(), [copied], self.shape).full() > 1)


@dataclass(frozen=True)
class _Branch:
    """One term of the sum that makes a tensor."""

    # None if it crosses no mix.
    windows: _SourceSets | None
    # At each entry, the number of its window or else of its source unit, or 0 where the branch brings nothing.
    numbers: Runs


def why_parallel(source: Node, nodes: Sequence[Node]) -> str | None:
    """Finds whether a unit has two edges from one source unit, by following the numbers of the source's entries.

    The nodes lead from the source to the layer, which is the last. A path through them crosses at most one mix, and
    before that it only moves and scales.
    """
    if not [node for node in nodes if _may_copy(node)]:
        return None
    branches = {source: [_Branch(None, _numbered(source.shape))]}
    for node in nodes:
        branches[node] = _branches(node, [branches[each] for each in node.inputs])
        if isinstance(node.operation, Sum) and len(branches[node]) > _MOST_BRANCHES:
            return "too many branches are summed to rule out two edges from one source"
    return "a unit has two edges from one source" if _any_repeat(branches[nodes[-1]]) else None


def _may_copy(node: Node) -> bool:
    match node.operation:
        case Take(_, positions):
            return bool(np.bincount(positions).max() > 1)
        case Sum() | Concat():
            return sum(not isinstance(source.operation, Constant) for source in node.inputs) > 1
        case Constant() | Reshape() | Transpose() | Affine() | Activation() | Stencil() | Convolution():
            return False
    raise TypeError(f"{type(node.operation).__name__} has no rule for chains")


def _numbered(shape: tuple[int, ...]) -> Runs:
    return Runs.of(np.arange(1, math.prod(shape) + 1).reshape(1, *shape), shape)


def _branches(node: Node, inputs: list[list[_Branch]]) -> list[_Branch]:
    match node.operation:
        case Sum() | Affine() | Constant():
            return [branch for own in inputs for branch in own]
        case Stencil(axes):
            return [_mixed(branch, {a: Taps(taps.positions) for a, taps in axes.items()}) for branch in inputs[0]]
        case Convolution(matrix, axes):
            channels = Taps(np.arange(node.inputs[0].shape[1]).reshape(matrix.groups, -1))
            groups = Take(1, np.arange(node.shape[1]) // matrix.rows)
            mixed = [_mixed(branch, dict(enumerate([channels, *axes], start=1))) for branch in inputs[0]]
            return [_Branch(each.windows, groups.apply(Linear(), [each.numbers], node.shape)) for each in mixed]
    return _moved(node, inputs)


def _mixed(branch: _Branch, axes: dict[int, Taps]) -> _Branch:
    assert branch.windows is None
    windows = _SourceSets(branch.numbers.full()[0], axes)
    return _Branch(windows, _numbered(windows.shape))


def _moved(node: Node, inputs: list[list[_Branch]]) -> list[_Branch]:
    """The parts of a concatenation never overlap, so their branches through the same mix become one."""
    by_mix: dict[_SourceSets | None, list[list[Runs]]] = defaultdict(lambda: [[] for _ in inputs])
    for position, own in enumerate(inputs):
        for branch in own:
            by_mix[branch.windows][position].append(branch.numbers)
    absent = [Runs.of(np.zeros((1,) * (1 + len(each.shape)), np.intp), each.shape) for each in node.inputs]
    moved = []
    for windows, by_input in by_mix.items():
        for parts in zip_longest(*by_input):
            given = [part or nothing for part, nothing in zip(parts, absent, strict=True)]
            moved.append(_Branch(windows, *node.operation.apply_each([Linear()], [given], node.shape)))
    return moved


def _any_repeat(branches: list[_Branch]) -> bool:
    numbers = [
        each.ravel() for each in np.broadcast_arrays(*(r.values for r in aligned([b.numbers for b in branches])))
    ]
    suspect = np.count_nonzero(numbers, axis=0) > 1
    for branch, own in zip(branches, numbers, strict=True):
        if branch.windows:
            suspect |= branch.windows.may_repeat()[own]
    units = np.flatnonzero(suspect)
    step = max(1, BLOCK_ENTRIES // sum(branch.windows.width if branch.windows else 1 for branch in branches))
    for first in range(0, len(units), step):
        some = [own[units[first : first + step]] for own in numbers]
        read = [b.windows.read(own) if b.windows else own[:, None] for b, own in zip(branches, some, strict=True)]
        ordered = np.sort(np.hstack(read), axis=1)
        if ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] > 0)).any():
            return True
    return False
