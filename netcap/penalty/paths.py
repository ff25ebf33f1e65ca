"""Translates a network's graph into the PyTorch steps that compute ln φ."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import torch

from netcap.graph import primitives
from netcap.graph.convolution import Convolution, patch_table
from netcap.graph.nodes import Node
from netcap.graph.windows import PADDING
from netcap.layering.layers import Layering
from netcap.penalty import arithmetic
from netcap.penalty.parameters import LiveParameters
from netcap.penalty.program import TorchStep, step


@dataclass(frozen=True)
class _Arriving:
    """What reaches each entry of a node: the logarithm of its mass, and its signed bias, if it can have one."""

    mass: TorchStep
    bias: TorchStep | None = None

    def moved(self, move: Callable[[TorchStep], TorchStep]) -> _Arriving:
        return _Arriving(move(self.mass), self.bias and move(self.bias))


def log_path_norm(layering: Layering, parameters: LiveParameters, p: float, with_bias: bool) -> TorchStep:
    rules, arrived = _PrimitiveRules(parameters, p, with_bias), dict[Node, _Arriving]()
    for node in layering.graph.nodes:
        arriving = rules.at(node, [arrived[source] for source in node.inputs])
        arrived[node] = _Arriving(rules.unit_mass(arriving)) if node in layering.layers else arriving
    outputs = [rules.unit_mass(arrived[node]) for node in layering.graph.outputs]
    return step(torch.div, step(arithmetic.total, *outputs), other=p)


class _PrimitiveRules:
    """For each primitive, the steps that pass masses and biases through it."""

    def __init__(self, parameters: LiveParameters, p: float, with_bias: bool) -> None:
        self.parameters, self.leaves, self.p, self.with_bias = parameters, parameters.leaves, p, with_bias

    def unit_mass(self, x: _Arriving) -> TorchStep:
        """At a layer, a bias becomes one more path."""
        return step(arithmetic.add_bias, x.mass, x.bias, p=self.p) if x.bias and self.with_bias else x.mass

    def at(self, node: Node, inputs: Sequence[_Arriving]) -> _Arriving:
        match node.operation:
            case primitives.Input():
                return _Arriving(self._uniform(0.0, node))
            case primitives.Constant():
                # Only a Concat reads it, and that knows where its values come from.
                return _Arriving(self._uniform(arithmetic.LOG_ZERO, node))
            case primitives.Activation():
                return inputs[0]
            case primitives.Reshape():
                return inputs[0].moved(lambda x: step(torch.reshape, x, shape=node.shape))
            case primitives.Transpose(order):
                return inputs[0].moved(lambda x: step(torch.Tensor.permute, x, dims=order))
            case primitives.Take(axis, positions):
                indices = self.leaves.of_array(positions)
                return inputs[0].moved(lambda x: step(arithmetic.take, x, indices, axis=axis))
            case primitives.Concat(axis):
                return self._concat(node, inputs, axis)
            case primitives.Affine():
                return self._affine(node, node.operation, inputs[0])
            case primitives.Sum():
                biases = [x.bias for x in inputs if x.bias]
                bias = reduce(partial(step, torch.add), biases) if biases else None
                return _Arriving(reduce(partial(step, torch.logaddexp), [x.mass for x in inputs]), bias)
            case primitives.Maximum():
                return _Arriving(reduce(partial(step, torch.logaddexp), map(self.unit_mass, inputs)))
            case primitives.GatedProduct():
                weight = step(arithmetic.largest_size, self._ends(node.inputs[1]))
                return _Arriving(step(arithmetic.weigh, self.unit_mass(inputs[0]), weight, p=self.p))
            case primitives.MaxPool():
                return self._stencil(node, node.operation, _Arriving(self.unit_mass(inputs[0])))
            case primitives.Stencil():
                return self._stencil(node, node.operation, inputs[0])
            case Convolution():
                return self._convolution(node, node.operation, inputs[0])
        raise TypeError(f"the penalty has no rule for {node}")

    def _ends(self, factor: Node) -> TorchStep:
        """The values of a gated unit's factor a · sigmoid + b at the sigmoid's 0 and 1. Training may change a and b."""
        if isinstance(factor.operation, primitives.Activation):
            return self.leaves.of_array(np.array([0.0, 1.0]))
        ends = self._ends(factor.inputs[0])
        if isinstance(affine := factor.operation, primitives.Affine):
            if affine.scale is not None:
                ends = step(torch.mul, ends, step(_first, self.parameters.scale(factor, affine.scale)))
            if affine.shift is not None:
                ends = step(torch.add, ends, step(_first, self.parameters.shift(factor, affine.shift)))
        elif not isinstance(factor.operation, primitives.Rearrangement | primitives.Stencil | primitives.Maximum):
            raise TypeError(f"the penalty has no rule for {factor} before a gated unit")
        return ends

    def _uniform(self, value: float, node: Node) -> TorchStep:
        return step(arithmetic.uniform, self.leaves.wide_zero, value=value, shape=node.shape)

    def _concat(self, node: Node, inputs: Sequence[_Arriving], axis: int) -> _Arriving:
        mass = step(arithmetic.concatenate, *(x.mass for x in inputs), axis=axis)
        biases = [
            self.parameters.joined_constant(node, place) if isinstance(part.operation, primitives.Constant) else x.bias
            for place, (part, x) in enumerate(zip(node.inputs, inputs, strict=True))
        ]
        if not any(biases):
            return _Arriving(mass)
        parts = [_spread(bias or self.leaves.wide_zero, part) for bias, part in zip(biases, node.inputs, strict=True)]
        return _Arriving(mass, step(arithmetic.concatenate, *parts, axis=axis))

    def _affine(self, node: Node, affine: primitives.Affine, x: _Arriving) -> _Arriving:
        mass, bias = x.mass, x.bias
        if affine.scale is not None:
            scale = self.parameters.scale(node, affine.scale)
            mass, bias = step(arithmetic.weigh, mass, scale, p=self.p), bias and step(torch.mul, bias, scale)
        if affine.shift is not None:
            shift = self.parameters.shift(node, affine.shift)
            bias = step(torch.add, bias, shift) if bias else _spread(shift, node)
        return _Arriving(mass, bias)

    def _stencil(self, node: Node, stencil: primitives.Stencil, x: _Arriving) -> _Arriving:
        mass, bias = x.mass, x.bias
        for axis in sorted(stencil.axes, key=lambda axis: node.shape[axis] / node.inputs[0].shape[axis]):
            taps = stencil.axes[axis]
            # Padding reads the first entry, with the weight 0.
            weights = np.where(taps.positions == PADDING, 0.0, 1.0 if taps.weights is None else taps.weights)
            edges = self.leaves.of_array(taps.positions.clip(0)), self.leaves.of_array(weights)
            mass = step(arithmetic.stencil_masses, mass, *edges, axis=axis, p=self.p)
            bias = bias and step(arithmetic.stencil_biases, bias, *edges, axis=axis)
        return _Arriving(mass, bias)

    def _convolution(self, node: Node, convolution: Convolution, x: _Arriving) -> _Arriving:
        edges, sizes = [self.parameters.matrix(convolution.matrix)], node.inputs[0].shape[2:]
        if convolution.axes:
            table = patch_table(1, convolution.axes, sizes).ravel()
            edges.append(self.leaves.of_array(np.where(table == PADDING, np.prod(sizes), table)))
        mass = step(arithmetic.convolve_masses, x.mass, *edges, shape=node.shape, p=self.p)
        return _Arriving(mass, x.bias and step(arithmetic.convolve, x.bias, *edges, shape=node.shape))


def _spread(x: TorchStep, node: Node) -> TorchStep:
    return step(torch.broadcast_to, x, size=node.shape)


def _first(values: torch.Tensor) -> torch.Tensor:
    """A gated unit's factor is one number. If training could part its entries, a new penalty's check fails."""
    return values.flatten()[0]
