"""Adds primitives to a graph, and works out and checks their shapes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from netcap import limits
from netcap.errors import NetcapError, ShapeError
from netcap.graph import primitives
from netcap.graph.activations import ActivationFunction
from netcap.graph.convolution import Convolution
from netcap.graph.nodes import Node
from netcap.graph.primitives import Operation, Role
from netcap.graph.windows import Taps, whole_axis
from netcap.options import Shape
from netcap.weights.matrices import Matrix
from netcap.weights.tensors import Array, Tensor


def broadcast_shape(*shapes: Shape) -> Shape:
    longest = max(shapes, key=len)
    if all(shape == longest[len(longest) - len(shape) :] for shape in shapes):
        return longest
    rank = len(longest)
    axes = [set(sizes) - {1} for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)]
    if any(len(sizes) > 1 for sizes in axes):
        raise ShapeError(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not fit together")
    return tuple(sizes.pop() if sizes else 1 for sizes in axes)


def moved_order(rank: int, source: int, destination: int) -> list[int]:
    """The order of the axes after one has moved. A vector stays as it is."""
    order = list(range(rank))
    if rank > 1:
        order.insert(destination % rank, order.pop(source))
    return order


class Builder:
    def __init__(self, examples: int = 1) -> None:
        self.nodes: list[Node] = []
        # The name that new nodes get.
        self.name = ""
        self.examples = examples

    def check_size(self, shape: Shape) -> None:
        limits.AXES.check(len(shape), "a tensor")
        if min(shape, default=1) < 1:
            raise ShapeError(f"a tensor of shape {list(shape)} is empty")
        entries = math.prod(shape) // self.examples
        if entries > limits.UNITS.most:
            limits.UNITS.check(entries, f"a tensor of shape {list(shape)}")

    def check_axes(self, sizes: Iterable[int]) -> None:
        """Refuses axes too long for a table with a row for each position. One table serves all examples."""
        limits.UNITS.check(max(sizes, default=1), "an axis")

    def add(self, operation: Operation, role: Role, inputs: Sequence[Node], shape: Shape) -> Node:
        self.check_size(shape)
        self.nodes.append(Node(self.name, operation, role, tuple(inputs), shape))
        return self.nodes[-1]

    def input(self, shape: Shape) -> Node:
        return self.add(primitives.Input(), Role.INPUT, (), shape)

    def constant(self, values: Array, shape: Shape) -> Node:
        is_bias = bool((np.isfinite(values) & (values != 0)).any())
        return self.add(primitives.Constant(values), Role.SCALE if is_bias else Role.MOVE, (), shape)

    def reshape(self, x: Node, shape: Shape) -> Node:
        if math.prod(shape) != x.size:
            raise ShapeError(f"the shape {list(x.shape)} does not fit the new shape {list(shape)}")
        return x if shape == x.shape else self.add(primitives.Reshape(), Role.VIEW, [x], shape)

    def transpose(self, x: Node, order: Sequence[int]) -> Node:
        axes = list(range(len(x.shape)))
        if sorted(order) != axes:
            raise ShapeError(f"{list(order)} is no order of the axes of the shape {list(x.shape)}")
        if list(order) == axes:
            return x
        return self.add(primitives.Transpose(tuple(order)), Role.VIEW, [x], tuple(x.shape[axis] for axis in order))

    def move_axis(self, x: Node, source: int, destination: int) -> Node:
        return self.transpose(x, moved_order(len(x.shape), source, destination))

    def moved(self, x: Node) -> Node:
        """A tensor of its own with the same entries: unlike a view, it can be a layer when x is none."""
        return self.add(primitives.Reshape(), Role.MOVE, [x], x.shape)

    def take(self, x: Node, axis: int, positions: Array | range) -> Node:
        if isinstance(positions, range) and positions == range(x.shape[axis]):
            return self.moved(x)
        shape = (*x.shape[:axis], len(positions), *x.shape[axis + 1 :])
        self.check_size(shape)
        self.check_axes([len(positions)])
        if isinstance(positions, range):
            positions = np.arange(len(positions)) * (positions.step if len(positions) > 1 else 1) + positions.start
        return self.add(primitives.Take(axis, positions), Role.MOVE, [x], shape)

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        first = parts[0].shape
        if len({(len(part.shape), part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
            shapes = " and ".join(str(list(part.shape)) for part in parts[:6])
            raise ShapeError(f"the shapes {shapes} do not fit together along axis {axis}")
        shape = (*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :])
        return self.add(primitives.Concat(axis), Role.MOVE, parts, shape)

    def broadcast(self, x: Node, shape: Shape) -> Node:
        if shape == x.shape:
            return x
        self.check_size(shape)
        x = self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
        for axis, size in enumerate(shape):
            if x.shape[axis] != size:
                self.check_axes([size])
                repetition = primitives.Take(axis, np.broadcast_to(0, (size,)), implicit=True)
                x = self.add(repetition, Role.MOVE, [x], (*shape[: axis + 1], *x.shape[axis + 1 :]))
        return x

    def affine(self, x: Node, scale: Array | None = None, shift: Array | None = None) -> Node:
        constants = [constant for constant in (scale, shift) if constant is not None]
        if not all(np.isfinite(constant).all() for constant in constants):
            raise NetcapError("a scale or shift is NaN or infinite", "Check for a division by 0.")
        shape = broadcast_shape(x.shape, *(constant.shape for constant in constants))
        return self.add(primitives.Affine(scale, shift), Role.SCALE, [self.broadcast(x, shape)], shape)

    def per_channel(self, x: Node, tensor: Tensor) -> Array:
        """A vector with one entry for each channel, shaped to broadcast against x."""
        if tensor.shape != x.shape[1:2] or not tensor.shape:
            raise ShapeError(
                f"tensor {tensor.name!r} of shape {list(tensor.shape)} does not fit the channels of {list(x.shape)}"
            )
        return tensor.finite().reshape(-1, *(1,) * (len(x.shape) - 2))

    def biased(self, x: Node, bias: Tensor | None) -> Node:
        return self.affine(x, shift=self.per_channel(x, bias)) if bias else x

    def batch_norm(
        self, x: Node, scale: Tensor | None, shift: Tensor | None, mean: Tensor, variance: Tensor, epsilon: float
    ) -> Node:
        variances, means = self.per_channel(x, variance), self.per_channel(x, mean)
        if not (variances + epsilon > 0).all():
            raise NetcapError(f"tensor {variance.name!r} holds a variance that is not positive", "Save it again.")
        scales = self.per_channel(x, scale) if scale else np.ones(())
        shifts = self.per_channel(x, shift) if shift else np.zeros(())
        gain = scales / np.sqrt(variances + epsilon)
        folded, parts = shifts - gain * means, np.broadcast_arrays(scales, shifts, means, variances)
        # A certificate needs each constant right to a small share of its own size, also where its terms cancel.
        for entry in np.flatnonzero(np.abs(folded) < 2**-20 * np.abs(shifts)):
            folded.flat[entry] = _precise_shift([*(part.flat[entry] for part in parts), epsilon])
        return self.affine(x, gain, folded)

    def sum(self, terms: Sequence[Node]) -> Node:
        shape = broadcast_shape(*(term.shape for term in terms))
        return self.add(primitives.Sum(), Role.SUM, [self.broadcast(term, shape) for term in terms], shape)

    def maximum(self, terms: Sequence[Node], least: bool = False) -> Node:
        shape = broadcast_shape(*(term.shape for term in terms))
        return self.add(primitives.Maximum(least), Role.MAX_POOL, [self.broadcast(t, shape) for t in terms], shape)

    def gate(self, u: Node, g: Node, low: float, high: float) -> Node:
        shape = broadcast_shape(u.shape, g.shape)
        return self.add(
            primitives.GatedProduct(low, high), Role.GATED_UNIT, [self.broadcast(x, shape) for x in (u, g)], shape
        )

    def activation(self, x: Node, function: ActivationFunction) -> Node:
        parameters = function.parameters.values()
        for values in parameters:
            if broadcast_shape(x.shape, values.shape) != x.shape:
                raise ShapeError(f"slopes of shape {list(values.shape)} do not fit the shape {list(x.shape)}")
        if not np.isfinite(function.largest_slope).all() or any(np.isnan(values).any() for values in parameters):
            raise NetcapError("a parameter of the activation is NaN or infinite", "Correct it, and save again.")
        if parameters and not np.isfinite(function(np.zeros(()))).all():
            raise NetcapError("the activation clips every value to infinity", "Correct its bounds, and save again.")
        return self.add(primitives.Activation(function), Role.ACTIVATION, [x], x.shape)

    def sharpened(self, x: Node, function: ActivationFunction, factor: float) -> Node:
        """function(factor · x) / factor. The factor folds into the weights on either side."""
        if factor == 1:
            return self.activation(x, function)
        return self.affine(self.activation(self.affine(x, np.array(factor)), function), 1 / np.array(factor))

    def stencil(self, x: Node, axes: Mapping[int, Taps]) -> Node:
        return self.add(primitives.Stencil(axes), Role.MIX, [x], _resized(x.shape, axes))

    def max_pool(self, x: Node, axes: Mapping[int, Taps]) -> Node:
        return self.add(primitives.MaxPool(axes), Role.MAX_POOL, [x], _resized(x.shape, axes))

    def reduction_taps(self, x: Node, axes: Sequence[int], average: bool = False) -> dict[int, Taps]:
        self.check_axes(x.shape[axis] for axis in axes)
        return {axis: whole_axis(x.shape[axis], 1 / x.shape[axis] if average else None) for axis in axes}

    def convolution(self, x: Node, weight: Tensor, axes: Sequence[Taps], groups: int = 1) -> Node:
        """A convolution with a weight of shape (out, in / groups, *kernel)."""
        if groups < 1 or weight.size == 0 or weight.shape[0] % groups or weight.shape[1] * groups != x.shape[1]:
            raise ShapeError(
                f"weight {weight.name!r} of shape {list(weight.shape)} does not fit an input of shape {list(x.shape)}"
                + (f" in {groups} groups" if groups != 1 else "")
            )
        matrix = Matrix(weight, groups, weight.shape[0] // groups, weight.size // weight.shape[0])
        shape = (x.shape[0], weight.shape[0], *map(len, axes))
        return self.add(Convolution(matrix, tuple(axes)), Role.MIX, [x], shape)

    def dense(self, x: Node, weight: Tensor, transposed: bool = False) -> Node:
        """A dense layer on the last axis. The weight is (out, in), (in, out) if transposed, or one vector."""
        if len(weight.shape) == 1:
            matrix = Matrix(weight, 1, 1, weight.size)
        else:
            matrix = Matrix(weight, 1, weight.shape[-2], weight.shape[-1])
            if transposed:
                matrix = replace(matrix, rows=matrix.columns, columns=matrix.rows, transposed=True)
        if x.shape[-1:] != (matrix.columns,):
            raise ShapeError(
                f"weight {weight.name!r} of shape {list(weight.shape)} takes {matrix.columns} values, "
                f"which does not fit an input of shape {list(x.shape)}"
            )
        rows = self.reshape(x, (x.size // matrix.columns, matrix.columns))
        result = self.add(Convolution(matrix, ()), Role.MIX, [rows], (rows.shape[0], matrix.rows))
        return self.reshape(result, (*x.shape[:-1], matrix.rows))


def _precise_shift(numbers: Iterable[float]) -> float:
    from decimal import Context, Decimal, localcontext

    scale, shift, mean, variance, epsilon = (Decimal(float(number)) for number in numbers)
    with localcontext(Context(prec=200)):
        return float(shift - scale * mean / (variance + epsilon).sqrt())


def _resized(shape: Shape, axes: Mapping[int, Taps]) -> Shape:
    return tuple(len(axes[axis]) if axis in axes else size for axis, size in enumerate(shape))
