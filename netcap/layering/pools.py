"""Brings the ways to write a max-pool to one form, so that they give the same numbers."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from netcap.graph.nodes import Graph, Node
from netcap.graph.primitives import Activation, Concat, Constant, MaxPool, Reshape, Role, Transpose
from netcap.graph.windows import PADDING, Taps

# For each axis, the positions of a padded tensor that are no padding.
Kept = list[range]


def with_plain_pools(graph: Graph) -> Graph:
    return _activations_before_pools(_padding_inside_pools(graph))


def _padding_inside_pools(graph: Graph) -> Graph:
    """Makes padding with -inf a part of the max-pool that reads it."""
    if not any(map(_is_minus_infinity, graph.nodes)):
        return graph
    # For a padded tensor, a node with its other entries, and where they lie.
    unpadded: dict[Node, tuple[Node, Kept]] = {}

    def rewrite(node: Node, inputs: tuple[Node, ...]) -> Node:
        successor = node.reading(inputs)
        computed = [source for source in inputs if not _is_minus_infinity(source)]
        if len(computed) == 1 and (computed[0] in unpadded or len(inputs) > 1):
            (source,) = computed
            inner, kept = unpadded.get(source) or (source, [*map(range, source.shape)])
            if isinstance(node.operation, MaxPool):
                return node.reading((inner,), _padded_pool(node.operation, source, kept))
            if isinstance(node.operation, Concat):
                axis = node.operation.axis
                before = sum(each.shape[axis] for each in inputs[: inputs.index(source)])
                shifted = range(kept[axis].start + before, kept[axis].stop + before)
                unpadded[successor] = inner, [*kept[:axis], shifted, *kept[axis + 1 :]]
            elif (moved := _kept_through(node, kept)) is not None:
                unpadded[successor] = replace(node, inputs=(inner,), shape=tuple(map(len, moved))), moved
        return successor

    return graph.rewritten(rewrite).pruned()


def _is_minus_infinity(node: Node) -> bool:
    return isinstance(node.operation, Constant) and bool(np.isneginf(node.operation.values).all())


def _kept_through(node: Node, kept: Kept) -> Kept | None:
    """For a node that only reorders axes, or adds and drops axes of size 1."""
    if isinstance(node.operation, Transpose):
        return [kept[axis] for axis in node.operation.order]
    long_axes = [(size, own) for size, own in zip(node.inputs[0].shape, kept, strict=True) if size > 1]
    if isinstance(node.operation, Reshape) and [size for size, _ in long_axes] == [n for n in node.shape if n > 1]:
        return [long_axes.pop(0)[1] if size > 1 else range(1) for size in node.shape]
    return None


def _padded_pool(pool: MaxPool, padded: Node, kept: Kept) -> MaxPool:
    axes = dict(pool.axes)
    for axis, own in enumerate(kept):
        if len(own) < padded.shape[axis]:
            positions = axes[axis].positions if axis in axes else np.arange(padded.shape[axis])[:, None]
            axes[axis] = Taps(
                np.where((positions >= own.start) & (positions < own.stop), positions - own.start, PADDING)
            )
    return MaxPool(axes)


def _activations_before_pools(graph: Graph) -> Graph:
    """Reads an activation that is a max-pool's only consumer as coming before it."""
    outputs = Counter(graph.presented_outputs)
    # For a node that only one consumer reads: the first max-pool that an activation there could move before.
    first_pool: dict[Node, Node] = {}
    hoisted: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        pool = first_pool.get(node.inputs[0]) if len(node.inputs) == 1 else None
        if node.role is Role.MAX_POOL:
            pool = pool or node
        elif pool and isinstance(node.operation, Activation) and node.operation.function.moves_before_max_pool:
            hoisted[pool].append(node)
        elif node.role is not Role.VIEW:
            pool = None
        if pool and len(graph.consumers[node]) + outputs[node] == 1:
            first_pool[node] = pool

    if not hoisted:
        return graph
    left = {activation for activations in hoisted.values() for activation in activations}

    def rewrite(node: Node, inputs: tuple[Node, ...]) -> Node:
        for activation in hoisted.get(node, ()):
            inputs = tuple(replace(activation, inputs=(source,), shape=source.shape) for source in inputs)
        return Node(node.name, Reshape(), Role.VIEW, inputs, node.shape) if node in left else node.reading(inputs)

    return graph.rewritten(rewrite)
