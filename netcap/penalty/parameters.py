"""The weights, scales and shifts of a graph's nodes, as steps from the live constants behind them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from netcap.errors import NetcapError
from netcap.graph.nodes import Node
from netcap.graph.primitives import Constant
from netcap.loaders.onnx.calls import Call
from netcap.options import Shape
from netcap.penalty.constants import LiveConstants
from netcap.penalty.program import TorchStep, step
from netcap.weights.matrices import Matrix
from netcap.weights.tensors import Array, RearrangedTensor, Tensor


class LiveParameters:
    """Gives the step for a node's matrix, scale or shift, through the ONNX call whose name the node bears."""

    def __init__(self, calls: Sequence[Call], constants: LiveConstants) -> None:
        self.constants, self.leaves = constants, constants.leaves
        self._calls = {call.writes[0]: call for call in calls}
        self._names = {id(tensor): name for name, tensor in constants.folded.items()}

    def matrix(self, matrix: Matrix) -> TorchStep:
        """Of shape (groups, rows, columns)."""
        weights = self._tensor(matrix.tensor)
        if matrix.transposed:
            return step(torch.Tensor.permute, _reshaped(weights, (1, matrix.columns, matrix.rows)), dims=(0, 2, 1))
        return _reshaped(weights, (matrix.groups, matrix.rows, matrix.columns))

    def _tensor(self, tensor: Tensor) -> TorchStep:
        if id(tensor) in self._names:
            return self.constants.get(self._names[id(tensor)])
        if isinstance(tensor, RearrangedTensor):
            if (tensor.rearrange(np.ones(tensor.base.shape, np.int64)) > 1).any():
                raise NetcapError(
                    f"an einsum sums over an axis that only its weight {tensor.name!r} has",
                    "Sum the weight first, with .sum().",
                )
            positions = tensor.rearrange(np.arange(1, tensor.base.size + 1).reshape(tensor.base.shape))
            return self.constants.at_positions(positions.reshape(tensor.shape), self._tensor(tensor.base))
        return self.leaves.of_array(tensor.whole())

    def scale(self, node: Node, folded: Array) -> TorchStep:
        """The scale of an Affine node, which was `folded` when the module was read."""
        call = self._live_call(node)
        match call.operator if call else None:
            case "Mul":
                return _fitted(self._only_constant(node), folded)
            case "Div":
                return _fitted(step(torch.reciprocal, self._only_constant(node)), folded)
            case "BatchNormalization":
                return _fitted(self._gain(node), folded, per_channel=True)
        return self.leaves.of_array(folded.astype(np.float64))

    def shift(self, node: Node, folded: Array) -> TorchStep:
        """The shift of an Affine node. A shift that was 0 may be another by now."""
        call = self._live_call(node)
        match call:
            case Call(operator="Conv" | "ConvTranspose"):
                return _fitted(self._wide(call.inputs[2]), folded, per_channel=True)
            case Call(operator="Sub") if call.inputs[1] in self.constants.folded:
                return _fitted(step(torch.neg, self._only_constant(node)), folded)
            case Call(operator="Add" | "Sub"):
                return _fitted(self._only_constant(node), folded)
            case Call(operator="Gemm") if call.inputs[2] in self.constants.folded:
                return _fitted(step(torch.mul, self._wide(call.inputs[2]), other=call.values().get("beta", 1)), folded)
            case Call(operator="Gemm"):
                product = self.constants.applied("Gemm", call.inputs[:2], call.values())
                return _fitted(step(torch.Tensor.type_as, product, self.leaves.wide_zero), folded)
            case Call(operator="BatchNormalization"):
                moved = step(torch.mul, self._gain(node), self._wide(call.inputs[3]))
                return _fitted(step(torch.sub, self._wide(call.inputs[2]), moved), folded, per_channel=True)
        return self.leaves.of_array(folded.astype(np.float64))

    def joined_constant(self, concat: Node, place: int) -> TorchStep | None:
        """The entries that a Constant node brings into a Concat node, or None if they are no bias."""
        call, operation = self._live_call(concat), concat.inputs[place].operation
        assert isinstance(operation, Constant)
        if call and call.operator == "Concat":
            folded = self.constants.folded
            name = [name for name in call.inputs if name not in folded or folded[name].size][place]
            return _fitted(self._wide(name), operation.values)
        # Padding with -inf only tells a max-pool to look elsewhere.
        biases = np.where(np.isfinite(operation.values), operation.values, 0.0)
        return self.leaves.of_array(biases) if biases.any() else None

    def _live_call(self, node: Node) -> Call | None:
        call = self._calls.get(node.name)
        return call if call and any(map(self.constants.is_live, call.inputs)) else None

    def _wide(self, name: str) -> TorchStep:
        return step(torch.Tensor.type_as, self.constants.get(name), self.leaves.wide_zero)

    def _only_constant(self, node: Node) -> TorchStep:
        return self._wide(next(filter(self.constants.is_live, self._calls[node.name].inputs)))

    def _gain(self, node: Node) -> TorchStep:
        call = self._calls[node.name]
        epsilon = call.values().get("epsilon", 1e-5)
        return step(_over_deviation, self._wide(call.inputs[1]), self._wide(call.inputs[4]), epsilon=epsilon)


def _over_deviation(scale: torch.Tensor, variance: torch.Tensor, epsilon: float) -> torch.Tensor:
    return scale * (variance + epsilon).rsqrt()


def _reshaped(x: TorchStep, shape: Shape) -> TorchStep:
    return step(torch.reshape, x, shape=shape)


def _fitted(x: TorchStep, folded: Array, per_channel: bool = False) -> TorchStep:
    """In the shape of the folded array, from which the loader cut what only repeats, such as a batch."""
    if per_channel:
        return step(_channels, x, shape=folded.shape)
    return step(_first_part, x, shape=folded.shape)


def _channels(x: torch.Tensor, shape: Shape) -> torch.Tensor:
    return x[: int(np.prod(shape))].reshape(shape)


def _first_part(x: torch.Tensor, shape: Shape) -> torch.Tensor:
    sizes = ((1,) * x.ndim + shape)[len(shape) :]
    return x[tuple(slice(size) for size in sizes)].reshape(shape)
