"""The primitives in PyTorch, for signed biases and for masses. A mass is held as its logarithm, for each entry."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from netcap.options import Shape

# The logarithm of a mass of 0. With -inf, gradients would be NaN.
LOG_ZERO = -1e30


def log_power(x: Tensor, p: float) -> Tensor:
    """ln |x|^p, with the gradient 0 at 0."""
    is_zero = x.abs() < torch.finfo(x.dtype).tiny
    return (p * x.masked_fill(is_zero, 1).abs().log()).masked_fill(is_zero, LOG_ZERO)


def weigh(mass: Tensor, weights: Tensor, p: float) -> Tensor:
    return mass + log_power(weights, p)


def add_bias(mass: Tensor, bias: Tensor, p: float) -> Tensor:
    return torch.logaddexp(mass, log_power(bias, p))


def largest_size(x: Tensor) -> Tensor:
    return x.abs().max()


def uniform(zero: Tensor, value: float, shape: Shape) -> Tensor:
    return (zero + value).expand(shape)


def concatenate(*parts: Tensor, axis: int) -> Tensor:
    return torch.cat(parts, axis)


def take(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    return x.index_select(axis, positions)


def total(*masses: Tensor) -> Tensor:
    """The sum of all their entries."""
    return torch.cat([mass.reshape(-1) for mass in masses]).logsumexp(0)


def stencil_biases(bias: Tensor, positions: Tensor, weights: Tensor, axis: int) -> Tensor:
    """Output i of an axis reads the entries in row i of `positions`, with the weights in that row."""
    return (_windows(bias, positions, axis) * weights).sum(-1).movedim(-1, axis)


def stencil_masses(mass: Tensor, positions: Tensor, weights: Tensor, axis: int, p: float) -> Tensor:
    return weigh(_windows(mass, positions, axis), weights, p).logsumexp(-1).movedim(-1, axis)


def _windows(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    return x.movedim(axis, -1).index_select(-1, positions.reshape(-1)).unflatten(-1, positions.shape)


def convolve(x: Tensor, matrix: Tensor, table: Tensor | None = None, *, shape: Shape) -> Tensor:
    """From (rows, channels, *spatial), with a matrix of shape (groups, outputs, channels × taps).

    For each tap and output, `table` has the position that is read. The one after the last is padding.
    """
    patches = x.reshape(*x.shape[:2], -1)
    if table is not None:
        patches = functional.pad(patches, (0, 1)).index_select(2, table)
    patches = patches.reshape(len(x), len(matrix), matrix.shape[2], -1)
    return torch.einsum("goc,ngcs->ngos", matrix.to(x.dtype), patches).reshape(len(x), *shape[1:])


def convolve_masses(mass: Tensor, matrix: Tensor, table: Tensor | None = None, *, shape: Shape, p: float) -> Tensor:
    """An ordinary product of numbers that are at most 1, so that nothing overflows and no large term is lost.

    Each input channel's size moves into its weights, and each output channel's largest weight moves out. The result
    does not depend on these factors, so they need no gradient.
    """
    # The one-hot input of a lookup is one row, many times.
    mass = mass[:1] if mass.stride(0) == 0 else mass
    groups, outputs, _ = matrix.shape
    peaks = mass.detach().amax([0, *range(2, mass.ndim)], keepdim=True)
    highest = peaks.max()
    sizes = ((peaks - highest) / p).exp().reshape(groups, 1, -1, 1)
    weights = (matrix.abs().reshape(groups, outputs, sizes.shape[2], -1) * sizes).flatten(2)
    largest = weights.detach().amax(2, keepdim=True).clamp_min(torch.finfo(mass.dtype).tiny)
    weights = weights / largest
    sums = convolve((mass - peaks).exp(), weights if p == 1 else weights**p, table, shape=shape)
    factors = (p * largest.log() + highest).reshape(-1, *[1] * (mass.ndim - 2))
    return (log_power(sums, 1) + factors).expand(shape)
